package sandbox

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

var errProtocol = errors.New("init broke the protocol")

// Sandbox is one set of namespaces with its resident init. It is safe for
// concurrent use.
type Sandbox struct {
	manager *Manager
	name    string
	missing []string
	pins    []pin
	pid     int // init's, on the host

	// These are set while it is built, and last as long as it has users.
	control                int
	stageLocks             []*os.File
	quotas                 quotas
	oomKills, refusedForks counter
	cgroups                map[string]string // folders, by controller
	listener               net.Listener
	gate                   *gate // nil unless execs are checked
	initEnd, initLog       *os.File

	turn chan struct{} // holds a token during Run

	watchers atomic.Int32 // calls of Watch
	jobs     sync.Map     // with each *job that has its watch as a key
	ownPorts sync.Map     // with those that Listen took on 127.0.0.1 as keys

	refreshing sync.Mutex
	views      views

	mu          sync.Mutex
	stopping    chan struct{} // closed by kill
	lanes, idle []*lane       // all of them, and those that no request has
	requests    uint32        // so far
	running     int           // commands
	started     uint64        // commands so far

	users      sync.WaitGroup // the builder, and each request
	launched   sync.WaitGroup // done when the container is gone
	destroyErr error
	closeOnce  sync.Once
	closeErr   error
}

// newSandbox returns a sandbox with one user, its builder.
func newSandbox(m *Manager) (*Sandbox, error) {
	pair, err := socketPair()
	if err != nil {
		return nil, err
	}
	s := &Sandbox{
		manager: m, turn: make(chan struct{}, 1), stopping: make(chan struct{}),
		control: pair[0], initEnd: os.NewFile(uintptr(pair[1]), "control"),
	}
	if s.initLog, err = memoryFile("init log"); err != nil {
		_ = s.Close()
		return nil, err
	}
	s.users.Add(1)
	return s, nil
}

// ID tells the sandbox from all others, also those of other managers.
func (s *Sandbox) ID() string { return strings.TrimPrefix(s.name, namePrefix) }

// State is Running while it has a command, Exited once it was closed or its
// init died, and otherwise Idle.
func (s *Sandbox) State() State {
	if s.broken() {
		return Exited
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running > 0 {
		return Running
	}
	return Idle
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
	return !s.broken() && !slices.ContainsFunc(s.pins, pin.moved)
}

// broken reports whether init is gone, or has spoken outside a lane.
func (s *Sandbox) broken() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.killed() || polls(s.control, unix.POLLIN|unix.POLLRDHUP)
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
		for _, l := range s.lanes {
			_ = unix.Shutdown(l.socket, unix.SHUT_RDWR)
		}
	}
}

// Close kills everything in the sandbox and removes it. A running command
// fails with ErrClosed.
func (s *Sandbox) Close() error {
	s.closeOnce.Do(func() {
		s.kill()
		released := make(chan error, 1)
		go func() {
			s.users.Wait()
			s.release()
			released <- s.destroyErr
		}()
		// They leave at once, unless a command is stuck in its caller's writer.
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
	passOnRaces(s.initLog)
	for _, file := range []*os.File{s.initEnd, s.initLog, s.oomKills.file, s.refusedForks.file} {
		_ = file.Close() // some are nil or closed already
	}
	for _, l := range s.lanes {
		l.close()
	}
	s.gate.close()
	wire.Close(s.control)
	s.views.close()
	for _, held := range s.stageLocks {
		unlock(held)
	}
}

// lost gives the sandbox up after its init failed to take part.
func (s *Sandbox) lost(cause error) error {
	if s.killed() {
		return ErrClosed
	}
	s.kill()
	return fmt.Errorf("%w: lost its init (%w)", ErrClosed, cause)
}
