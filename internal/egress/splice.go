package egress

import (
	"cmp"
	"errors"
	"io"
	"net"

	"golang.org/x/sys/unix"
)

const (
	pipeSize = 1 << 20
	// A flow is bulk once it has carried bulkAfter in pieces of at least bulkPiece.
	bulkAfter = 256 << 10
	bulkPiece = 8 << 10
)

// A pace lets bulk data gather. Woken for each TLS record, the proxy would spend
// more on waking than on the data. Two short pieces end it, so talk is not slowed.
type pace struct {
	run    int
	hushed bool
}

func (p *pace) bulk() bool { return p.run >= bulkAfter }

// wait comes before each read, with the size of the last.
func (p *pace) wait(last, most int) {
	if p.run = min(p.run+last, 2*bulkAfter); last < bulkPiece {
		p.run /= 2
	}
	if p.bulk() && last < most/2 {
		// time.Sleep would take a millisecond at least.
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 150_000}, nil)
	}
}

// take moves what a socket has to a pipe.
func (p *pace) take(socket, pipe int) (int64, error) {
	n, err := unix.Splice(socket, nil, pipe, nil, pipeSize, unix.SPLICE_F_NONBLOCK)
	switch {
	case err == nil:
		_ = p.hush(socket, p.bulk()) // the next read that finds nothing tries again
	case errors.Is(err, unix.EAGAIN) && p.hushed:
		// The wait that follows must end at the first byte.
		if err := p.hush(socket, false); err != nil {
			return 0, err
		}
		return p.take(socket, pipe)
	}
	return n, err
}

// hush keeps a socket from announcing each piece, which would wake the runtime's
// poller while the pace sleeps.
func (p *pace) hush(socket int, on bool) error {
	if on == p.hushed {
		return nil
	}
	mark := 1
	if on {
		mark = pipeSize
	}
	err := unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_RCVLOWAT, mark)
	if err == nil {
		p.hushed = on
	}
	return err
}

// splice is io.Copy. Between TCP connections the kernel does it, at a pace.
func splice(to, from net.Conn) (total int64, err error) {
	target, tcpTarget := to.(*net.TCPConn)
	source, tcpSource := from.(*net.TCPConn)
	var pipe [2]int
	if !tcpTarget || !tcpSource || unix.Pipe2(pipe[:], unix.O_CLOEXEC|unix.O_NONBLOCK) != nil {
		return io.Copy(to, from)
	}
	defer func() { _, _ = unix.Close(pipe[0]), unix.Close(pipe[1]) }()
	out, outErr := target.SyscallConn()
	in, inErr := source.SyscallConn()
	if err := cmp.Or(outErr, inErr); err != nil {
		return 0, err
	}
	var flow pace
	defer func() { _ = in.Control(func(fd uintptr) { _ = flow.hush(int(fd), false) }) }()
	for grown := false; ; {
		n, err := move(in.Read, func(fd int) (int64, error) { return flow.take(fd, pipe[1]) })
		var sent int
		for left := n; left > 0 && err == nil; left -= sent {
			sent, err = move(out.Write, func(fd int) (int64, error) { return unix.Splice(pipe[0], nil, fd, nil, left, unix.SPLICE_F_NONBLOCK) })
		}
		if total += int64(n); n == 0 || err != nil {
			return total, err
		}
		if flow.wait(n, pipeSize); flow.bulk() && !grown {
			// A user has only so much pipe memory. Without more, this is merely slower.
			_, _ = unix.FcntlInt(uintptr(pipe[0]), unix.F_SETPIPE_SZ, pipeSize)
			grown = true
		}
	}
}

// move makes a call once its socket is ready.
func move(whenReady func(func(fd uintptr) bool) error, call func(fd int) (int64, error)) (int, error) {
	var n int64
	var err error
	waitErr := whenReady(func(fd uintptr) bool {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			n, err = call(int(fd))
		}
		return !errors.Is(err, unix.EAGAIN)
	})
	return int(max(n, 0)), cmp.Or(waitErr, err)
}
