package api

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/chat"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/wire"
)

const completionsPath = "/v1/chat/completions"

func init() {
	routes = append(routes,
		route{"POST " + completionsPath, anyChannel, whileGranted((*API).complete)},
		route{"GET /v1/models", anyChannel, (*API).listModels},
		route{"GET /v1/models/{id}", anyChannel, (*API).getModel},
	)
}

type openAIModel struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
}

// model is the agent that would answer this peer's chat completions.
func (a *API) model(r *http.Request) openAIModel {
	peer := peerOf(r)
	grant := a.Config().Grant(who.Caller{Channel: peer.Channel, Sender: peer.Sender, Path: completionsPath})
	return openAIModel{ID: grant.Agent, Object: "model", OwnedBy: "agent-supervisor"}
}

func (a *API) listModels(w http.ResponseWriter, r *http.Request) error {
	return writeJSON(w, struct {
		Object string        `json:"object"`
		Data   []openAIModel `json:"data"`
	}{"list", []openAIModel{a.model(r)}})
}

func (a *API) getModel(w http.ResponseWriter, r *http.Request) error {
	model := a.model(r)
	if r.PathValue("id") != model.ID {
		return noModel(r.PathValue("id"), model.ID)
	}
	return writeJSON(w, model)
}

// noModel reads the same whether or not an agent has the name.
func noModel(name, agent string) error {
	return &StatusError{http.StatusNotFound, fault.Errorf("there is no model %.64q", name).Hintf("use %q", agent)}
}

func (a *API) complete(w http.ResponseWriter, r *http.Request) error {
	raw, err := readJSON[json.RawMessage](w, r)
	if err != nil {
		return err
	}
	var body completionRequest
	if err := json.Unmarshal(raw, &body); err != nil {
		return badRequest(fault.Errorf("cannot read the request: %w", err).Hint("send model and messages as OpenAI's API takes them"))
	}
	request, err := a.completionTask(r, body)
	if err != nil {
		return err
	}
	// OpenAI's clients retry a failure, which would run its commands again.
	w.Header().Set("X-Should-Retry", "false")
	reply := completionWriter{w: w, head: completion{ID: "chatcmpl-" + rand.Text(), Created: time.Now().Unix(), Model: request.Caller.Agent}}
	if body.Stream {
		request.OnText = reply.say
	}
	answer, err := a.Chat.Ask(r.Context(), request)
	var unsaid string
	if errors.Is(err, chat.ErrDeclined) {
		answer, unsaid, err = err.Error(), err.Error(), nil
	}
	switch {
	case err != nil && !reply.started:
		return err
	case err != nil:
		writeData(w, wire.Error{Error: wire.Problem{Message: err.Error()}})
	case body.Stream:
		reply.finish(unsaid)
	default:
		reply.head.Object = "chat.completion"
		reply.head.Choices = []choice{{Message: &utterance{"assistant", answer}, Finish: new("stop")}}
		return writeJSON(w, reply.head)
	}
	return nil
}

// completionTask names no session: the client keeps the conversation, and
// nothing that it sends can select another's.
func (a *API) completionTask(r *http.Request, body completionRequest) (chat.Request, error) {
	caller, grant, err := a.admit(r, Target{})
	if err != nil {
		return chat.Request{}, err
	}
	if cmp.Or(body.Model, grant.Agent) != grant.Agent {
		return chat.Request{}, a.refuseModel(caller, body.Model)
	}
	history, message, err := body.conversation()
	files, fileErr := message.files()
	text := message.text()
	if err = cmp.Or(err, fileErr); err == nil && strings.TrimSpace(text) == "" && files == nil {
		err = chat.ErrEmpty
	}
	if err != nil {
		return chat.Request{}, badRequest(err)
	}
	request := chat.Request{Caller: caller, Tools: grant.Tools, Approver: a.approver(r, grant, Target{}, nil), Text: text, History: history, Files: files}
	return request, checkSize(r, text)
}

func (a *API) refuseModel(caller who.Caller, name string) error {
	return cmp.Or(a.Pipeline.Record(caller, audit.Record{
		Event: audit.EventDenied, Decision: "deny", Layer: audit.LayerChannel, Rule: "route",
		Reason: fmt.Sprintf("the route chooses the agent, and %.64q is not that one", name),
	}), noModel(name, caller.Agent))
}

type completion struct {
	ID      string   `json:"id"`
	Object  string   `json:"object"`
	Created int64    `json:"created"`
	Model   string   `json:"model"`
	Choices []choice `json:"choices"`
}

type choice struct {
	Index   int        `json:"index"`
	Message *utterance `json:"message,omitempty"`
	Delta   *utterance `json:"delta,omitempty"`
	Finish  *string    `json:"finish_reason"`
}

type utterance struct {
	Role    string `json:"role,omitempty"`
	Content string `json:"content"`
}

// A completionWriter streams chunks. It sends nothing before the first text, so
// that an early failure still gets its HTTP status.
type completionWriter struct {
	w       http.ResponseWriter
	head    completion
	started bool
}

func (c *completionWriter) say(text string) { c.chunk(choice{Delta: &utterance{Content: text}}) }

func (c *completionWriter) chunk(next choice) {
	if !c.started {
		c.w.Header().Set("Content-Type", "text/event-stream")
		c.w.Header().Set("Cache-Control", "no-cache")
		c.started, c.head.Object, next.Delta.Role = true, "chat.completion.chunk", "assistant"
	}
	c.head.Choices = []choice{next}
	writeData(c.w, c.head)
}

// finish ends the stream, after any words that are not the model's.
func (c *completionWriter) finish(unsaid string) {
	if unsaid != "" {
		if c.started {
			unsaid = "\n\n" + unsaid
		}
		c.say(unsaid)
	}
	c.chunk(choice{Delta: &utterance{}, Finish: new("stop")})
	fmt.Fprint(c.w, "data: [DONE]\n\n")
}

// writeData sends one unnamed server-sent event. A failure means that the client
// has gone, which ends the request's context.
func writeData[T completion | wire.Error](w http.ResponseWriter, value T) {
	data, _ := json.Marshal(value) // these types always encode
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(wire.WriteTimeout))
	fmt.Fprintf(w, "data: %s\n\n", data)
	_ = control.Flush()
}
