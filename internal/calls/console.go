package calls

import (
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/insight/index"
	"agent-supervisor/internal/insight/review"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/roles"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/workspace"
)

// How a browser gets in. The monitor makes and keeps every secret, and gives a link to
// the socket's client alone. So the console's process can do nothing until a browser
// brings it one, and then only what that person could.
var (
	// SignIn uses a link's token up.
	SignIn = link.Method[string, None, Secrets]{Name: "sign in"}
	// HasCookie fails unless a visit has the cookie.
	HasCookie = link.Method[string, None, None]{Name: "has cookie"}
	WhoVisits = link.Method[Secrets, None, Visitor]{Name: "who visits"}
	SignOut   = link.Method[string, None, None]{Name: "sign out"}
)

// What the console reads for a visitor. It has a process of its own, so that the one
// that faces the channels cannot read the record.
var (
	// Head returns the newest record's place, and whether the given one is gone.
	Head    = link.Method[Visiting[Place], None, LogEnd]{Name: "head"}
	Records = link.Method[Visiting[Search], audit.Record, index.Page]{Name: "records", Limit: large}
	Count   = link.Method[Visiting[index.Query], None, index.Counts]{Name: "count", Limit: large}
	Verify  = link.Method[Visiting[None], None, insight.Verdict]{Name: "verify"}
	// Kept takes the number of a result's record, and Fix that of a denial's.
	Kept      = link.Method[Visiting[uint64], None, []KeptStream]{Name: "kept", Limit: large}
	Fix       = link.Method[Visiting[uint64], None, review.Fix]{Name: "fix", Limit: large}
	Waiting   = link.Method[Visiting[None], None, []api.Waiting]{Name: "waiting", Limit: large}
	Questions = link.Method[Visiting[None], None, []Question]{Name: "questions", Limit: large}
	Running   = link.Method[Visiting[None], None, Live]{Name: "running", Limit: large}
	// Printed returns the end of a process's output.
	Printed = link.Method[Visiting[None], None, Tail]{Name: "printed"}
	Stages  = link.Method[Visiting[None], None, []Stage]{Name: "stages", Limit: large}
	// Changes returns a stage's diff, or given true only its summary and first names.
	Changes = link.Method[Visiting[bool], None, workspace.Diff]{Name: "changes", Limit: large}
)

// What the console changes for a visitor who may act. Policy changes, pairings and
// memories have no call.
var (
	Approve = link.Method[Visiting[Yes], None, None]{Name: "console approve"}
	Deny    = link.Method[Visiting[None], None, None]{Name: "console deny"}
	Stop    = link.Method[Visiting[None], None, None]{Name: "console stop"}
	Apply   = link.Method[Visiting[Chosen], None, workspace.Outcome]{Name: "console apply", Limit: large}
	Discard = link.Method[Visiting[Chosen], None, workspace.Outcome]{Name: "console discard", Limit: large}
)

// ServeConsole is what the monitor asks of the console.
var ServeConsole = link.Method[ConsolePort, None, None]{Name: "serve console"}

// How long a link to the console can be used, and how long the visit that it begins lasts.
const (
	LinkLifetime  = 5 * time.Minute
	VisitLifetime = 12 * time.Hour
)

// ConsolePort is where the console listens.
type ConsolePort struct {
	link.Files
	Port Port
	// Cookie names its cookie, apart from other consoles' on the same host.
	Cookie string
}

// Secrets are a visit's. Browsers send a cookie to every port of 127.0.0.1, a sandbox's
// forwarded one too, so the cookie opens only the empty page. All else takes the key,
// which the page keeps in storage that belongs to its own port.
type Secrets struct{ Cookie, Key string }

// Visiting is a request under a visit's key.
type Visiting[T any] struct {
	Key string
	// ID is that of the question, process or stage, if the call is about one.
	ID   string
	Body T
}

// A Visitor is who is signed in. The page goes by it in what it offers, and nothing else does.
type Visitor struct {
	Name string     `json:"name"`
	Role roles.Role `json:"role"`
	Acts bool       `json:"acts"`
	// ReadsAll says that they see everybody's records, and can verify the log.
	ReadsAll bool `json:"reads_all"`
}

// A Place is a record's in the chain. The zero value is none.
type Place struct {
	Seq  uint64 `json:"seq"`
	Hash string `json:"hash"`
}

// LogEnd is where the log ends.
type LogEnd struct {
	Place
	Lost bool `json:"lost"`
}

// Search asks for the newest records that match.
type Search struct {
	index.Query
	Most int
}

// A KeptStream is what was kept of a command's input or output.
type KeptStream struct {
	audit.Stream
	// Trimmed says that the log has some of what is omitted here.
	Trimmed bool
}

// A Question is a command or a connection that waits.
type Question struct {
	approval.Request
	// Digest stands for all of the request. It is "" if that was too long to send whole.
	Digest string
	// Parents are the commands above it, the first one first.
	Parents []string
	// MayApprove and MayDeny say what the visitor's role allows.
	MayApprove, MayDeny bool
}

// Yes approves the question that has a digest, and no other.
type Yes struct {
	Digest string `json:"digest"`
	// For is "" for once, "session", or for a connection a duration.
	For string `json:"for"`
}

// Live is what runs now.
type Live struct {
	Sandboxes []LiveSandbox
	Processes []LiveProcess
}

// A LiveSandbox is one that a session has.
type LiveSandbox struct {
	core.SandboxInfo
	Person string
	// Usage is nil without a cgroup.
	Usage *core.Usage
}

// A LiveProcess is one that runs, or a detached one that has ended.
type LiveProcess struct {
	core.ProcessInfo
	// Driven says that the visitor's role lets them read its output and stop it.
	Driven bool
}

// A Tail is the end of some output, and how many bytes came before it.
type Tail struct {
	Data    []byte
	Skipped int64
}

// A Stage is a staged workspace in which something was written.
type Stage struct {
	ID        string
	Owner     who.Caller
	Workspace workspace.Path
	// Driven says that the visitor's role lets them read and settle its changes.
	Driven bool
}

// Chosen is some of the changes that a diff has shown.
type Chosen struct {
	// Review is that of the whole diff.
	Review string           `json:"review"`
	Paths  []workspace.Path `json:"paths"`
}
