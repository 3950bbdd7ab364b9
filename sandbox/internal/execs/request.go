// Package execs looks into a sandbox from outside. It reads an exec that seccomp
// holds, works out what the kernel would run, and afterwards proves that it did.
//
// Nothing that is read before the exec can be relied on, since another thread may
// rewrite the words or swap the file. Only the proof makes a decision hold.
package execs

import (
	"bytes"
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

const (
	// maxWords bounds an exec's words and their pointers, as ARG_MAX usually does.
	maxWords    = 2 << 20
	pointerSize = 8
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
	text, table := memory{pid: int(call.Pid)}, memory{pid: int(call.Pid)}
	if r.Path, errno = text.string(path, unix.PathMax); errno == unix.E2BIG {
		errno = unix.ENAMETOOLONG
	}
	for room := maxWords; errno == 0 && argv != 0; argv += pointerSize {
		var address uint64
		if address, errno = table.pointer(argv); address == 0 {
			break
		}
		var word string
		word, errno = text.string(address, room-pointerSize)
		r.Argv, room = append(r.Argv, word), room-len(word)-1-pointerSize
	}
	if len(r.Argv) == 0 {
		r.Argv = []string{""} // as the kernel has it
	}
	return r, errno
}

// memory reads another process's, and keeps the latest page.
type memory struct {
	pid   int
	start uint64
	page  []byte
}

// from returns the bytes from address to the end of its page.
func (m *memory) from(address uint64) ([]byte, unix.Errno) {
	size := min(os.Getpagesize(), 4096)
	start := address &^ uint64(size-1)
	if m.page == nil || m.start != start {
		page := m.page
		if m.page = nil; page == nil {
			page = make([]byte, size)
		}
		local, remote := []unix.Iovec{{Base: &page[0], Len: uint64(size)}}, []unix.RemoteIovec{{Base: uintptr(start), Len: size}}
		if n, err := unix.ProcessVMReadv(m.pid, local, remote, 0); n != size {
			return nil, errnoOf(err)
		}
		m.start, m.page = start, page
	}
	return m.page[address-start:], 0
}

func (m *memory) pointer(address uint64) (uint64, unix.Errno) {
	whole := make([]byte, 0, pointerSize)
	for len(whole) < pointerSize {
		part, errno := m.from(address + uint64(len(whole)))
		if errno != 0 {
			return 0, errno
		}
		whole = append(whole, part[:min(len(part), pointerSize-len(whole))]...)
	}
	return binary.NativeEndian.Uint64(whole), 0
}

// string reads one that is shorter than limit.
func (m *memory) string(address uint64, limit int) (string, unix.Errno) {
	var whole []byte
	for {
		part, errno := m.from(address + uint64(len(whole)))
		if errno != 0 {
			return "", errno
		}
		part, _, ended := bytes.Cut(part, []byte{0})
		if whole = append(whole, part...); len(whole) >= limit {
			return "", unix.E2BIG
		}
		if ended {
			return string(whole), 0
		}
	}
}
