// Package runner is all that the supervisor does as the user that commands run as:
// sandboxes, stages, kept homes, and the files of workspaces. It decides nothing.
//
// That work is done in this process or, under the system service, in one with a
// uid of its own. Sandboxes lie behind the interfaces here, and each job on files
// is a Chore.
package runner

import (
	"context"
	"os"
	"syscall"

	"agent-supervisor/internal/link"
	"agent-supervisor/sandbox"
)

// The plain data of package sandbox, which nothing else imports.
//
//nolint:revive // each is documented there
type (
	Spec          = sandbox.Spec
	Limits        = sandbox.Limits
	Mount         = sandbox.Mount
	Device        = sandbox.Device
	Command       = sandbox.Command
	Program       = sandbox.Program
	Terminal      = sandbox.Terminal
	Size          = sandbox.Size
	Result        = sandbox.Result
	Listing       = sandbox.Listing
	NotFoundError = sandbox.NotFoundError
	Checker       = sandbox.Checker
	Exec          = sandbox.Exec
	Image         = sandbox.Image
	Verdict       = sandbox.Verdict
	ExecEnd       = sandbox.ExecEnd
)

// The ways in which an allowed exec ends.
const (
	EndExited   = sandbox.EndExited
	EndUnknown  = sandbox.EndUnknown
	EndReplaced = sandbox.EndReplaced
	EndFailed   = sandbox.EndFailed
	EndChanged  = sandbox.EndChanged
)

// The errors of package sandbox that the core tells apart.
var (
	ErrClosed = sandbox.ErrClosed
	ErrDenied = sandbox.ErrDenied
)

// Init takes over the process if it was started as a sandbox's init.
func Init() { sandbox.Init() }

// A Runner starts sandboxes. It is safe for concurrent use, as is all that it returns.
type Runner interface {
	Start(context.Context, Plan) (Box, error)
	// Pool keeps up to size sandboxes built ahead of need.
	Pool(spec Spec, size int) (Pool, error)
	// UID is that of the runner's process.
	UID() int
	// Close removes every sandbox.
	Close() error
	// line is the way to the runner's process, or nil if that is this one.
	line() *link.Line
}

// A Plan is a sandbox to build.
type Plan struct {
	Spec Spec
	// Stage, which must be claimed, takes the place of the stages in Spec.
	Stage *Stage
	// GitIdentity brings in who the user is to git, unless the sandbox is for a Guest.
	GitIdentity, Guest bool
}

// A Pool hands out sandboxes that were never used.
type Pool interface {
	Take(context.Context) (Box, error)
	Close()
}

// A Box is a sandbox. Methods with no comment are those of sandbox.Sandbox.
type Box interface {
	Run(context.Context, Command) (Result, error)
	Start(context.Context, Command) (Process, error)

	Glob(ctx context.Context, pattern string) ([]string, error)
	ListFiles(ctx context.Context, path string, offset, limit int) (Listing, error)
	ReadFile(ctx context.Context, path string, offset, limit int64) (data []byte, size int64, err error)
	WriteFile(ctx context.Context, path string, data []byte) error
	Files

	// BeginChanges and EndChanges go around all that may write, so that a stage
	// learns which versions of the host's files the session started from.
	BeginChanges() error
	EndChanges()

	// Listener returns a copy of the socket at Spec.ListenPort, for the caller to close.
	Listener() (*os.File, error)
	Owner(Flow) (Holder, error)
	StopClock(ctx context.Context, name string)
	Usage() (Usage, error)
	Missing() []string
	HideWarning() string
	Alive() bool
	Close() error
}

// A Process is a command that was started, with all that it starts in turn.
type Process interface {
	Signal(syscall.Signal) error
	Wait() (Result, error)
}
