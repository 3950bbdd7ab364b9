// Package execs looks into a sandbox from outside. It reads an exec that seccomp
// holds, works out what the kernel would run, and afterwards proves that it did.
//
// Nothing that is read before the exec can be relied on, since another thread may
// rewrite the words or swap the file. Only the proof makes a decision hold.
package execs

import (
	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// A Request holds the arguments of execveat, as which execve can be written.
type Request struct {
	Dir   int
	Path  string
	Argv  []string
	Flags int
}

// Size is about the memory that r takes.
func (r Request) Size() int {
	size := len(r.Path)
	for _, word := range r.Argv {
		size += len(word) + 2*pointerSize
	}
	return size
}

// ReadRequest reads an exec from its caller's memory. An error is the one to
// fail the call with.
func ReadRequest(call *wire.Call) (r Request, errno unix.Errno) {
	r.Dir = unix.AT_FDCWD
	path, argv := call.Args[0], call.Args[1]
	if call.Number == unix.SYS_EXECVEAT {
		r.Dir, path, argv, r.Flags = int(int32(call.Args[0])), call.Args[1], call.Args[2], int(int32(call.Args[4]))
	}
	m := memoryOf(int(call.Pid))
	defer m.close()
	switch r.Path, errno = m.string(path, unix.PathMax); {
	case errno == unix.E2BIG:
		errno = unix.ENAMETOOLONG
	case errno == 0 && argv != 0:
		r.Argv, errno = m.words(argv)
	}
	if len(r.Argv) == 0 {
		r.Argv = []string{""} // as the kernel has it
	}
	return r, errno
}
