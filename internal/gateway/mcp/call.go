package mcp

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"time"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/operator/client"
)

const questionKey = "approval"

// resultKept is how long a call that has ended waits for a client which still shows its question.
const resultKept = time.Hour

// form is what a person must fill in. Codex accepts a form with no fields by itself,
// and clients preselect a field's default, its first choice, or a boolean's "true".
// So the field is required, has no default, and starts with "no".
const form = `{"type":"object","required":["approve"],"properties":{"approve":{"type":"string","title":"Allow it once?","enum":["no","yes"]}}}`

// A call is one use of a tool. It can outlast the request that began it: to ask
// a person, that request returns a question, and the client sends the answer in
// a second one. (For older clients the SDK plays that part.) The pipeline waits meanwhile.
type call struct {
	ctx      context.Context
	cancel   context.CancelFunc
	question chan *question
	result   chan *sdk.CallToolResult
}

// A question has a token of its own. A command runs on when one about its connection
// or child is withdrawn, and a late answer must not settle the next.
type question struct {
	approval.Request
	call *call
	// token is known only to the client that was given the question.
	token  string
	answer chan approval.Choice
}

// handle serves one request. serving lasts as long as the server.
func (s *Server) handle(serving, ctx context.Context, req *sdk.CallToolRequest) *sdk.CallToolResult {
	var c *call
	if token := req.Params.RequestState; token == "" {
		c = s.start(serving, req)
	} else if q := s.take(token); q != nil {
		c = q.call
		q.answer <- choice(req.Params.InputResponses[questionKey])
	} else {
		return textResult("declined: the question has expired or was already answered, so nothing was run", true)
	}
	select {
	case result := <-c.result:
		return result
	case q := <-c.question:
		return &sdk.CallToolResult{RequestState: q.token, InputRequests: sdk.InputRequestMap{questionKey: &sdk.ElicitParams{
			Mode: "form", Message: "Allow this?\n" + q.Describe(), RequestedSchema: json.RawMessage(form),
		}}}
	case <-ctx.Done():
		c.cancel()
		return textResult("cancelled", true)
	}
}

func (s *Server) start(ctx context.Context, req *sdk.CallToolRequest) *call {
	ctx, cancel := context.WithCancel(ctx)
	c := &call{ctx: ctx, cancel: cancel, question: make(chan *question), result: make(chan *sdk.CallToolResult, 1)}
	body := api.ToolCall{
		Agent: s.Agent, Session: s.Session, Scratch: s.Scratch, Here: s.Here, Prompt: canAsk(req.ClientCapabilities()),
		Name: req.Params.Name, Arguments: string(req.Params.Arguments),
	}
	go func() {
		defer cancel()
		output, err := client.Stream[api.ToolOutput](ctx, s.Client, toolsPath, body, client.Handlers{
			Notice:  s.Notice,
			Approve: func(ctx context.Context, request approval.Request) approval.Choice { return s.ask(ctx, c, request) },
		})
		if err != nil {
			output = api.ToolOutput{Text: err.Error(), Failed: true}
		}
		c.result <- textResult(output.Text, output.Failed)
	}()
	return c
}

// ask hands a question to the request that waits on c, and waits for the answer.
func (s *Server) ask(ctx context.Context, c *call, request approval.Request) approval.Choice {
	q := &question{request, c, rand.Text(), make(chan approval.Choice, 1)}
	forget := func() { s.take(q.token) }
	s.mu.Lock()
	s.asking[q.token] = q
	s.mu.Unlock()
	select {
	case c.question <- q:
	case <-ctx.Done():
		forget()
		return approval.No
	}
	select {
	case choice := <-q.answer:
		return choice
	case <-ctx.Done():
	}
	if request.Parent == "" {
		forget()
	} else { // the command has run, so a late answer still fetches what follows
		context.AfterFunc(c.ctx, func() { time.AfterFunc(resultKept, forget) })
	}
	return approval.No
}

// take returns the question that has a token, once.
func (s *Server) take(token string) *question {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.asking[token]
	delete(s.asking, token)
	return q
}

// canAsk reports whether a client shows forms, as one that names no mode does.
func canAsk(client *sdk.ClientCapabilities) bool {
	return client != nil && client.Elicitation != nil && (client.Elicitation.Form != nil || client.Elicitation.URL == nil)
}

func choice(response sdk.InputResponse) approval.Choice {
	if result, ok := response.(*sdk.ElicitResult); ok && result != nil && result.Action == "accept" && result.Content["approve"] == "yes" {
		return approval.Once
	}
	return approval.No
}

func textResult(text string, failed bool) *sdk.CallToolResult {
	return &sdk.CallToolResult{Content: []sdk.Content{&sdk.TextContent{Text: text}}, IsError: failed}
}
