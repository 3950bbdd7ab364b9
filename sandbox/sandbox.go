package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

var errProtocol = errors.New("init broke the protocol")

// Sandbox is one set of namespaces with its resident init. It is safe for
// concurrent use: commands and file operations take turns.
type Sandbox struct {
	manager *Manager
	name    string
	missing []string
	pins    []pin
	pid     int // init's, on the host

	// Whoever has put a token in turn may use the fields below it.
	turn                   chan struct{}
	poller                 *poller
	views                  views
	stageLocks             []*os.File
	quotas                 quotas
	oomKills, refusedForks counter
	listener               net.Listener
	initEnd, initLog       *os.File

	// mu keeps control open for those who use it out of turn.
	mu       sync.Mutex
	control  int
	stopping chan struct{} // closed by kill

	launched   sync.WaitGroup // done when the container is gone
	destroyErr error
	closeOnce  sync.Once
	closeErr   error
}

// newSandbox returns a sandbox whose turn is taken, for building it.
func newSandbox(m *Manager) (*Sandbox, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	s := &Sandbox{
		manager: m, turn: make(chan struct{}, 1), stopping: make(chan struct{}),
		control: pair[0], initEnd: os.NewFile(uintptr(pair[1]), "control"),
	}
	if s.initLog, err = memoryFile("init log"); err == nil {
		s.poller, err = newPoller(s.control)
	}
	if err != nil {
		_ = s.Close()
		return nil, err
	}
	s.turn <- struct{}{}
	return s, nil
}

// Missing names the layers that this host could not give the sandbox:
// "landlock", "cgroup" and "seccomp-listener". Without the last, calls are
// refused as ever but not counted, and a real folder cannot be renamed.
func (s *Sandbox) Missing() []string { return slices.Clone(s.missing) }

// Listener accepts the connections made to Spec.ListenPort inside the sandbox.
// It is nil without one, and is closed with the sandbox.
func (s *Sandbox) Listener() net.Listener { return s.listener }

// Alive reports whether the sandbox is fit for another command. It is not once
// it was closed, its init died, or the host replaced a folder that it shows or
// a program that it may execute. Close it then, and start another.
func (s *Sandbox) Alive() bool {
	return !s.polls(unix.POLLRDHUP) && !slices.ContainsFunc(s.pins, pin.moved)
}

// polls reports whether the control socket has the event or is dead.
func (s *Sandbox) polls(event int16) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.killed() {
		return true
	}
	ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(s.control), Events: event}}, 0)
	return ready > 0
}

func (s *Sandbox) killed() bool {
	select {
	case <-s.stopping:
		return true
	default:
		return false
	}
}

// kill has init killed, and fails whatever waits for it.
func (s *Sandbox) kill() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.killed() {
		close(s.stopping)
		_ = unix.Shutdown(s.control, unix.SHUT_RDWR)
	}
}

// Close kills everything in the sandbox and removes it. A running command
// fails with ErrClosed.
func (s *Sandbox) Close() error {
	s.closeOnce.Do(func() {
		s.kill()
		released := make(chan error, 1)
		go func() {
			s.turn <- struct{}{}
			s.release()
			released <- s.destroyErr
		}()
		// The turn comes at once, unless Run is stuck in its caller's writer.
		select {
		case s.closeErr = <-released:
		case <-time.After(grace):
			s.closeErr = errors.New("the sandbox was killed, but is not yet removed")
		}
		s.manager.forget(s)
	})
	return s.closeErr
}

// release frees everything, the stage last: no other sandbox may mount it
// while this one's overlay exists.
func (s *Sandbox) release() {
	s.launched.Wait()
	if s.listener != nil {
		_ = s.listener.Close()
	}
	for _, file := range []*os.File{s.initEnd, s.initLog, s.oomKills.file, s.refusedForks.file} {
		_ = file.Close() // some are nil or closed already
	}
	s.poller.close()
	wire.Close(s.control)
	s.views.close()
	for _, held := range s.stageLocks {
		unlock(held)
	}
}

// takeTurn waits until nothing else uses the sandbox, and brings its view of
// the host up to date.
func (s *Sandbox) takeTurn(ctx context.Context) error {
	select {
	case s.turn <- struct{}{}:
	case <-s.stopping:
		return s.lost(nil)
	case <-ctx.Done():
		return ctx.Err()
	}
	err := ctx.Err()
	if s.killed() {
		err = s.lost(nil)
	} else if err == nil {
		if err = s.views.refresh(); err != nil {
			s.kill()
		}
	}
	if err != nil {
		s.endTurn()
	}
	return err
}

func (s *Sandbox) endTurn() { <-s.turn }

func (s *Sandbox) send(request *wire.Request, fds ...int) error {
	err := wire.Send(s.control, request, fds...)
	if err != nil && !errors.Is(err, wire.ErrTooLarge) {
		return s.lost(err)
	}
	return err
}

func (s *Sandbox) receive() (*wire.Reply, []int, error) {
	var reply wire.Reply
	fds, err := wire.Receive(s.control, &reply)
	if err != nil {
		return nil, nil, s.lost(err)
	}
	return &reply, fds, nil
}

// lost gives the sandbox up after its init failed to take part.
func (s *Sandbox) lost(cause error) error {
	if s.killed() {
		return ErrClosed
	}
	s.kill()
	return fmt.Errorf("%w: lost its init (%w)", ErrClosed, cause)
}
