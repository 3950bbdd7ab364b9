package roles

import (
	"maps"
	"slices"
	"sync"
)

// What a gateway asks for on somebody's behalf. Each call that takes a ticket, or an
// E2B key or token, falls under Work.
const (
	Work     = "admit"
	Answer   = "answer"
	AgentFor = "agent for"
)

// table gives each action the rights of which it needs one. A route is named by its
// pattern, and has the same row on the socket and on the HTTP channel. Every verb that
// needs the monitor takes one of the routes.
//
// A row opens a route. Its handler then keeps a person to what is their own.
var table = sync.OnceValue(func() map[string]rights {
	return map[string]rights{
		Work:     work,
		Answer:   work | answer,
		AgentFor: work,

		"GET /v1/health":       anybody,
		"GET /v1/openapi.json": anybody,
		"GET /metrics":         count,

		"POST /v1/exec":             work,
		"POST /v1/ask":              work,
		"POST /v1/chat/completions": work,
		"GET /v1/models":            work,
		"GET /v1/models/{id}":       work,
		"GET /v1/tools":             work,
		"POST /v1/tools":            work,
		"POST /v1/cp":               work,
		"POST /v1/forward":          work,
		"POST /v1/tunnels/{id}":     work,

		"GET /v1/status":   work | read,
		"GET /v1/channels": read,
		"POST /v1/console": work | read,
		"POST /v1/doctor":  operate,
		"POST /v1/reload":  operate,
		"POST /v1/backup":  operate,

		"GET /v1/sessions":        work | read,
		"POST /v1/sessions/reset": work,

		"GET /v1/processes":              work | read,
		"POST /v1/processes/kill":        work,
		"POST /v1/processes/{id}/kill":   work,
		"POST /v1/processes/{id}/logs":   work,
		"POST /v1/processes/{id}/attach": work,

		"GET /v1/approvals":               work | read,
		"POST /v1/approvals/{id}/approve": work | answer,
		"POST /v1/approvals/{id}/deny":    work | answer,
		"GET /v1/grants":                  work | read,
		"POST /v1/grants/{id}/revoke":     work | answer,

		"GET /v1/pairing":               operate,
		"POST /v1/pairing/{id}/approve": operate,
		"POST /v1/pairing/{id}/deny":    operate,
		"POST /v1/pairing/{id}/revoke":  operate,
		"POST /v1/pairing/{id}/allow":   operate,

		"GET /v1/memory":               work | read,
		"POST /v1/memory/{id}/approve": work,
		"POST /v1/memory/{id}/deny":    work,
		"POST /v1/memory/{id}/forget":  work,

		"GET /v1/policy":                        work | read,
		"GET /v1/policy/history":                work | read,
		"GET /v1/policy/history/{hash}":         work | read,
		"POST /v1/policy/explain":               work,
		"POST /v1/policy/review":                operate,
		"POST /v1/policy/suggest":               read,
		"GET /v1/policy/proposals":              read,
		"POST /v1/policy/proposals/{id}/accept": operate,
		"POST /v1/policy/proposals/{id}/reject": operate,

		"POST /v1/workspace/diff":       work,
		"POST /v1/workspace/apply":      work,
		"POST /v1/workspace/undo":       work,
		"POST /v1/workspace/discard":    work,
		"GET /v1/workspace/checkpoints": work,
		"POST /v1/workspace/checkpoint": work,
		"POST /v1/workspace/restore":    work,
		"POST /v1/workspace/fork":       work,
		"POST /v1/workspace/forget":     work,

		"POST /v1/audit/list":       work | read,
		"POST /v1/audit/summary":    work | read,
		"POST /v1/audit/output":     work | read,
		"POST /v1/audit/verify":     read,
		"POST /v1/audit/checkpoint": read,
	}
})

// Actions lists the table's rows in order.
func Actions() []string { return slices.Sorted(maps.Keys(table())) }
