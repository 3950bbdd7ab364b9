package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"time"

	"github.com/opencontainers/runc/libcontainer/system"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/sandbox/internal/wire"
)

const (
	// grace is how long init gets to answer once it was told to kill.
	grace = 10 * time.Second
	// patrolEvery spaces the checks on a request that is still under way.
	patrolEvery = 50 * time.Millisecond
	// patrolSeldom does for a long one that has no folder to measure.
	patrolSeldom = time.Second
)

// Why a command was killed, beside the limits that Result.Limit names.
const (
	causeTimeout = "timeout"
	causeCancel  = "cancel"
	causeSignal  = "signal"
)

// watch guards one request from timers, so that it holds while the caller's
// goroutine is blocked, on init or in a slow writer.
type watch struct {
	lane   *lane
	began  time.Time
	unhook func() bool

	mu       sync.Mutex
	timer    *time.Timer
	deadline time.Time // zero for none
	pauses   int
	paused   time.Time // since when, if there are pauses
	sent     bool      // the request is out, so a kill may follow it
	over     bool
	cause    string
	asked    time.Time
	broken   error // why the whole sandbox was killed
}

func (l *lane) watch(ctx context.Context, timeout time.Duration) *watch {
	w := &watch{lane: l, began: time.Now()}
	if timeout > 0 {
		w.deadline = w.began.Add(timeout)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer = time.AfterFunc(w.nextPatrol(), w.patrol)
	w.unhook = context.AfterFunc(ctx, func() { w.stop(causeCancel) })
	return w
}

func (w *watch) nextPatrol() time.Duration {
	every := patrolEvery
	if len(w.lane.s.quotas) == 0 && time.Since(w.began) > patrolSeldom {
		every = patrolSeldom
	}
	if w.deadline.IsZero() || w.cause != "" || w.pauses > 0 {
		return every
	}
	return min(every, time.Until(w.deadline))
}

// pause stops the timeout's clock until resume is called.
func (w *watch) pause() (resume func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pauses++; w.pauses == 1 {
		w.paused = time.Now()
	}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.pauses--; w.pauses == 0 && !w.deadline.IsZero() {
			w.deadline = w.deadline.Add(time.Since(w.paused))
			w.timer.Reset(w.nextPatrol())
		}
	}
}

// send sends the request, followed by any kill that was asked for meanwhile.
func (w *watch) send(request *wire.Request, fds ...int) error {
	if err := w.lane.ask(request, fds...); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.sent = true; w.cause != "" {
		w.sendKill()
	}
	return nil
}

// stop asks init to kill the command. The first cause is the one that counts.
func (w *watch) stop(cause string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopLocked(cause)
}

func (w *watch) stopLocked(cause string) {
	if w.over || w.cause != "" {
		return
	}
	if w.cause, w.asked = cause, time.Now(); w.sent {
		w.sendKill()
	}
}

func (w *watch) sendKill() { w.tell(&wire.Request{Op: wire.OpKill}) }

// tell sends what gets no reply. If the socket is full, init has stopped
// reading, and patrol sees to it.
func (w *watch) tell(request *wire.Request) bool {
	return polls(w.lane.socket, unix.POLLOUT) && w.lane.s.send(w.lane.socket, request) == nil
}

func (w *watch) signal(signal syscall.Signal) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case w.over:
		return os.ErrProcessDone
	case signal == unix.SIGKILL:
		w.stopLocked(causeSignal)
	case !w.tell(&wire.Request{Op: wire.OpSignal, Signal: signal}):
		return errors.New("the sandbox's init takes no more signals for now")
	}
	return nil
}

func (w *watch) patrol() {
	// Measuring may take a while, and needs nothing that the lock guards.
	full := w.lane.s.quotas.passed()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.over {
		return
	}
	if full != "" {
		w.stopLocked(full)
	}
	if !w.deadline.IsZero() && w.pauses == 0 && !time.Now().Before(w.deadline) {
		w.stopLocked(causeTimeout)
	}
	if stat, err := system.Stat(w.lane.s.pid); err == nil && stat.State == system.Stopped {
		w.broken = errors.New("its init was suspended")
	} else if w.cause != "" && time.Since(w.asked) > grace && !polls(w.lane.socket, unix.POLLIN) {
		w.broken = errors.New("its init does not answer")
	}
	if w.broken != nil {
		w.lane.s.kill()
		return
	}
	w.timer.Reset(w.nextPatrol())
}

// end stops watching, so that no kill can reach a later command. It returns
// why a kill was asked for, and err with what the watch knows of it.
func (w *watch) end(err error) (cause string, _ error) {
	w.unhook()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.over = true
	w.timer.Stop()
	if err != nil && w.broken != nil {
		err = fmt.Errorf("%w: %w", ErrClosed, w.broken)
	}
	if errors.Is(err, ErrClosed) {
		err = fault.Wrap(err).Hint("try again, which starts a new sandbox with an empty /tmp")
	}
	return w.cause, err
}
