// Package wire is the protocol between the supervisor and a sandbox's init:
// JSON in length-prefixed frames on a unix stream socket, with descriptors
// attached. Once init is confined, the control socket only opens lanes: further
// sockets, each of which carries one request at a time.
// Names and arguments travel as bytes, since they need not be UTF-8.
package wire

import (
	"path"
	"slices"
	"strings"
	"syscall"
)

// ControlFD is init's end of the socket.
const ControlFD = 3

// Workspace is, or is a link to, the working directory of every command.
const Workspace = "/workspace"

// Home is where a kept home is shown.
const Home = "/home/kept"

// InitThreads is the number of threads that init keeps. They are granted on
// top of the sandbox's process limit.
const InitThreads = 6

// MaxRefused bounds the distinct system calls that one reply counts.
const MaxRefused = 64

// Op is what a request asks for.
type Op uint8

// Every request but OpLane, OpKill and OpSignal gets one reply, with its ID.
const (
	OpBuild    Op = iota + 1 // in: source trees; out: the scratch folder, then each overlay
	OpConfine                // out: the binary, then the socket and seccomp's listener if any
	OpRun                    // in: stdout, stderr, then stdin if any
	OpKill                   // ends the lane's command, if it has one
	OpTerminal               // out: a new pseudo-terminal's master and slave
	OpGlob
	OpList
	OpRead
	OpWrite
	OpLane   // in: the socket
	OpSignal // signals the lane's command, if it has one
	OpRename // prepares for a rename that the supervisor holds
)

// Request is a message from the supervisor.
type Request struct {
	Op            Op
	ID            uint32         `json:",omitempty"`
	Announce      bool           `json:",omitempty"` // a reply with Started comes first, if the command starts
	Signal        syscall.Signal `json:",omitempty"`
	Call          *Call          `json:",omitempty"`
	Layout        *Layout        `json:",omitempty"`
	Confinement   *Confinement   `json:",omitempty"`
	Programs      []Program      `json:",omitempty"`
	Terminal      string         `json:",omitempty"` // its type, if the command has one
	Env           [][]byte       `json:",omitempty"` // the command's own; Path is its folder
	Path, Data    []byte         `json:",omitempty"`
	File          *FileArgs      `json:",omitempty"`
	Offset, Limit int64          `json:",omitempty"`
}

// Layout describes the sandbox's file system.
type Layout struct {
	// Sources are in the order of mounting.
	Sources []Source
	Workdir string   // the workspace's target
	User    string   // if set, the account whose home is Workdir
	Home    string   // a host folder, shown writable
	Etc     []string // more of the host's /etc
	Files   map[string][]byte
	TmpSize int64
}

// Passages returns the folders in source i that lead to another's target, by
// their paths from it, parents first. A mount keeps them in the overlay's cache,
// so its top layer must have them from the start, or nothing in them is hidden.
func (l *Layout) Passages(i int) (dirs []string) {
	for _, other := range l.Sources {
		rest, nested := strings.CutPrefix(other.Target, l.Sources[i].Target+"/")
		for dir := path.Dir(rest); nested && dir != "."; dir = path.Dir(dir) {
			dirs = append(dirs, dir)
		}
	}
	slices.Sort(dirs)
	return slices.Compact(dirs)
}

// Writable lists the host folders that are written: each stage, then the home.
// If descriptors come with the request, they stand for each source's Path and
// then for these.
func (l *Layout) Writable() (dirs []string) {
	for _, source := range l.Sources {
		if source.Stage != "" {
			dirs = append(dirs, source.Stage)
		}
	}
	if l.Home != "" {
		dirs = append(dirs, l.Home)
	}
	return dirs
}

// Source is a host folder or file and its place in the sandbox.
type Source struct {
	Path, Target string
	Folder       bool
	Stage        string // the host folder that takes its changes, if it may change
}

// Confinement is what init applies to itself, and so to every command.
type Confinement struct {
	Env                       [][]byte
	Filters                   [][]byte // seccomp programs; the first may notify
	Landlock                  bool
	Read, Write, Use, Exec    []string // Use: existing files may be written
	MaxProcesses, MaxFileSize uint64   // resource limits; 0 leaves one as it is
	ListenPort                int
	MovesFolders              bool // init sees each rename first
	CheckExecs                bool // each exec is held, and init gives seccomp's listener up
}

// Program is one of a command's.
type Program struct {
	Path []byte
	Argv [][]byte
}

// Reply is a message from init. The supervisor does not trust it.
type Reply struct {
	ID                    uint32        `json:",omitempty"`
	Started               int           `json:",omitempty"` // the pid of the command's last program
	Error                 string        `json:",omitempty"`
	Errno                 syscall.Errno `json:",omitempty"`
	Program               int           `json:",omitempty"` // the one that could not start
	ExitCode              int           `json:",omitempty"`
	Killed                bool          `json:",omitempty"` // OpKill ended the command
	Refused               map[int32]int `json:",omitempty"`
	Data                  []byte        `json:",omitempty"`
	Size                  int64         `json:",omitempty"`
	Names                 [][]byte      `json:",omitempty"`
	Entries               []Entry       `json:",omitempty"`
	More                  bool          `json:",omitempty"` // the request must be made again for the rest
	Total, Files, Folders int           `json:",omitempty"`
	Deaf                  bool          `json:",omitempty"` // init could not have seccomp's listener
}

// Entry is one name in a folder, with its st_mode.
type Entry struct {
	Name []byte
	Mode uint32
	Size int64

	Time       int64  `json:",omitempty"` // in nanoseconds
	Target     []byte `json:",omitempty"` // of a link
	TargetMode uint32 `json:",omitempty"`
}

// Bytes converts words for sending.
func Bytes(words []string) [][]byte {
	out := make([][]byte, len(words))
	for i, w := range words {
		out[i] = []byte(w)
	}
	return out
}

// Strings is the inverse of Bytes.
func Strings(words [][]byte) []string {
	out := make([]string, len(words))
	for i, w := range words {
		out[i] = string(w)
	}
	return out
}
