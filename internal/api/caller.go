package api

import (
	"cmp"
	"context"
	"net/http"
	"os"
	"strconv"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// Target is the part of a request's body that picks its agent and session, and
// says how an ask decision is to be settled.
type Target struct {
	Agent   string `json:"agent,omitempty"`
	Session string `json:"session,omitempty"`
	// Here asks for an agent made for a folder, which starts from Agent.
	Here *who.Here `json:"here,omitempty"`
	// Approve answers in advance. It counts only at host trust.
	Approve bool `json:"approve,omitempty"`
	// Prompt says that the client of a stream can ask a person.
	Prompt bool `json:"prompt,omitempty"`
}

func originOf(r *http.Request) who.Caller {
	peer := peerOf(r)
	return who.Caller{Channel: peer.Channel, Sender: peer.Sender, Path: r.URL.Path}
}

type leaseKey struct{}

// whileGranted applies the routes to a request, and ends it if a reload takes
// away any of what they gave.
func whileGranted(next handler) handler {
	return func(a *API, w http.ResponseWriter, r *http.Request) error {
		ctx, grant, done, err := a.Pipeline.Grant(r.Context(), originOf(r))
		if err != nil {
			return &StatusError{http.StatusForbidden, err}
		}
		defer done()
		return next(a, w, r.WithContext(context.WithValue(ctx, leaseKey{}, grant)))
	}
}

// grantOf returns the grant that whileGranted leased. Applying the routes again
// could give more than the lease watches. Only a request that starts no command
// comes without one.
func (a *API) grantOf(r *http.Request) config.Grant {
	if grant, leased := r.Context().Value(leaseKey{}).(config.Grant); leased {
		return grant
	}
	return a.Config().Grant(originOf(r))
}

// admit checks a request's target against its grant.
func (a *API) admit(r *http.Request, target Target) (who.Caller, config.Grant, error) {
	peer, grant := peerOf(r), a.grantOf(r)
	caller := who.Caller{Agent: grant.Agent, Channel: peer.Channel, Sender: peer.Sender, Session: target.Session, Trust: grant.Trust}
	if target.Agent != "" && target.Agent != grant.Agent && grant.Trust != who.HostTrust {
		refusal := fault.Errorf("the route chooses the agent, and %.64q is not that one", target.Agent).Hint("leave the agent out")
		denial := audit.Record{Event: audit.EventDenied, Decision: "deny", Layer: audit.LayerChannel, Rule: "route", Reason: refusal.Error()}
		return caller, grant, cmp.Or[error](a.Pipeline.Record(caller, denial), &StatusError{http.StatusForbidden, refusal})
	}
	caller.Agent = cmp.Or(target.Agent, grant.Agent)
	if _, folder := config.SplitAgent(caller.Agent); folder != "" || target.Here != nil {
		if refusal := mayWorkHere(caller); refusal != nil {
			denial := audit.Record{Event: audit.EventDenied, Decision: "deny", Layer: audit.LayerChannel, Rule: "here", Reason: refusal.Error()}
			return caller, grant, cmp.Or[error](a.Pipeline.Record(caller, denial), &StatusError{http.StatusForbidden, refusal})
		}
	}
	if caller.Here = target.Here; caller.Here != nil {
		base, _ := config.SplitAgent(caller.Agent)
		caller.Agent = config.HereName(base, caller.Here)
	}
	caller, err := a.Pipeline.Normalize(caller)
	if err != nil {
		return caller, grant, badRequest(err)
	}
	return caller, grant, nil
}

// mayWorkHere keeps a folder that no configuration names from all but those who
// could read it, or show it to an agent, without the service.
func mayWorkHere(c who.Caller) error {
	switch {
	case c.Trust != who.HostTrust:
		return fault.New("--here needs host trust, which this route does not give").Hint("give the folder an agent in the configuration")
	case c.Sender != "0" && c.Sender != strconv.Itoa(os.Getuid()):
		return fault.New("--here is for the user that the service runs as, and this is another user's service").
			Hint("write a configuration of your own, which then takes its place: supervisor init")
	}
	return nil
}

// approver returns who settles a request's ask decisions. The stream is nil
// for a plain request.
func (a *API) approver(r *http.Request, grant config.Grant, target Target, s *stream) approval.Approver {
	host, by := grant.Trust == who.HostTrust, peerOf(r).String()
	switch {
	case host && target.Approve:
		return approval.Fixed(approval.Answer{Choice: approval.Once, By: by + " in advance"})
	case host && target.Prompt && s != nil:
		return s.approver(by)
	case a.Daemon == nil && host:
		return approval.Fixed(approval.Answer{Reason: "the command needs approval and there is nobody to ask\nhint: run it from a terminal, or answer in advance with --yes"})
	}
	return a.Queued(grant, func(_ context.Context, request approval.Request) {
		if s != nil {
			s.notify("waiting for approval\nhint: supervisor approvals approve " + request.ID)
		}
	})
}

// Queued returns the approver for a request with nobody at its own end to ask:
// the queue, if the grant allows that, and otherwise a refusal. announce, which
// may be nil, is as in approval.Terms.
func (a *API) Queued(grant config.Grant, announce func(context.Context, approval.Request)) approval.Approver {
	if a.Daemon == nil || grant.Trust != who.HostTrust && !grant.Owners {
		return approval.Fixed(approval.Answer{Reason: "the command needs approval, which this route cannot ask for"})
	}
	limits := a.Config().Service
	return a.Approvals.Approver(approval.Terms{
		Timeout: limits.ApprovalTimeout.Duration,
		Limit:   limits.MaxQueue,
		Announce: func(ctx context.Context, request approval.Request) {
			a.Daemon.Waiting(ctx, request, grant.Owners)
			if announce != nil {
				announce(ctx, request)
			}
		},
	})
}

// A Daemon is the running service, as far as the handlers need it.
type Daemon interface {
	// Waiting announces a queued request, to the owners too if they may answer
	// it. It does not block. ctx ends when the request is settled.
	Waiting(ctx context.Context, request approval.Request, toOwners bool)
	// Reload reads the configuration again on behalf of a peer.
	Reload(by Peer) (Reloaded, error)
}
