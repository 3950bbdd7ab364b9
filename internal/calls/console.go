package calls

import (
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/link"
)

// What the console asks of the monitor. It has a process of its own, so that the one
// that faces the channels cannot read the record.
var (
	// Head returns the number of the newest record, or the given one if none is newer.
	Head      = link.Method[uint64, None, uint64]{Name: "head"}
	Records   = link.Method[Search, audit.Record, None]{Name: "records", Limit: large}
	Summarize = link.Method[insight.Query, None, insight.Summary]{Name: "summarize", Limit: large}
	Verify    = link.Method[None, None, insight.Verdict]{Name: "verify"}
	Waiting   = link.Method[None, None, []api.Waiting]{Name: "waiting", Limit: large}
	// SignedIn records that a link was used.
	SignedIn = link.Method[None, None, None]{Name: "signed in"}
)

// What the monitor asks of the console.
var (
	ServeConsole = link.Method[ConsolePort, None, None]{Name: "serve console"}
	// NewLink takes the sender who asks for it, and SignOut ends that sender's links and visits.
	NewLink = link.Method[string, None, api.ConsoleLink]{Name: "new link"}
	SignOut = link.Method[string, None, None]{Name: "sign out"}
)

// How long a link to the console can be used, and how long the visit that it begins lasts.
const (
	LinkLifetime  = 5 * time.Minute
	VisitLifetime = 12 * time.Hour
)

// Search selects the records after a number.
type Search struct {
	Query insight.Query
	After uint64
}

// ConsolePort is where the console listens.
type ConsolePort struct {
	link.Files
	Port Port
}
