// Package worker runs the processes that face a network: this same binary, which
// confines itself, and can do nothing on the machine but call the monitor.
package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/landlock"
	"agent-supervisor/internal/link"
)

// A Role is a kind of worker, and what its process runs. Run returns once the
// line is closed, and must serve Ping among its handlers.
type Role struct {
	Name string
	Run  func(*link.Line)
}

// Options is the monitor's side of a worker.
type Options struct {
	Role Role
	// InProcess runs the role unconfined in this process, for a verb with no service.
	InProcess bool
	// Handlers is all that the worker may ask of the monitor.
	Handlers []link.Handler
	// Configure, if set, gives the settings in force to a process: to each new one,
	// and at Reconfigure. Calls never overlap.
	Configure func(context.Context, *link.Line) error
	// Linger is how long a worker that nobody holds is kept.
	Linger time.Duration
	// Record writes to the audit log.
	Record func(audit.Record) error
	// RequireLandlock reports whether a kernel without it is a refusal.
	RequireLandlock func() bool
}

// A Worker runs while it is held, and is restarted if it dies or hangs.
type Worker struct {
	options     Options
	configuring sync.Mutex
	supervising sync.WaitGroup
	degraded    sync.Once

	mu      sync.Mutex
	holders int
	linger  *time.Timer
	stop    context.CancelFunc // nil unless it should run
	current *start
	closed  bool
}

// A start is one try at running the process. Its fields are set once done is closed.
type start struct {
	done    chan struct{}
	process *process
	err     error
}

func newStart() *start { return &start{done: make(chan struct{})} }

// New returns a worker that is not running.
func New(options Options) *Worker { return &Worker{options: options} }

// Hold keeps the worker running until release is called.
func (w *Worker) Hold() (release func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.holders++
	if w.linger != nil {
		w.linger.Stop()
	}
	if w.stop == nil && !w.closed {
		ctx, stop := context.WithCancel(context.Background())
		first := newStart()
		w.stop, w.current = stop, first
		w.supervising.Go(func() { w.supervise(ctx, first) })
	}
	return sync.OnceFunc(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		if w.holders--; w.holders == 0 && !w.closed {
			w.linger = time.AfterFunc(w.options.Linger, func() { w.end(false) })
		}
	})
}

func (w *Worker) end(forGood bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.closed = w.closed || forGood
	if w.stop != nil && (w.holders == 0 || forGood) {
		w.stop()
		w.stop, w.current = nil, nil
	}
}

// Close ends the process, and waits for the calls that it made.
func (w *Worker) Close() {
	w.end(true)
	w.supervising.Wait()
}

// ErrOff means that nobody holds the worker, or that it was closed.
var ErrOff = errors.New("it is not running")

// Line returns the way to the process. It waits for one that is starting.
func (w *Worker) Line(ctx context.Context) (*link.Line, error) {
	p, err := w.process(ctx)
	if err != nil {
		return nil, err
	}
	return p.line, nil
}

func (w *Worker) process(ctx context.Context) (*process, error) {
	w.mu.Lock()
	current := w.current
	w.mu.Unlock()
	if current == nil {
		return nil, fmt.Errorf("the %s process: %w", w.options.Role.Name, ErrOff)
	}
	select {
	case <-current.done:
		return current.process, current.err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

// Reconfigure returns once no process has settings from before: one that does not
// take the new ones is killed.
func (w *Worker) Reconfigure() {
	if p, err := w.process(context.Background()); err == nil {
		if err := w.configure(context.Background(), p); err != nil {
			p.kill(fmt.Errorf("it did not take its settings: %w", err))
			<-p.gone
		}
	}
}

func (w *Worker) configure(ctx context.Context, p *process) error {
	const patience = time.Minute // a hang is noticed much sooner
	w.configuring.Lock()
	defer w.configuring.Unlock()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	if w.options.Configure == nil {
		_, err := ping.Call(ctx, p.line, link.None{})
		return err
	}
	return w.options.Configure(ctx, p.line)
}

// supervise runs one process after another until ctx ends. The pause between them
// keeps one that always crashes from filling the log.
func (w *Worker) supervise(ctx context.Context, try *start) {
	for pause := time.Duration(0); ; {
		began := time.Now()
		why := w.run(ctx, try)
		if ctx.Err() != nil {
			return
		}
		slog.Error("a process of the service stopped, and is started again", "process", w.options.Role.Name, "why", why)
		w.record(audit.Record{Event: audit.EventService, Status: "restarted", Reason: fmt.Sprintf("the %s process is restarted: %v", w.options.Role.Name, why)})
		next := newStart()
		switch {
		case try.err != nil: // Callers get its error meanwhile.
			pause = min(2*pause+100*time.Millisecond, 30*time.Second)
		case time.Since(began) < 5*time.Second:
			pause = min(pause+50*time.Millisecond, 500*time.Millisecond)
			w.replace(ctx, next)
		default:
			pause = 0
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
		try = next
		w.replace(ctx, try)
	}
}

func (w *Worker) replace(ctx context.Context, next *start) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ctx.Err() == nil {
		w.current = next
	}
}

// run settles try, and returns why its process ended.
func (w *Worker) run(ctx context.Context, try *start) error {
	p, err := w.launch(ctx)
	if err == nil {
		if err = w.configure(ctx, p); err != nil {
			p.kill(err)
			err = p.wait()
		}
	}
	if err != nil {
		try.err = fault.Errorf("cannot start the %s process: %w", w.options.Role.Name, err).Hint("the service's log says more; try again shortly")
		close(try.done)
		return err
	}
	try.process = p
	close(try.done)
	return p.wait()
}

func (w *Worker) launch(ctx context.Context) (*process, error) {
	if ctx.Err() != nil {
		return nil, ErrOff
	}
	if !w.options.InProcess && landlock.ABI() == 0 {
		if w.options.RequireLandlock() {
			return nil, errors.New("this kernel has no Landlock, which the configuration requires")
		}
		w.degraded.Do(func() {
			reason := "the " + w.options.Role.Name + " process has no Landlock, and can open every file that the service can"
			slog.Warn(reason)
			w.record(audit.Record{Event: audit.EventDegraded, Reason: reason})
		})
	}
	return startProcess(ctx, w.options, &w.supervising)
}

func (w *Worker) record(r audit.Record) {
	r.Detail = map[string]string{"process": w.options.Role.Name}
	if err := w.options.Record(r); err != nil {
		slog.Error("cannot write the audit log", "error", err)
	}
}
