package sandbox

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/sandbox/internal/wire"
)

const (
	// maxLanes bounds the commands and file operations that a sandbox has at once.
	maxLanes     = 200
	maxIdleLanes = 2
)

// A lane is a socket to init that carries one request at a time. So each
// request's own goroutine reads its reply, and none can hold up another.
type lane struct {
	s      *Sandbox
	socket int
	poller *poller
	id     uint32 // of the request under way
}

func socketPair() ([2]int, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	return pair, os.NewSyscallError("socketpair", err)
}

// takeLane returns a lane to give back, and brings the sandbox's view of the
// host up to date.
func (s *Sandbox) takeLane(ctx context.Context) (*lane, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	l, err := s.anyLane()
	if err != nil {
		return nil, err
	}
	s.refreshing.Lock()
	defer s.refreshing.Unlock()
	s.mu.Lock()
	alone := len(s.lanes)-len(s.idle) == 1
	s.mu.Unlock()
	if err := s.views.refresh(alone); err != nil {
		s.kill()
		l.giveBack()
		return nil, err
	}
	return l, nil
}

func (s *Sandbox) anyLane() (*lane, error) {
	l, far, err := s.reserveLane()
	if err != nil || far < 0 {
		return l, err
	}
	defer wire.Close(far)
	// So short a message is written whole, whoever else is writing.
	if err := s.send(s.control, &wire.Request{Op: wire.OpLane}, far); err != nil {
		l.giveBack()
		return nil, err
	}
	return l, nil
}

// reserveLane returns an idle lane and -1, or a new one and its end for init.
func (s *Sandbox) reserveLane() (l *lane, far int, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch last := len(s.idle) - 1; {
	case s.killed():
		return nil, -1, ErrClosed
	case last >= 0:
		l, far, s.idle = s.idle[last], -1, s.idle[:last]
	case len(s.lanes) >= maxLanes:
		return nil, -1, fault.Errorf("the sandbox has %d commands and file operations under way", maxLanes).Hint("wait for one to end, or kill one")
	default:
		pair, err := socketPair()
		if err != nil {
			return nil, -1, err
		}
		l, far = &lane{s: s, socket: pair[0]}, pair[1]
		if l.poller, err = newPoller(l.socket, s.control); err != nil {
			l.close()
			wire.Close(far)
			return nil, -1, err
		}
		s.lanes = append(s.lanes, l)
	}
	s.requests = s.requests%wire.MaxID + 1
	l.id = s.requests
	s.users.Add(1)
	return l, far, nil
}

func (l *lane) giveBack() {
	s := l.s
	defer s.users.Done()
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.idle) < maxIdleLanes {
		s.idle = append(s.idle, l)
		return
	}
	s.lanes = slices.DeleteFunc(s.lanes, func(other *lane) bool { return other == l })
	l.close()
}

func (l *lane) close() {
	l.poller.close()
	wire.Close(l.socket)
}

func (l *lane) ask(request *wire.Request, fds ...int) error {
	request.ID = l.id
	return l.s.send(l.socket, request, fds...)
}

// await returns the reply that ends the request. Meanwhile it calls readable
// for the other descriptors in the poller.
func (l *lane) await(fds int, readable func(fd int)) (*wire.Reply, []int, error) {
	for {
		ready, err := l.poller.wait()
		if err != nil {
			return nil, nil, l.s.lost(err)
		}
		for _, event := range ready {
			switch fd := int(event.Fd); {
			case fd == l.socket:
				return l.receive(fds, false)
			case fd == l.s.control && polls(fd, unix.POLLRDHUP):
				return nil, nil, l.s.lost(io.EOF)
			case fd == l.s.control:
				return nil, nil, l.s.lost(errProtocol)
			case readable != nil:
				readable(fd)
			}
		}
	}
}

// receive reads a reply, which must be to this request and of the kind that is
// due: a failure, or a success with so many descriptors.
func (l *lane) receive(wanted int, start bool) (*wire.Reply, []int, error) {
	reply, fds, err := l.s.receive(l.socket)
	if err != nil {
		return nil, nil, err
	}
	if reply.Error != "" {
		wanted, start = 0, false
	}
	if reply.ID != l.id || len(fds) != wanted || reply.Started < 0 || (reply.Started > 0) != start {
		wire.Close(fds...)
		return nil, nil, l.s.lost(errProtocol)
	}
	return reply, fds, nil
}

// call makes a request that starts no program. The caller owns the returned
// descriptors.
func (l *lane) call(ctx context.Context, timeout time.Duration, request *wire.Request, wanted int, given ...int) (reply *wire.Reply, fds []int, err error) {
	w := l.watch(ctx, timeout)
	if err = w.send(request, given...); err == nil {
		reply, fds, err = l.await(wanted, nil)
	}
	if _, err = w.end(err); err == nil && reply.Error != "" {
		err = replyError(reply)
	}
	return reply, fds, err
}

func (s *Sandbox) send(socket int, request *wire.Request, fds ...int) error {
	err := wire.Send(socket, request, fds...)
	if err != nil && !errors.Is(err, wire.ErrTooLarge) {
		return s.lost(err)
	}
	return err
}

func (s *Sandbox) receive(socket int) (*wire.Reply, []int, error) {
	var reply wire.Reply
	fds, err := wire.Receive(socket, &reply)
	if err != nil {
		return nil, nil, s.lost(err)
	}
	return &reply, fds, nil
}
