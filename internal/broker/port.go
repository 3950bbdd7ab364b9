package broker

import (
	"log/slog"
	"net"
	"os"
	"strings"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
)

// A port is a listening socket that the monitor binds and never accepts on. It
// outlives a gateway, so what connects during a restart waits and is then served.
type port struct {
	id                  uint64
	configured, address string
	file                *os.File
}

var portIDs atomic.Uint64

func listen(configured, address string) (*port, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	defer listener.Close()
	file, err := listener.(*net.TCPListener).File()
	return &port{portIDs.Add(1), configured, listener.Addr().String(), file}, err
}

// close frees the address at once, whoever has a copy of the socket. Connections stay.
func (p *port) close() {
	if p == nil {
		return
	}
	if raw, err := p.file.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.Shutdown(int(fd), unix.SHUT_RD) })
	}
	_ = p.file.Close()
}

// attach adds the socket to a message.
func (p *port) attach(to *link.Files) calls.Port {
	to.Files = append(to.Files, p.file)
	return calls.Port{ID: p.id, Index: len(to.Files) - 1}
}

// A move is a channel's port before and after a change of configuration.
type move struct {
	from, to *port
	// gaveWay says that from was closed early, as from 127.0.0.1 to 0.0.0.0: the two
	// cannot be bound at once.
	gaveWay bool
}

// claim binds an address, or none for "". With the address unchanged, it keeps the port.
func (m *move) claim(address string) (err error) {
	if address == "" {
		return nil
	}
	if m.from != nil && m.from.configured == address {
		m.to = m.from
		return nil
	}
	if _, number, _ := net.SplitHostPort(address); m.from != nil && strings.HasSuffix(m.from.address, ":"+number) {
		m.from.close()
		m.gaveWay = true
	}
	if m.to, err = listen(address, address); err != nil {
		m.to = nil
		return fault.Errorf("cannot listen: %w", err).Hint("stop what uses that port, or set listen to another address of this machine")
	}
	return nil
}

func (m *move) commit() {
	if m.from != m.to {
		m.from.close()
	}
}

// undo returns the port to go on with.
func (m *move) undo() *port {
	if m.to != m.from {
		m.to.close()
	}
	if !m.gaveWay {
		return m.from
	}
	again, err := listen(m.from.configured, m.from.address)
	if err != nil {
		slog.Error("cannot listen again", "error", err)
		return nil
	}
	return again
}
