package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"agent-supervisor/internal/core"
	"agent-supervisor/internal/wire"
)

// AskRequest is the body of POST /v1/ask.
type AskRequest struct {
	Target
	Text string `json:"text"`
	// Scratch is the session to use if neither the request nor a staged agent
	// names one.
	Scratch string `json:"scratch,omitempty"`
}

// Claim returns what the request says of itself.
func (a AskRequest) Claim(r *http.Request) core.Claim {
	claim := a.Target.Claim(r)
	claim.Scratch = a.Scratch
	return claim
}

// Check refuses a task that is empty, or too large for its channel.
func (t Task) Check(r *http.Request) error {
	if strings.TrimSpace(t.Text) == "" && t.Files == nil {
		return ErrEmpty
	}
	return CheckSize(r, t.Text)
}

// Ask answers POST /v1/ask with one object, or with server-sent events.
func (a Agents) Ask(w http.ResponseWriter, r *http.Request) error {
	body, err := ReadJSON[AskRequest](w, r)
	if err != nil {
		return err
	}
	ctx, pass, err := a.Admit(r, body.Claim(r), body.Target)
	if err != nil {
		return err
	}
	defer pass.Close()
	task := Task{Text: body.Text}
	if err := task.Check(r); err != nil {
		return err
	}
	if !strings.Contains(r.Header.Get("Accept"), "text/event-stream") {
		answer, err := pass.Ask(ctx, task, func(Event) {})
		if err != nil {
			return err
		}
		return WriteJSON(w, answer)
	}
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-cache")
	// A failed write needs no handling: the client has gone, which ends ctx.
	answer, err := pass.Ask(ctx, task, func(e Event) { writeAskEvent(w, string(e.Kind), e) })
	if err != nil {
		writeAskEvent(w, "error", wire.Error{Error: wire.ProblemOf(err)})
	} else {
		writeAskEvent(w, "done", answer)
	}
	return nil
}

// writeAskEvent sends one server-sent event. JSON keeps its data on one line.
func writeAskEvent[T Event | Answer | wire.Error](w http.ResponseWriter, name string, value T) {
	data, _ := json.Marshal(value) // these types always encode
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(wire.WriteTimeout))
	fmt.Fprintf(w, "event: %s\ndata: %s\n\n", name, data)
	_ = control.Flush()
}
