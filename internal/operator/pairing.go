package operator

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

// Pairing is one line of GET /v1/pairing. Its id is the code that its sender got.
type Pairing struct {
	ID      string             `json:"id"`
	Channel string             `json:"channel"`
	Sender  string             `json:"sender"`
	State   store.PairingState `json:"state"`
	Created time.Time          `json:"created"`
	Expires time.Time          `json:"expires,omitzero"`
}

// pairings returns those that wait or are approved.
func (a *API) pairings(ctx context.Context) ([]Pairing, error) {
	stored, err := a.Store.Pairings(ctx)
	var list []Pairing
	for _, p := range stored {
		if p.State != store.PairingDenied {
			list = append(list, Pairing{p.Code, p.Channel, p.Sender, p.State, p.Created, p.Expires})
		}
	}
	return list, err
}

func (a *API) listPairings(w http.ResponseWriter, r *http.Request) error {
	list, err := a.pairings(r.Context())
	if err != nil {
		return err
	}
	return api.WriteList(w, list)
}

// findPairing returns the pairing that a request names by code or by sender.
func (a *API) findPairing(r *http.Request) (Pairing, error) {
	id := r.PathValue("id")
	list, err := a.pairings(r.Context())
	if err != nil {
		return Pairing{}, err
	}
	if i := slices.IndexFunc(list, func(p Pairing) bool { return strings.EqualFold(p.ID, id) || p.Sender == id }); i >= 0 {
		return list[i], nil
	}
	return Pairing{}, fault.NotFound.Of(fault.Errorf("there is no pairing %.64q", id).
		Hint("it may have expired; see: supervisor pairing list"))
}

// changePairing records an operator's decision, carries it out and tells the
// sender's channel.
func (a *API) changePairing(w http.ResponseWriter, r *http.Request, p Pairing, state string, apply func() error) error {
	if err := a.Log.Append(audit.Record{
		Event: audit.EventPairing, ID: p.ID, Channel: p.Channel, Sender: p.Sender, Status: state, Approver: api.CallerOf(r).From(),
	}); err != nil {
		return fmt.Errorf("cannot write the audit log, so nothing was done: %w", err)
	}
	if err := apply(); err != nil {
		return fmt.Errorf("pairing %s: %w", p.ID, err)
	}
	a.Broker.SenderChanged(r.Context(), p.Sender, state == string(store.PairingApproved))
	return api.WriteJSON(w, Settled{ID: p.ID, State: state})
}

func (a *API) settlePairing(state store.PairingState) api.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		p, err := a.findPairing(r)
		if err != nil {
			return err
		}
		if p.State != store.PairingWaiting {
			return fault.Conflict.Of(fault.Errorf("%s is already approved", p.ID).
				Hintf("to undo that: supervisor pairing revoke %s", p.ID))
		}
		return a.changePairing(w, r, p, string(state), func() error { return a.Store.SettlePairing(r.Context(), p.ID, state) })
	}
}

func (a *API) revokePairing(w http.ResponseWriter, r *http.Request) error {
	p, err := a.findPairing(r)
	sender := p.Sender
	if err != nil {
		sender = r.PathValue("id")
	}
	// Saying "revoked" of a sender who is still let in would mislead.
	id, _ := strconv.ParseInt(sender, 10, 64)
	if telegram := a.Config().Channels.Telegram; telegram != nil && slices.Contains(telegram.Allow, id) {
		return fault.Conflict.Of(fault.Errorf("%d is in channels.telegram.allow", id).
			Hint("remove it there first, and run: supervisor reload"))
	}
	if person := a.Config().PersonOf(who.Caller{Channel: config.ChannelTelegram, Sender: sender}); person.Name != "" {
		return fault.Conflict.Of(fault.Errorf("%d is in people.%s", id, person.Name).Hint("remove it there, and run: supervisor reload"))
	}
	if err != nil {
		return err
	}
	return a.changePairing(w, r, p, "revoked", func() error { return a.Store.DeletePairing(r.Context(), p.ID) })
}

func (a *API) allowSender(w http.ResponseWriter, r *http.Request) error {
	id, err := strconv.ParseUint(r.PathValue("id"), 10, 63)
	if err != nil || id == 0 {
		return fault.Invalid.Of(fault.Errorf("%.64q is not a Telegram user's id", r.PathValue("id")).Hint("give the number; a username is no identity"))
	}
	sender := strconv.FormatUint(id, 10)
	p := Pairing{ID: sender, Channel: config.ChannelTelegram, Sender: sender}
	return a.changePairing(w, r, p, string(store.PairingApproved), func() error { return a.Store.AllowSender(r.Context(), p.Channel, sender) })
}

func (a *API) waitingPairings(ctx context.Context) ([]api.Waiting, error) {
	list, err := a.pairings(ctx)
	var waiting []api.Waiting
	for _, p := range list {
		if p.State == store.PairingWaiting {
			waiting = append(waiting, api.Waiting{Kind: "pairing", ID: p.ID, Summary: p.Channel + " " + p.Sender, Command: "supervisor pairing approve " + p.ID})
		}
	}
	return waiting, err
}
