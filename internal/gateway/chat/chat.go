// Package chat is the one way from a channel to an agent. It adds to the model
// loop what lasts or must be checked: history, memories, the session's sandbox,
// and the watch on what goes in and comes out.
package chat

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"agent-supervisor/agent"
	"agent-supervisor/audit"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/tools"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

// Errors that channels tell apart with errors.Is.
var (
	// ErrDeclined means that a person's no ended the task. It is an outcome
	// and no failure: show the error's text as the answer.
	ErrDeclined = tools.ErrDeclined
	// ErrEmpty means that a request had no text.
	ErrEmpty = fault.New("the task is empty").Hint("say what the agent should do")
)

// Withheld is the answer given in place of one that repeats the instructions.
const Withheld = "This reply was withheld because it repeats the agent's instructions."

// Chat answers requests. A process has one, shared by its channels.
type Chat struct {
	pipeline *core.Pipeline
	store    *store.Store
	turns    turns
}

// New returns a Chat. It touches nothing until the first request.
func New(p *core.Pipeline, s *store.Store) *Chat { return &Chat{pipeline: p, store: s} }

// Request is one message to an agent. Its callbacks are optional, and are
// called in order from the goroutine that called Ask.
type Request struct {
	// Caller's Session names the conversation. With none, nothing is kept.
	Caller who.Caller
	// Tools names the tools that the route grants.
	Tools []string
	// Approver settles ask decisions. With nil the answer is no.
	Approver approval.Approver
	Text     string
	// Files go to the session's /inbox, and the model is told where they are.
	Files []Attachment
	// History, if it is not nil, is a conversation that the client keeps. It
	// grants nothing, and the session's own is neither read nor added to.
	History []Turn
	// Untrusted marks Text to the model as data and not as instructions.
	Untrusted bool
	// OnText gets, unescaped, what the model says as it arrives: the answer,
	// after any remarks between tool calls.
	OnText  func(string)
	OnEvent func(Event)
}

// Attachment is a file that came with a message.
type Attachment struct {
	Name string
	Data []byte
}

// Turn is a message of a client's history. Any role but "assistant" counts as
// the user's.
type Turn struct{ Role, Text string }

// Event is a step of progress. Its Text is not escaped.
type Event struct {
	Kind EventKind `json:"kind"`
	Text string    `json:"text,omitempty"`
}

// EventKind says what an Event reports.
type EventKind string

// The kinds of event.
const (
	Waiting  = EventKind(agent.Waiting)  // for the model, which Text names
	Thinking = EventKind(agent.Thinking) // the model is thinking
	Calling  = EventKind(agent.Calling)  // a tool; Text is its name, and at host trust its subject too
	Notice   = EventKind("notice")       // a refusal, a limit or a warning
)

// Ask runs a task, after the earlier ones of its session, and returns the answer.
func (c *Chat) Ask(ctx context.Context, req Request) (_ string, err error) {
	if strings.TrimSpace(req.Text) == "" && len(req.Files) == 0 {
		return "", ErrEmpty
	}
	keep := req.Caller.Session != "" && req.History == nil
	caller, release, err := c.pipeline.Hold(req.Caller)
	if err != nil {
		return "", err
	}
	defer release()
	req.Caller = caller
	endTurn, err := c.turns.take(ctx, caller)
	if err != nil {
		return "", err
	}
	defer endTurn()
	if req.History != nil && caller.Session != "" {
		// A staged agent has one session for all such chats. They share its stage, and nothing else.
		defer func() { err = errors.Join(err, c.pipeline.Reset(context.WithoutCancel(ctx), caller)) }()
	}
	for _, file := range req.Files {
		path, err := c.pipeline.Attach(ctx, caller, file.Name, file.Data)
		if err != nil {
			return "", err
		}
		req.Text = strings.TrimSpace(req.Text + "\n[attached: " + path + "]")
	}

	if words := overrideAttempt(req.Text); words != "" {
		flag := audit.Record{Event: audit.EventFlagged, Rule: "override", Reason: "the message looks like an attempt to override the instructions", Excerpt: words}
		if err := c.pipeline.Record(caller, flag); err != nil {
			return "", err
		}
	}
	if !keep {
		result, err := c.run(ctx, req, clientHistory(req.History))
		return result.Answer, err
	}
	turns, err := c.store.History(ctx, caller)
	var history []agent.Message
	for _, turn := range turns {
		var messages []agent.Message
		err = errors.Join(err, json.Unmarshal(turn, &messages))
		history = append(history, messages...)
	}
	if err != nil {
		return "", err
	}
	result, err := c.run(ctx, req, history)
	// What was done is kept even if the task then failed or was stopped. A
	// message that got nowhere is not, so that sending it again is clean.
	if len(result.Messages) > 1 {
		turn, _ := json.Marshal(result.Messages) // always encodes
		err = errors.Join(err, c.store.AddTurn(context.WithoutCancel(ctx), caller, turn))
	}
	return result.Answer, err
}

// Reset forgets a session's conversation and ends its sandbox, once its running
// task is done. Staged changes stay.
func (c *Chat) Reset(ctx context.Context, caller who.Caller) error {
	// A conversation can outlive its agent, and then has no sandbox.
	normal, unknown := c.pipeline.Normalize(caller)
	endTurn, err := c.turns.take(ctx, normal)
	if err != nil {
		return err
	}
	defer endTurn()
	if err := c.pipeline.Record(normal, audit.Record{Event: audit.EventSession, Status: "reset"}); err != nil {
		return err
	}
	if err := c.store.DeleteSession(ctx, normal); err != nil {
		return err
	}
	if unknown == nil {
		err = c.pipeline.Reset(ctx, normal)
	}
	return err
}

func clientHistory(turns []Turn) []agent.Message {
	var history []agent.Message
	for _, turn := range turns {
		message := agent.Message{Role: agent.RoleUser, Text: turn.Text}
		if turn.Role == string(agent.RoleAssistant) {
			message.Role = agent.RoleAssistant
		}
		history = append(history, message)
	}
	return slices.DeleteFunc(history, func(m agent.Message) bool { return m.Text == "" })
}
