package api

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/wire"
)

const (
	completionsPath = "/v1/chat/completions"
	// maxCompletionBody has room for two of the largest attachments in base64.
	maxCompletionBody = 64 << 20
)

type openAIModel struct {
	ID      string `json:"id"`
	Object  string `json:"object"`
	Created int64  `json:"created"`
	OwnedBy string `json:"owned_by"`
}

// model is the agent that would answer this caller's chat completions.
func (a Agents) model(r *http.Request) (openAIModel, error) {
	c := CallerOf(r)
	c.Path = completionsPath
	name, err := a.Named(r.Context(), c)
	return openAIModel{ID: name, Object: "model", OwnedBy: "agent-supervisor"}, err
}

// ListModels answers GET /v1/models.
func (a Agents) ListModels(w http.ResponseWriter, r *http.Request) error {
	model, err := a.model(r)
	if err != nil {
		return err
	}
	return WriteJSON(w, struct {
		Object string        `json:"object"`
		Data   []openAIModel `json:"data"`
	}{"list", []openAIModel{model}})
}

// GetModel answers GET /v1/models/{id}.
func (a Agents) GetModel(w http.ResponseWriter, r *http.Request) error {
	model, err := a.model(r)
	if err != nil {
		return err
	}
	if r.PathValue("id") != model.ID {
		return core.NoModel(r.PathValue("id"), model.ID)
	}
	return WriteJSON(w, model)
}

// Complete answers POST /v1/chat/completions. It names no session: the client keeps
// the conversation, and nothing that it sends can select another's.
func (a Agents) Complete(w http.ResponseWriter, r *http.Request) error {
	raw, err := readJSON[json.RawMessage](w, r, maxCompletionBody, "send smaller files, or start a new chat: each request repeats the earlier ones' files")
	if err != nil {
		return err
	}
	var body completionRequest
	if err := json.Unmarshal(raw, &body); err != nil {
		return fault.Invalid.Of(fault.Errorf("cannot read the request: %w", err).Hint("send model and messages as OpenAI's API takes them"))
	}
	ctx, pass, err := a.Admit(r, core.Claim{Caller: CallerOf(r), Model: body.Model}, Target{})
	if err != nil {
		return err
	}
	defer pass.Close()
	task, err := body.task(r)
	if err != nil {
		return err
	}
	// OpenAI's clients retry a failure, which would run its commands again.
	w.Header().Set("X-Should-Retry", "false")
	reply := completionWriter{w: w, head: completion{ID: "chatcmpl-" + rand.Text(), Created: time.Now().Unix(), Model: pass.Caller().Agent}}
	answer, err := pass.Ask(ctx, task, func(e Event) {
		if body.Stream && e.Kind == EventText {
			reply.say(e.Text)
		}
	})
	switch {
	case err != nil && !reply.started:
		return err
	case err != nil:
		writeData(w, wire.Error{Error: wire.ProblemOf(err)})
	case body.Stream && answer.Declined:
		reply.finish(answer.Answer)
	case body.Stream:
		reply.finish("")
	default:
		reply.head.Object = "chat.completion"
		reply.head.Choices = []choice{{Message: &utterance{"assistant", answer.Answer}, Finish: new("stop")}}
		return WriteJSON(w, reply.head)
	}
	return nil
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
