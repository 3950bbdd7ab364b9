// Package nowait reads and writes sockets with calls that the scheduler is not told of.
//
// An ordinary call wakes the runtime's monitor thread in case it blocks, and that
// thread then polls every 20 µs. In a process that wakes for one small message at a
// time, this costs more than the message. These calls cannot block.
package nowait

import (
	"io"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Under a steady flow the monitor thread must be awake, for it makes busy goroutines
// take turns. So the scheduler is told of a write that is not small, and of the reads
// that follow maxStreak without a wait.
const (
	small     = 4 << 10
	maxStreak = 8
)

// A Reader reads a stream socket. Files that come along are dropped, which can take
// long, so the other end of a unix socket must be trusted.
type Reader struct {
	Socket syscall.RawConn
	streak int // guarded by the socket's lock for reading
}

func (r *Reader) Read(into []byte) (int, error) {
	if len(into) == 0 {
		return 0, nil
	}
	var n int
	var errno syscall.Errno
	err := r.Socket.Read(func(fd uintptr) bool {
		r.streak = min(r.streak, maxStreak) + 1
		if n, errno = call(r.streak > maxStreak, unix.SYS_RECVFROM, fd, into, unix.MSG_DONTWAIT); errno == unix.EAGAIN {
			r.streak = 0
		}
		return errno != unix.EAGAIN
	})
	switch {
	case err != nil:
		return 0, err
	case errno != 0:
		return 0, &net.OpError{Op: "read", Err: os.NewSyscallError("recvfrom", errno)}
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

// Offer writes what a socket takes at once of a small message, and returns how much
// that was. An ordinary write must send the rest, and meets any error again.
func Offer(socket syscall.RawConn, data []byte) (n int) {
	if len(data) == 0 || len(data) > small {
		return 0
	}
	_ = socket.Write(func(fd uintptr) bool {
		n, _ = call(false, unix.SYS_SENDTO, fd, data, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL)
		return true
	})
	return n
}

func call(told bool, number, fd uintptr, data []byte, flags uintptr) (int, syscall.Errno) {
	n, errno := uintptr(0), unix.EINTR
	for errno == unix.EINTR {
		if told {
			n, _, errno = unix.Syscall6(number, fd, uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), flags, 0, 0)
		} else {
			n, _, errno = unix.RawSyscall6(number, fd, uintptr(unsafe.Pointer(&data[0])), uintptr(len(data)), flags, 0, 0)
		}
	}
	return max(int(n), 0), errno
}

// TCP returns a connection that reads and writes in this way, if it is plain TCP.
func TCP(conn net.Conn) net.Conn {
	if tcp, ok := conn.(*net.TCPConn); ok {
		if raw, err := tcp.SyscallConn(); err == nil {
			return &tcpConn{tcp, Reader{Socket: raw}}
		}
	}
	return conn
}

// A tcpConn takes one Write at a time.
type tcpConn struct {
	*net.TCPConn
	reader Reader
}

func (c *tcpConn) Read(into []byte) (int, error) { return c.reader.Read(into) }

func (c *tcpConn) Write(data []byte) (int, error) {
	sent := Offer(c.reader.Socket, data)
	if sent == len(data) {
		return sent, nil
	}
	n, err := c.TCPConn.Write(data[sent:])
	return sent + n, err
}
