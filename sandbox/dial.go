package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/sandbox/internal/wire"
)

// dialTimeout is how long a server whose queue is full has to take a connection.
const dialTimeout = 10 * time.Second

// Dial connects to a TCP port of the sandbox's own 127.0.0.1 or, failing that,
// ::1. Both ends lie in the sandbox's network, which gains no way out by it. The
// file suits net.FileConn, and may be passed to another process.
func (s *Sandbox) Dial(ctx context.Context, port int) (*os.File, error) {
	if port < 1 || port > 65535 {
		return nil, fmt.Errorf("%d is no port: %w", port, unix.EINVAL)
	}
	// Whoever reached the proxy would have the agent's network, and run no command.
	if _, own := s.ownPorts.Load(port); own || s.listener != nil && s.listener.Addr().(*net.TCPAddr).Port == port {
		return nil, fault.Errorf("port %d is the supervisor's own proxy: %w", port, unix.EADDRINUSE).Hint("have the server listen on another")
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := s.connect(ctx, wire.TCP4, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}})
	if errors.Is(err, unix.ECONNREFUSED) {
		if conn, err := s.connect(ctx, wire.TCP6, &unix.SockaddrInet6{Port: port, Addr: [16]byte{15: 1}}); err == nil {
			return conn, nil
		}
		return nil, fault.Errorf("nothing listens on port %d of the sandbox: %w", port, err).Hint("start the server in the same session")
	}
	return conn, err
}

func (s *Sandbox) connect(ctx context.Context, kind uint32, address unix.Sockaddr) (*os.File, error) {
	fd, err := s.socket(ctx, kind)
	if err != nil {
		return nil, err
	}
	// On loopback the answer is there at once, unless the server's queue is full.
	for pause := 50 * time.Microsecond; ; pause = min(2*pause, 50*time.Millisecond) {
		if err = unix.Connect(fd, address); err == nil {
			return os.NewFile(uintptr(fd), "connection"), nil
		}
		if errors.Is(err, unix.EINPROGRESS) {
			continue
		}
		if !errors.Is(err, unix.EALREADY) || ctx.Err() != nil {
			wire.Close(fd)
			if errors.Is(err, unix.EALREADY) {
				err = unix.ETIMEDOUT
			}
			return nil, os.NewSyscallError("connect", err)
		}
		time.Sleep(pause)
	}
}
