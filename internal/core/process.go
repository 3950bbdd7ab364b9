package core

import (
	"context"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/fault"
)

// A Process is a command in a sandbox, with all that it starts. One that Start
// started gives its session's turn back, so that others run beside it.
type Process struct {
	p    *Pipeline
	stop context.CancelCauseFunc
	done chan struct{} // closed once result is set

	// These are set before it is listed.
	attempt *attempt
	sandbox string
	began   time.Time

	// These are for one that Start started, and nil otherwise.
	output  *output
	input   *io.PipeWriter
	sizes   chan TerminalSize // nil without a terminal
	running chan struct{}     // closed once handle is set
	handle  runner.Process

	recent   recent // of one that Exec runs
	result   Result
	finished time.Time
	detached atomic.Bool
	why      atomic.Pointer[error] // somebody asked it to end
}

// Start takes a command through the pipeline as Exec does, and returns once it runs.
// The process is nil if it never did. It has no limit on output, and none on time but
// the request's. It outlasts ctx, and ends if a reload takes away anything that its
// route, its rule or its sandbox gave it.
//
// The request's streams are not used: see Write and Follow.
func (p *Pipeline) Start(ctx context.Context, req Request) (*Process, Result) {
	life, pass := p.outlast(ctx)
	life, stop := context.WithCancelCause(life)
	process := &Process{p: p, stop: stop, done: make(chan struct{}), running: make(chan struct{}), output: newOutput(life)}
	unread, input := io.Pipe()
	process.input, req.Stdin, req.Stdout, req.Stderr = input, unread, process.output.writer(Stdout), process.output.writer(Stderr)
	if req.Terminal != nil {
		process.sizes = make(chan TerminalSize, 16)
		req.Terminal = &Terminal{Rows: req.Terminal.Rows, Cols: req.Terminal.Cols, Type: req.Terminal.Type, Resize: process.sizes}
	}
	go func() {
		defer pass.Close()
		defer stop(nil)
		defer unread.Close()
		p.exec(life, req, process)
	}()
	select {
	case <-process.running:
	case <-process.done:
	case <-ctx.Done():
	}
	// Even if it runs by now: Kill sees only those that were listed before ctx ended.
	if ctx.Err() != nil {
		stop(context.Cause(ctx))
		<-process.done
	}
	select {
	case <-process.running:
		return process, Result{ID: process.attempt.record.ID}
	default:
		return nil, process.result
	}
}

func (p *Process) lasts() bool { return p.output != nil }

// run is called in the session's turn, once the command's record is on disk.
func (p *Process) run(ctx context.Context, a *attempt, command runner.Command) (runner.Result, error) {
	p.attempt, p.sandbox, p.began = a, a.box.info.ID, time.Now()
	if !p.lasts() {
		defer a.box.track(p)()
		return a.box.Run(ctx, command)
	}
	defer p.p.lasting.Add(-1)
	if most := p.p.Config().Service.MaxSessions; p.p.lasting.Add(1) > int64(most) {
		return runner.Result{}, &LimitError{"service.max_sessions", fmt.Sprintf("%d long-lived processes already run", most)}
	}
	var err error
	a.box.starting.Store(p)
	if p.handle, err = a.box.Start(ctx, command); err == nil {
		defer a.box.track(p)()
	}
	if a.box.starting.Store(nil); err != nil {
		return runner.Result{}, err
	}
	a.endTurn()
	close(p.running)
	return p.handle.Wait()
}

func (p *Process) ended(result Result) {
	p.result, p.finished = result, time.Now()
	if close(p.done); p.lasts() {
		p.output.close()
	}
}

// Done is closed once the process has ended, and that is recorded.
func (p *Process) Done() <-chan struct{} { return p.done }

// Info describes the process as it is now.
func (p *Process) Info() ProcessInfo {
	a := p.attempt
	info := ProcessInfo{
		ID: a.record.ID, State: StateRunning, Owner: a.caller.Owner(), Started: p.began, Sandbox: p.sandbox, Session: a.caller.Session,
		Command: p.p.options.Redact(a.record.Command), Detached: p.detached.Load(), Terminal: p.sizes != nil,
	}
	select {
	case <-p.done:
		info.State, info.ExitCode, info.Ended = StateExited, new(p.result.ExitCode), p.finished
	default:
	}
	return info
}

// Detach marks the process as one that no client waits for. It reports whether that is news.
func (p *Process) Detach() bool {
	p.output.stopWaiting()
	return !p.detached.Swap(true)
}

var errNotLasting = fault.Conflict.Of(fault.New("its input and output belong to the request that started it").
	Hint("start a program with supervisor run to attach to it, or to send it a signal"))

// Write gives the process input, and waits until it has been taken.
func (p *Process) Write(data []byte) (int, error) {
	if !p.lasts() {
		return 0, errNotLasting
	}
	return p.input.Write(data)
}

// CloseInput is the end of its input.
func (p *Process) CloseInput() {
	if p.lasts() {
		_ = p.input.Close() // never fails
	}
}

// Resize does nothing to a process with no terminal.
func (p *Process) Resize(size TerminalSize) {
	select {
	case p.sizes <- size:
	default:
	}
}

// Notify adds a line for whoever follows the process.
func (p *Process) Notify(text string) { p.output.add(Notice, []byte(text), false) }

// Follow passes on the output from an offset, as far as it is kept, and all that comes
// later, and then returns the result. The process waits for it, so nothing is missed.
func (p *Process) Follow(ctx context.Context, from int64, take func(Chunk) error) (Result, error) {
	return p.follow(ctx, from, true, take)
}

// Watch is Follow for a reader that must not hold the process up, and so may miss some.
func (p *Process) Watch(ctx context.Context, from int64, take func(Chunk) error) (Result, error) {
	return p.follow(ctx, from, false, take)
}

func (p *Process) follow(ctx context.Context, from int64, waitedFor bool, take func(Chunk) error) (Result, error) {
	if !p.lasts() {
		return Result{}, errNotLasting
	}
	if err := p.output.follow(ctx, from, waitedFor, take); err != nil {
		return Result{}, err
	}
	return p.result, nil
}

// Output returns what is kept of the output now.
func (p *Process) Output() ([]Chunk, error) {
	if !p.lasts() {
		return nil, errNotLasting
	}
	return p.output.snapshot(), nil
}
