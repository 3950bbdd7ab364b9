package execs

import (
	"bytes"
	"encoding/binary"
	"sync"

	"golang.org/x/sys/unix"
)

const (
	// maxWords bounds an exec's words and their pointers, as ARG_MAX usually does.
	maxWords    = 2 << 20
	pointerSize = 8
	// pageSize divides every machine's, so such a page is mapped whole or not at all.
	pageSize = 4096
	// keptPages is enough for the words of a long line, which a shell scatters.
	keptPages = 16
)

// memory reads another process's, and keeps the latest pages.
type memory struct {
	pid    int
	reads  int
	starts [keptPages]uint64
	pages  [keptPages][pageSize]byte
}

var memories = sync.Pool{New: func() any { return new(memory) }}

func memoryOf(pid int) *memory {
	m := memories.Get().(*memory)
	m.pid, m.reads = pid, 0
	return m
}

func (m *memory) close() { memories.Put(m) }

// from returns the bytes from address to the end of its page, which last until the next call.
func (m *memory) from(address uint64) ([]byte, unix.Errno) {
	start := address &^ (pageSize - 1)
	for i := range min(m.reads, keptPages) {
		if m.starts[i] == start {
			return m.pages[i][address-start:], 0
		}
	}
	i := m.reads % keptPages
	local, remote := []unix.Iovec{{Base: &m.pages[i][0], Len: pageSize}}, []unix.RemoteIovec{{Base: uintptr(start), Len: pageSize}}
	if n, err := unix.ProcessVMReadv(m.pid, local, remote, 0); n != pageSize {
		m.reads = 0
		return nil, errnoOf(err)
	}
	m.starts[i] = start
	m.reads++
	return m.pages[i][address-start:], 0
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
	whole := make([]byte, 0, 256)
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

// has reports whether that is the string at an address.
func (m *memory) has(address uint64, text string) bool {
	found, errno := m.string(address, len(text)+1)
	return errno == 0 && found == text
}

// words reads a table of strings that ends in a null pointer.
func (m *memory) words(table uint64) (words []string, _ unix.Errno) {
	for room := maxWords; ; table += pointerSize {
		address, errno := m.pointer(table)
		if address == 0 {
			return words, errno
		}
		word, errno := m.string(address, room-pointerSize)
		if errno != 0 {
			return nil, errno
		}
		words, room = append(words, word), room-len(word)-1-pointerSize
	}
}
