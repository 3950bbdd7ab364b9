package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"agent-supervisor/internal/gateway/chat"
	"agent-supervisor/internal/wire"
)

func init() { routes = append(routes, route{"POST /v1/ask", anyChannel, whileGranted((*API).ask)}) }

// AskRequest is the body of POST /v1/ask.
type AskRequest struct {
	Target
	Text string `json:"text"`
	// Scratch is the session to use if neither the request nor a staged agent
	// names one.
	Scratch string `json:"scratch,omitempty"`
}

// AskResponse answers POST /v1/ask.
type AskResponse struct {
	Answer string `json:"answer"`
	// Declined says that a no ended the task. Answer then says to what.
	Declined bool `json:"declined,omitempty"`
}

// AskText is the kind of the events that carry what the model says.
const AskText chat.EventKind = "text"

func (a *API) ask(w http.ResponseWriter, r *http.Request) error {
	body, err := readJSON[AskRequest](w, r)
	if err != nil {
		return err
	}
	caller, grant, err := a.admit(r, body.Target)
	if err != nil {
		return err
	}
	if strings.TrimSpace(body.Text) == "" {
		return badRequest(chat.ErrEmpty)
	}
	if err := checkSize(r, body.Text); err != nil {
		return err
	}
	caller.Session = cmp.Or(caller.Session, body.Scratch)
	answer := func(ctx context.Context, s *stream, send func(chat.Event)) (AskResponse, error) {
		text, err := a.Chat.Ask(ctx, chat.Request{
			Caller: caller, Tools: grant.Tools, Approver: a.approver(r, grant, body.Target, s), Text: body.Text,
			OnText: func(text string) { send(chat.Event{Kind: AskText, Text: text}) }, OnEvent: send,
		})
		if errors.Is(err, chat.ErrDeclined) {
			return AskResponse{Answer: err.Error(), Declined: true}, nil
		}
		return AskResponse{Answer: text}, err
	}

	// A failed send needs no handling: the client has gone, which ends ctx.
	switch {
	case wantsStream(r):
		return serveStream(w, r, func(s *stream) (AskResponse, error) {
			return answer(s.ctx, s, func(e chat.Event) { _ = sendEvent(s, e) })
		})
	case strings.Contains(r.Header.Get("Accept"), "text/event-stream"):
		w.Header().Set("Content-Type", "text/event-stream")
		w.Header().Set("Cache-Control", "no-cache")
		response, err := answer(r.Context(), nil, func(e chat.Event) { writeAskEvent(w, string(e.Kind), e) })
		if err != nil {
			writeAskEvent(w, "error", wire.Error{Error: wire.Problem{Message: err.Error()}})
		} else {
			writeAskEvent(w, "done", response)
		}
		return nil
	}
	response, err := answer(r.Context(), nil, func(chat.Event) {})
	if err != nil {
		return err
	}
	return writeJSON(w, response)
}

// writeAskEvent sends one server-sent event. JSON keeps its data on one line.
func writeAskEvent[T chat.Event | AskResponse | wire.Error](w http.ResponseWriter, name string, value T) {
	data, _ := json.Marshal(value) // these types always encode
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(wire.WriteTimeout))
	fmt.Fprintf(w, "event: %s\ndata: %s\n\n", name, data)
	_ = control.Flush()
}
