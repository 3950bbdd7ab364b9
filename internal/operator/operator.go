// Package operator serves the routes of the unix socket, in the monitor. A verb with
// no service runs the same handlers in its own process.
//
// Only the socket has these routes, so that access control never travels over a
// channel that it controls.
package operator

import (
	"net/http"
	"strings"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/broker"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/detached"
	"agent-supervisor/internal/egress/grants"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

// API holds what the handlers work on.
type API struct {
	Pipeline *core.Pipeline
	Broker   *broker.Broker
	Log      core.Recorder
	Store    *store.Store
	Grants   *grants.Book
	Detached *detached.Shelf
	Version  string
	// Sign signs a checkpoint of the log as it is now.
	Sign func() error
	// Service is nil in a verb that works alone.
	Service Service

	offers offers
}

// Service is the running service, as far as the handlers need it.
type Service interface {
	// Reload reads the configuration again on a caller's behalf.
	Reload(by who.Caller) (Reloaded, error)
	// SignLog signs a checkpoint of the log as it is now.
	SignLog() error
	// LogClosed returns what is closed once the service has written its last record.
	LogClosed() <-chan struct{}
	// Metrics returns what has been counted since the service started.
	Metrics() *insight.Metrics
}

// Config returns the configuration in force.
func (a *API) Config() *config.Config { return a.Pipeline.Config() }

// Routes lists every route of the socket. Each needs a row in package roles.
func (a *API) Routes() api.Routes {
	agents := api.Agents{Admit: a.admitTask, Named: a.Broker.AgentFor}
	return a.byRole(api.Routes{
		"POST /v1/exec":             a.exec,
		"POST /v1/ask":              a.ask(agents),
		"POST /v1/chat/completions": agents.Complete,
		"GET /v1/models":            agents.ListModels,
		"GET /v1/models/{id}":       agents.GetModel,
		// These two share a path, so that one of the configuration's routes covers both.
		"GET /v1/tools":  a.listTools,
		"POST /v1/tools": a.callTool,

		"GET /v1/openapi.json":    api.OpenAPI,
		"GET /v1/health":          api.Health,
		"GET /v1/status":          a.status,
		"GET /metrics":            a.metrics,
		"POST /v1/doctor":         a.doctor,
		"POST /v1/reload":         a.reload,
		"POST /v1/backup":         a.atHostTrust(a.backup),
		"GET /v1/channels":        a.listChannels,
		"POST /v1/console":        a.atHostTrust(a.consoleLink),
		"GET /v1/sessions":        a.listSessions,
		"POST /v1/sessions/reset": a.resetSession,

		"GET /v1/processes":              a.atHostTrust(a.listProcesses),
		"POST /v1/processes/kill":        a.atHostTrust(a.killAgent),
		"POST /v1/processes/{id}/kill":   a.ofOwnProcess(a.killProcess),
		"POST /v1/processes/{id}/logs":   a.ofOwnProcess(a.logs),
		"POST /v1/processes/{id}/attach": a.ofOwnProcess(a.attach),

		"POST /v1/cp":           a.copy,
		"POST /v1/forward":      a.forward,
		"POST /v1/tunnels/{id}": a.tunnel,

		"GET /v1/approvals":               a.listApprovals,
		"POST /v1/approvals/{id}/approve": a.answerApproval(approval.Once),
		"POST /v1/approvals/{id}/deny":    a.answerApproval(approval.No),
		"GET /v1/grants":                  a.listGrants,
		"POST /v1/grants/{id}/revoke":     a.revokeGrant,

		"GET /v1/pairing":               a.listPairings,
		"POST /v1/pairing/{id}/approve": a.settlePairing(store.PairingApproved),
		"POST /v1/pairing/{id}/deny":    a.settlePairing(store.PairingDenied),
		"POST /v1/pairing/{id}/revoke":  a.revokePairing,
		"POST /v1/pairing/{id}/allow":   a.allowSender,

		"GET /v1/memory":               a.listMemories,
		"POST /v1/memory/{id}/approve": a.settleMemory("approved", (*store.Store).ApproveMemory),
		"POST /v1/memory/{id}/deny":    a.settleMemory("denied", (*store.Store).DeleteMemory),
		"POST /v1/memory/{id}/forget":  a.settleMemory("forgotten", (*store.Store).DeleteMemory),

		"GET /v1/policy":                        a.showPolicy,
		"GET /v1/policy/history":                a.atHostTrust(a.policyHistory),
		"GET /v1/policy/history/{hash}":         a.atHostTrust(a.pastPolicy),
		"POST /v1/policy/explain":               a.explain,
		"POST /v1/policy/review":                a.atHostTrust(a.review),
		"POST /v1/policy/suggest":               a.atHostTrust(a.suggest),
		"GET /v1/policy/proposals":              a.listProposals,
		"POST /v1/policy/proposals/{id}/accept": a.acceptProposal,
		"POST /v1/policy/proposals/{id}/reject": a.rejectProposal,

		"POST /v1/workspace/diff":    a.diffStage,
		"POST /v1/workspace/apply":   a.changeStage(core.WriteStage, (*core.Stage).Apply),
		"POST /v1/workspace/undo":    a.changeStage(core.WriteStage, (*core.Stage).Undo),
		"POST /v1/workspace/discard": a.changeStage(core.DropStage, (*core.Stage).Discard),

		"GET /v1/workspace/checkpoints": a.listCheckpoints,
		"POST /v1/workspace/checkpoint": a.changeCheckpoint("checkpointed"),
		"POST /v1/workspace/restore":    a.changeCheckpoint("restored"),
		"POST /v1/workspace/fork":       a.changeCheckpoint("forked"),
		"POST /v1/workspace/forget":     a.changeCheckpoint("forgotten"),

		"POST /v1/audit/list":       a.atHostTrust(a.listRecords),
		"POST /v1/audit/summary":    a.atHostTrust(a.summarizeDenials),
		"POST /v1/audit/output":     a.atHostTrust(a.keptOutput),
		"POST /v1/audit/verify":     a.atHostTrust(a.verifyLog),
		"POST /v1/audit/checkpoint": a.atHostTrust(a.checkpoint),
	})
}

// operatorOf is the identity under which an operator's own actions are recorded.
func operatorOf(r *http.Request) who.Caller {
	c := api.CallerOf(r)
	c.Trust = who.HostTrust
	return c
}

// atHostTrust withholds a route from a socket that the routes have lowered: the log and
// the list of processes hold what every agent and sender did. A reload that lowers it
// ends a request in progress, such as an attach. A person is held to their role instead.
func (a *API) atHostTrust(next api.Handler) api.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		ctx, pass := a.Pipeline.WhileGranted(r.Context(), api.CallerOf(r))
		defer pass.Close()
		switch v := a.viewerOf(r); {
		case !v.Role.May(r.Pattern) && v.config.People != nil: // it was taken away just now
			return v.config.Permit(v.caller, r.Pattern)
		case a.Service == nil || pass.Grant.Trust == who.HostTrust || v.Name != "" && !v.Provisional:
			return next(w, r.WithContext(ctx))
		case strings.HasPrefix(r.URL.Path, "/v1/processes"):
			return fault.Forbidden.Of(fault.New("a route gives the socket sandbox trust, which cannot see or stop processes").
				Hint("give that route a `when` that leaves you out"))
		}
		return fault.Forbidden.Of(fault.New("a route gives the socket sandbox trust, which cannot read the audit log").
			Hint("read the files with: supervisor audit VERB --dir " + a.Config().AuditDir()))
	}
}
