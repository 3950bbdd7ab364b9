package sandbox

import (
	"errors"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// polls reports whether fd has one of the events, or is dead.
func polls(fd int, events int16) bool {
	for {
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return ready > 0
		}
	}
}

// poller lets one goroutine wait for init's reply and a command's output at
// once. A goroutine for each would cost a short command several thread
// switches, and a blocking poll would hold a thread.
type poller struct {
	fd     int
	file   *os.File // fd, as Go's own poller knows it
	conn   syscall.RawConn
	events [4]unix.EpollEvent
}

func newPoller(fds ...int) (*poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create", err)
	}
	err = unix.SetNonblock(fd, true)
	p := &poller{fd: fd, file: os.NewFile(uintptr(fd), "epoll")}
	if err == nil {
		p.conn, err = p.file.SyscallConn()
	}
	for _, fd := range fds {
		err = errors.Join(err, p.add(fd))
	}
	return p, err
}

func (p *poller) add(fd int) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.fd, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN, Fd: int32(fd)}))
}

// remove must come before fd is closed: a process that another goroutine has
// just forked may keep the file, and so its events, alive.
func (p *poller) remove(fd int) { _ = unix.EpollCtl(p.fd, unix.EPOLL_CTL_DEL, fd, nil) }

// wait returns the descriptors that can be read.
func (p *poller) wait() (ready []unix.EpollEvent, err error) {
	waitErr := p.conn.Read(func(uintptr) bool {
		var n int
		for n, err = unix.EpollWait(p.fd, p.events[:], 0); errors.Is(err, unix.EINTR); {
			n, err = unix.EpollWait(p.fd, p.events[:], 0)
		}
		ready = p.events[:max(n, 0)]
		return n != 0
	})
	return ready, errors.Join(err, waitErr)
}

func (p *poller) close() {
	if p != nil {
		_ = p.file.Close()
	}
}
