package operator

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/broker"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
)

// ConsoleRequest is the body of POST /v1/console, which may have none.
type ConsoleRequest struct {
	Act bool `json:"act,omitempty"`
}

func (a *API) consoleLink(w http.ResponseWriter, r *http.Request) (err error) {
	if a.Service == nil {
		return fault.Conflict.Of(fault.New("the console is served by the service, which is not running").
			Hint("start it with `supervisor serve`, or read the log with `supervisor audit list`"))
	}
	var body ConsoleRequest
	if r.ContentLength != 0 {
		if body, err = api.ReadJSON[ConsoleRequest](w, r); err != nil {
			return err
		}
	}
	made, err := a.Broker.ConsoleLink(r.Context(), api.CallerOf(r), body.Act)
	if err != nil {
		return err
	}
	return api.WriteJSON(w, made)
}

// ConsoleCalls lists all that the console's process can ask for a visitor, each with the
// route of the socket that it counts as. The process is taken to be hostile: it says
// nothing of who asks but the visit's key.
func (a *API) ConsoleCalls() []link.Handler {
	const records = "POST /v1/audit/list"
	return []link.Handler{
		answers(a, calls.Head, reads(records), a.logEnd),
		calls.Records.StreamHandler(a.streamRecords),
		answers(a, calls.Count, reads("POST /v1/audit/summary"), a.countDenials),
		answers(a, calls.Verify, reads("POST /v1/audit/verify"), a.verifyChain),
		answers(a, calls.Kept, reads("POST /v1/audit/output"), a.keptStreams),
		answers(a, calls.Fix, reads("GET /v1/policy"), a.fixOf),
		answers(a, calls.Waiting, reads("GET /v1/status"), a.allThatWaits),
		answers(a, calls.Questions, reads("GET /v1/approvals"), a.questions),
		answers(a, calls.Running, reads("GET /v1/processes"), a.running),
		answers(a, calls.Printed, reads(logsRoute), a.printed),
		answers(a, calls.Stages, reads("GET /v1/status"), a.writtenStages),
		answers(a, calls.Changes, reads(diffRoute), a.peekAtStage),

		answers(a, calls.Approve, acts("POST /v1/approvals/{id}/approve"), a.approveShown),
		answers(a, calls.Deny, acts("POST /v1/approvals/{id}/deny"), a.denyShown),
		answers(a, calls.Stop, acts("POST /v1/processes/{id}/kill"), a.stopShown),
		answers(a, calls.Apply, acts("POST /v1/workspace/apply"), a.applyShown),
		answers(a, calls.Discard, acts("POST /v1/workspace/discard"), a.discardShown),
	}
}

const (
	logsRoute = "POST /v1/processes/{id}/logs"
	diffRoute = "POST /v1/workspace/diff"
)

// A need is a route of the socket, and whether the visit must be one that acts.
type need struct {
	pattern string
	acts    bool
}

func reads(pattern string) need { return need{pattern, false} }
func acts(pattern string) need  { return need{pattern, true} }

func answers[In, Out any](a *API, m link.Method[calls.Visiting[In], link.None, Out], n need, do func(*http.Request, In) (Out, error)) link.Handler {
	return m.Handler(func(ctx context.Context, in calls.Visiting[In]) (out Out, _ error) {
		var none Out
		err := a.asVisitor(ctx, in.Key, in.ID, n, func(r *http.Request) (err error) {
			out, err = do(r, in.Body)
			return err
		})
		if err != nil {
			return none, err
		}
		return out, nil
	})
}

type visitKey struct{}

func visitOf(r *http.Request) (broker.Visit, bool) {
	visit, ok := r.Context().Value(visitKey{}).(broker.Visit)
	return visit, ok
}

var errReadOnly = fault.Forbidden.Of(fault.New("this sign-in can only read").Hint("get a link with: supervisor console --act"))

// asVisitor runs do as if whoever asked for the visit's link had sent a request to the
// socket. They must still be let to ask for a link, and be let to take that route.
func (a *API) asVisitor(ctx context.Context, key, id string, n need, do func(*http.Request) error) error {
	visit, err := a.Broker.Visit(key)
	if err != nil {
		return err
	}
	end, err := a.Broker.BeginCall(visit)
	if err != nil {
		return err
	}
	defer end()
	ctx = context.WithValue(api.WithPeer(ctx, visit.Caller.Sender, visit.Caller.Peer), visitKey{}, visit)
	send := func(ctx context.Context, pattern string, next func(*http.Request) error) error {
		method, path, _ := strings.Cut(pattern, " ")
		r := (&http.Request{Method: method, Pattern: pattern, URL: &url.URL{Path: strings.Replace(path, "{id}", url.PathEscape(id), 1)}}).WithContext(ctx)
		r.SetPathValue("id", id)
		routes := a.byRole(api.Routes{pattern: a.atHostTrust(func(_ http.ResponseWriter, r *http.Request) error { return next(r) })})
		return routes[pattern](nil, r)
	}
	return send(ctx, "POST /v1/console", func(r *http.Request) error {
		return send(r.Context(), n.pattern, func(r *http.Request) error {
			if n.acts && !visit.Acts(a.Config()) {
				a.Broker.Tally(config.ChannelSocket).Refuse("console/read-only", visit.Caller.Sender, errReadOnly.Error())
				return errReadOnly
			}
			return do(r)
		})
	})
}
