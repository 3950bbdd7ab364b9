package wire

import "golang.org/x/sys/unix"

// A Tag says where a process comes from. It is kept as the soft RLIMIT_LOCKS,
// which Linux does not enforce: every fork and exec inherits it, it can be read
// with one call, and seccomp keeps commands from changing it.
type Tag struct {
	Command uint32 // the ID of the request that started its tree
	Exec    uint32 // the latest checked exec in its ancestry, or 0
}

// MaxID is the largest ID of a request.
const MaxID = 1<<30 - 1

// tagged keeps a tag large, for the sake of any program that reads the limit.
const tagged = 1 << 62

// Limit returns the RLIMIT_LOCKS that holds t.
func (t Tag) Limit() *unix.Rlimit {
	return &unix.Rlimit{Cur: tagged | uint64(t.Command)<<32 | uint64(t.Exec), Max: unix.RLIM_INFINITY}
}

// TagOf returns the tag of a process or thread, or zero if it is gone.
func TagOf(pid int) Tag {
	var limit unix.Rlimit
	if unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) != nil {
		return Tag{}
	}
	return TagIn(limit.Cur)
}

// TagIn returns the tag in a soft RLIMIT_LOCKS, or zero if it holds none.
func TagIn(limit uint64) Tag {
	if limit>>62 != 1 {
		return Tag{}
	}
	return Tag{Command: uint32(limit>>32) & MaxID, Exec: uint32(limit)}
}

// ExitCode is a process's own, or 128 plus the signal that killed it.
func ExitCode(status unix.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
