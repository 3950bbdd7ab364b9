package worker

import (
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/link"
)

const (
	selfExe      = "/proc/self/exe"
	roleVariable = "_AGENT_SUPERVISOR_WORKER" // internal/threads reads it too
	// lockedVariable is set once Landlock holds.
	lockedVariable = "_AGENT_SUPERVISOR_LOCKED"
	lineFD         = 3
)

// Main must come at the start of main. In a process that was started as a worker
// it never returns; elsewhere it does nothing.
func Main(roles ...Role) {
	name := os.Getenv(roleVariable)
	if name == "" {
		return
	}
	i := slices.IndexFunc(roles, func(r Role) bool { return r.Name == name })
	err := confine(name)
	switch {
	case err != nil:
	case name == lookupRole:
		err = printAddresses(os.Args[1])
	case i < 0:
		err = fmt.Errorf("there is no role %q", name)
	default:
		slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
		line := link.Open(os.NewFile(lineFD, "line"))
		monitor.Store(line)
		http.DefaultTransport.(*http.Transport).DialContext = dial
		roles[i].Run(line)
	}
	if err != nil {
		fmt.Fprintf(os.Stderr, "supervisor: the %s process: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Alone reports whether this process is a worker, which runs its role and nothing else.
func Alone() bool { return monitor.Load() != nil }

// confine runs twice. Landlock binds only the calling thread, and Go has several by
// now, so the first time it starts the program again from that thread. The second
// time seccomp, which does reach every thread, takes away exec and the rest.
func confine(role string) error {
	runtime.LockOSThread()
	if os.Getenv(lockedVariable) == "" {
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return err
		}
		if err := restrictPaths(role == lookupRole); err != nil {
			return fmt.Errorf("apply Landlock: %w", err)
		}
		return unix.Exec(selfExe, os.Args, append(os.Environ(), lockedVariable+"=1"))
	}
	defer runtime.UnlockOSThread()
	name := append([]byte("supervisor"), 0) // in place of "exe"
	_, _, _ = unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0)
	// Its keys must not reach a core file.
	if err := unix.Setrlimit(unix.RLIMIT_CORE, &unix.Rlimit{}); err != nil {
		return err
	}
	// The thread that made the exec may not be the one that had this set.
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return err
	}
	if err := restrictCalls(role == lookupRole); err != nil {
		return fmt.Errorf("apply seccomp: %w", err)
	}
	return nil
}
