package calls

import (
	"path"
	"strings"
	"time"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
)

// What the E2B channel asks of the monitor. The gateway is given none of that channel's
// keys: each call brings what the client showed, and the monitor checks it again.
var (
	// Identify checks a proof and does nothing else.
	Identify = link.Method[Proof, None, Client]{Name: "e2b identify"}

	// These take a key.
	CreateSandbox = link.Method[Proven[NewSandbox], None, Sandbox]{Name: "e2b create"}
	ListSandboxes = link.Method[Proof, None, []Sandbox]{Name: "e2b list", Limit: large}
	// RenewSandbox describes a sandbox, after any change to its end.
	RenewSandbox   = link.Method[Proven[Renewal], None, Sandbox]{Name: "e2b renew"}
	KillSandbox    = link.Method[Proof, None, None]{Name: "e2b kill"}
	MeasureSandbox = link.Method[Proof, None, []Sample]{Name: "e2b measure"}
	// ForkSandbox's body is the fork's time to live.
	ForkSandbox = link.Method[Proven[time.Duration], None, Sandbox]{Name: "e2b fork"}
	// TakeSnapshot's body is a name or "", and DropSnapshot's a name or an id.
	TakeSnapshot  = link.Method[Proven[string], None, Snapshot]{Name: "e2b take snapshot"}
	DropSnapshot  = link.Method[Proven[string], None, None]{Name: "e2b drop snapshot"}
	ListSnapshots = link.Method[Proof, None, []Snapshot]{Name: "e2b list snapshots"}

	// These take a sandbox's token.
	StartProcess  = link.Method[Proven[NewProcess], ProcessEvent, Exit]{Name: "e2b start"}
	FollowProcess = link.Method[Proven[Selector], ProcessEvent, Exit]{Name: "e2b follow"}
	ListProcesses = link.Method[Proof, None, []Process]{Name: "e2b processes", Limit: large}
	SteerProcess  = link.Method[Proven[Steering], None, None]{Name: "e2b steer"}
	Stat          = link.Method[Proven[string], None, core.FileInfo]{Name: "e2b stat"}
	ReadDir       = link.Method[Proven[string], None, []core.FileInfo]{Name: "e2b read dir", Limit: large}
	Mkdir         = link.Method[Proven[string], None, core.FileInfo]{Name: "e2b mkdir"}
	Rename        = link.Method[Proven[[2]string], None, core.FileInfo]{Name: "e2b rename"}
	Remove        = link.Method[Proven[string], None, None]{Name: "e2b remove"}
	// Watch's first event, which is empty, says that it has begun.
	Watch = link.Method[Proven[Watched], core.Change, None]{Name: "e2b watch"}

	// These take a signature too. Upload's pipe wants HTTP's chunks, which mark their end.
	Upload   = link.Method[Proven[string], Pipe, None]{Name: "e2b upload"}
	Download = link.Method[Proven[string], Pipe, None]{Name: "e2b download"}

	// Dial takes a guest's secret too. Its one event has a connection to a port.
	Dial = link.Method[Proven[int], Pipe, None]{Name: "e2b dial"}
)

// The kinds of error that only this channel has.
const (
	Unproven fault.Kind = "unproven"
	Gone     fault.Kind = "gone" // the sandbox, and not something in it
	Exists   fault.Kind = "exists"
	Full     fault.Kind = "full"
	TimedOut fault.Kind = "timed out"
	Closed   fault.Kind = "closed" // a port
)

// E2B is that channel's table.
type E2B struct {
	config.E2B
	Port Port
}

// A Proof is what a client showed: one of Key, Token, Guest and Signed.
type Proof struct {
	// Key is a client's, and opens all of its sandboxes.
	Key     string
	Sandbox string
	// Token opens one sandbox's processes, files and ports, and Guest only its ports.
	Token, Guest string
	// Signed opens one file, and names no sandbox.
	Signed *Signature
}

// A Signature is that of a URL, with what it covers.
type Signature struct {
	Value, Path, User string
	Write             bool
	// Expires is in seconds since 1970, or "".
	Expires string
}

// Proven is a request with its proof.
type Proven[T any] struct {
	Proof Proof
	Body  T
}

// Client is whom a proof stands for.
type Client struct{ Sender string }

// NewSandbox is what a client may choose of a sandbox.
type NewSandbox struct {
	Template      string
	Timeout       time.Duration
	Metadata, Env map[string]string
	// Offline asks that it have no network.
	Offline bool
	// Once makes a repeated request return the first one's sandbox.
	Once string
	// Private keeps the Guest secret out of the host names of its ports.
	Private bool
}

// Sandbox describes one.
type Sandbox struct {
	ID, Template string
	// Token and Guest are as in a Proof. A list has neither.
	Token, Guest     string
	Private, Offline bool
	Started, Ends    time.Time
	Metadata         map[string]string
	CPUs             float64
	Memory, Disk     int64
}

// A Renewal sets a sandbox's time to live, unless Timeout is nil.
type Renewal struct {
	Timeout    *time.Duration
	OnlyLonger bool
}

// A Sample is a sandbox's usage at one time.
type Sample struct {
	At time.Time
	core.Usage
}

// A Snapshot is a sandbox's files, kept to start others from.
type Snapshot struct{ ID, Name, Sandbox string }

// NewProcess is a command as the SDKs send it.
type NewProcess struct {
	Process
	Terminal *core.TerminalSize
	Stdin    bool
	// Timeout is 0 for none.
	Timeout time.Duration
}

// Process describes one.
type Process struct {
	Selector
	Argv []string
	Env  map[string]string
	Dir  string
}

// A Selector names a process by its number or, failing that, its tag.
type Selector struct {
	PID uint32
	Tag string
}

// A ProcessEvent is output. The first has the PID instead.
type ProcessEvent struct {
	PID              uint32
	Stderr, Terminal bool
	Data             []byte
}

// Exit is how a process ended.
type Exit struct {
	Code   int
	Status core.Status
	Reason string
}

// Steering is one thing to do to a process.
type Steering struct {
	Selector
	Input      []byte
	CloseInput bool
	Signal     int
	Size       *core.TerminalSize
}

// Watched is a folder to watch.
type Watched struct {
	Path      string
	Recursive bool
}

// A Pipe is one end of a stream that the monitor made, with its Size if that is known.
type Pipe struct {
	link.Files
	Size int64
}

// HomePath makes a path of the SDKs' absolute. A relative one starts at the home.
func HomePath(name string) string {
	if name == "~" || strings.HasPrefix(name, "~/") {
		name = "." + name[1:]
	}
	if path.IsAbs(name) {
		return path.Clean(name)
	}
	return path.Join(config.E2BHome, name)
}
