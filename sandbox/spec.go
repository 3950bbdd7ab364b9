package sandbox

import (
	"errors"
	"io"
	"time"

	"agent-supervisor/sandbox/internal/wire"
)

// Errors that callers tell apart with errors.Is.
var (
	// ErrNotFound means that a command's program is not in the sandbox.
	ErrNotFound = errors.New("program not found")
	// ErrStageBusy means that another sandbox holds the stage.
	ErrStageBusy = errors.New("the staged workspace is in use")
	// ErrClosed means that the sandbox, pool or manager was closed, or that
	// the sandbox's init died.
	ErrClosed = errors.New("the sandbox has stopped")
)

// KeptHome is where a sandbox sees Spec.Home.
const KeptHome = wire.Home

// Spec describes a sandbox. The zero value is the narrowest: an empty
// read-only workspace in which nothing may be executed.
type Spec struct {
	// Workspace is the host folder shown at /workspace; "" is an empty one.
	Workspace string
	// Stage makes the workspace writable. It is a host folder, made if
	// missing, that receives every change while Workspace stays untouched.
	Stage string
	// SamePath shows the workspace at its host path, with links resolved, and
	// makes /workspace a link to it.
	SamePath bool
	// User, if set, names the sandbox's account, whose home, /home/USER, is then the
	// workspace. It excludes SamePath and Home.
	User string
	// Repository is a further host folder, shown at its own path: the git folder
	// of a workspace that is a linked worktree. RepositoryStage is to it what
	// Stage is to Workspace.
	Repository, RepositoryStage string
	// Home is a host folder, made if missing, that is shown writable at KeptHome
	// and is HOME. Without one, HOME is /tmp.
	Home string
	// Etc lists more of the host's /etc. What every user can read there is
	// copied when the sandbox is built.
	Etc []string
	// Debug lets a command trace its own processes.
	Debug bool
	// Mounts are further host folders or files, always read-only.
	Mounts []Mount
	// Hide lists names or relative paths (".ssh", ".env.*", ".config/gh") to
	// cover up inside the workspace and the mounts. It is best effort.
	Hide []string
	// HideTracked lists those of Hide that hold for a file that git tracks too,
	// except in a staged folder, where a commit would then delete it.
	HideTracked []string
	// Unsearched holds the targets of mounts, such as toolchains and package
	// caches, in which nothing is hidden or searched for.
	Unsearched []string
	// Inbox is a host folder shown read-only at /inbox.
	Inbox string
	// Env holds NAME=value pairs that add to or replace the fixed environment.
	Env []string
	// Executables are the sandbox paths that may be executed. Those that do
	// not exist are skipped.
	Executables []string
	// AnyExecutable lets every readable file be executed.
	AnyExecutable bool
	// CheckExecs puts every exec, at any depth, to its command's Checker. It
	// takes Linux 5.19 and seccomp's listener.
	CheckExecs bool
	Limits     Limits
	// RequireLandlock and RequireCgroup turn a missing layer into an error.
	RequireLandlock, RequireCgroup bool
	// Files are extra read-only files, keyed by an absolute path under /etc.
	Files map[string][]byte
	// ListenPort, if set, is a port on the sandbox's 127.0.0.1 whose
	// connections arrive at Sandbox.Listener.
	ListenPort int
	// Devices are host device nodes to bring in.
	Devices []Device
}

// Mount shows the host's Source, read-only, at Target.
type Mount struct {
	Source, Target string
}

// Device shows the host's device node Source at Target, under /dev. An empty
// Target is the same as Source.
type Device struct {
	Source, Target string
}

// Limits bounds a sandbox. A zero field takes its default.
type Limits struct {
	Memory int64   // bytes, files in /tmp included; default 512 MiB
	Pids   int     // processes and threads; default 128
	CPUs   float64 // default 2
	Tmp    int64   // bytes in each of /tmp and /dev/shm; default half of Memory
	Stage  int64   // bytes of staged changes; default 1 GiB
	Home   int64   // bytes in Spec.Home; default 10 GiB
}

// Program is a file to execute, by its path in the sandbox, and its
// arguments, the first of which is its name.
type Program struct {
	Path string
	Argv []string
}

// Command is one run in a sandbox.
type Command struct {
	// Programs holds one program, or those of a pipeline.
	Programs []Program
	// Dir is the absolute path at which it starts; "" is the workspace.
	Dir string
	// Env holds NAME=value pairs that add to or replace the sandbox's.
	Env []string
	// Stdin is /dev/null if nil. Run does not wait for a blocked Read.
	Stdin io.Reader
	// Stdout and Stderr discard if nil. They are never called concurrently,
	// nor after Run or Wait returns.
	Stdout, Stderr io.Writer
	// Timeout kills the command and all that it started; 0 is none.
	Timeout time.Duration
	// MaxOutput is the number of bytes, over both streams, past which the
	// command is killed; 0 is no limit.
	MaxOutput int64
	// Terminal gives the command a pseudo-terminal of its own, relayed over
	// Stdin and Stdout.
	Terminal *Terminal
	// Checker must be set if the sandbox has Spec.CheckExecs, and only then.
	Checker Checker
	// Name is what Owner and StopClock know the command by.
	Name string
}

// Terminal describes a command's pseudo-terminal.
type Terminal struct {
	Rows, Cols uint16
	Resize     <-chan Size
	// Type is the command's TERM, unless Spec.Env has one. What is not a
	// plain name is taken as "xterm".
	Type string
}

// Size is a terminal's size in characters.
type Size struct {
	Rows, Cols uint16
}

// Result says how a command ended.
type Result struct {
	// ExitCode is that of the last program, or 128 plus the signal that
	// killed it.
	ExitCode int
	TimedOut bool
	// Limit names what stopped the command: "memory", "pids", "output",
	// "stage", "home", or "" for nothing.
	Limit string
	// Truncated reports that output was dropped.
	Truncated bool
	// Refused counts, by name, the system calls that seccomp refused.
	Refused map[string]int
}

// Listing is one page of a folder, in order of name. The counts cover the
// whole folder.
type Listing struct {
	Entries               []Entry
	Total, Files, Folders int
}

// Entry is one name in a folder. Kind is "file", "folder", "link" or "other".
type Entry struct {
	Name, Kind string
	Size       int64
}
