package operator

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// Session is one line of GET /v1/sessions: a named session that has a
// conversation or a scratch folder, or is open in the pipeline.
type Session struct {
	ID       string    `json:"id"`
	Name     string    `json:"name"`
	Agent    string    `json:"agent"`
	Channel  string    `json:"channel"`
	Sender   string    `json:"sender"`
	Trust    who.Trust `json:"trust"`
	Turns    int       `json:"turns"`
	Open     bool      `json:"open"`
	LastUsed time.Time `json:"last_used,omitzero"`
}

func newSession(c who.Caller) Session {
	sum := sha256.Sum256(fmt.Appendf(nil, "{%q %q %q %q %q}", c.Session, c.Agent, c.Channel, c.Sender, c.Trust))
	return Session{ID: fmt.Sprintf("%x", sum[:6]), Name: c.Session, Agent: c.Agent, Channel: c.Channel, Sender: c.Sender, Trust: c.Trust}
}

func (s Session) caller() who.Caller {
	return who.Caller{Agent: s.Agent, Channel: s.Channel, Sender: s.Sender, Session: s.Name, Trust: s.Trust}
}

func (a *API) namedSessions(ctx context.Context) ([]Session, error) {
	stored, err := a.Store.Sessions(ctx)
	if err != nil {
		return nil, err
	}
	var list []Session
	index := map[who.Caller]int{}
	for i, s := range stored {
		list, index[s.Caller] = append(list, newSession(s.Caller)), i
		list[i].Turns, list[i].LastUsed = s.Turns, s.Updated
	}
	for _, open := range a.Pipeline.Sessions() {
		if open.Session == "" {
			continue
		}
		i, ok := index[open.Caller]
		if !ok {
			i, list = len(list), append(list, newSession(open.Caller))
			index[open.Caller] = i
		}
		list[i].Open, list[i].LastUsed = true, cmp.Or(open.LastUsed.UTC(), list[i].LastUsed)
	}
	for _, stage := range a.Pipeline.Stages() {
		if _, listed := index[stage.Caller]; stage.Scratch() && !listed {
			list = append(list, newSession(stage.Caller))
		}
	}
	return list, nil
}

func (a *API) listSessions(w http.ResponseWriter, r *http.Request) error {
	list, err := a.namedSessions(r.Context())
	if err != nil {
		return err
	}
	v := a.viewerOf(r)
	return api.WriteList(w, slices.DeleteFunc(list, func(s Session) bool { return !v.sees(s.caller()) }))
}

// ResetRequest is the body of POST /v1/sessions/reset.
type ResetRequest struct {
	Agent string `json:"agent,omitempty"`
	// Session is the id of any session, or the name of one of the peer's own.
	Session string `json:"session,omitempty"`
	// Scratch is as in AskRequest. With it, a session that holds nothing yet
	// is no error.
	Scratch string    `json:"scratch,omitempty"`
	Here    *who.Here `json:"here,omitempty"`
	// Home empties the kept home too, and needs no session.
	Home bool `json:"home,omitempty"`
}

func (a *API) resetSession(w http.ResponseWriter, r *http.Request) error {
	body, err := api.ReadJSON[ResetRequest](w, r)
	if err != nil {
		return err
	}
	list, err := a.namedSessions(r.Context())
	if err != nil {
		return err
	}
	v, target := a.viewerOf(r), api.Target{Agent: body.Agent, Session: body.Session, Here: body.Here}
	list = slices.DeleteFunc(list, func(s Session) bool { return !v.drives(s.caller()) })
	if slices.ContainsFunc(list, func(s Session) bool { return s.ID == body.Session }) {
		target = v.byID(target)
	}
	caller, _, err := a.Pipeline.Identify(target.Claim(r))
	if err != nil {
		return err
	}
	if caller.Session = cmp.Or(caller.Session, body.Scratch); caller.Session == "" && !body.Home {
		return fault.Invalid.Of(fault.New("no session is named").Hint("give a name or an id from: supervisor session list"))
	}
	caller = caller.Owner()
	if i := slices.IndexFunc(list, func(s Session) bool { return s.ID == body.Session || s.caller() == caller }); i >= 0 {
		caller = list[i].caller()
	} else if body.Scratch == "" && !body.Home {
		return fault.NotFound.Of(fault.Errorf("you have no session %q with the agent %s", caller.Session, caller.Agent).
			Hint("give --agent, or an id from: supervisor session list"))
	}
	if err := a.Broker.Reset(r.Context(), caller, api.CallerOf(r)); err != nil {
		return err
	}
	if body.Home {
		if err := a.Pipeline.EmptyHome(r.Context(), caller); err != nil {
			return err
		}
	}
	return api.WriteJSON(w, Settled{ID: newSession(caller).ID, State: "reset"})
}
