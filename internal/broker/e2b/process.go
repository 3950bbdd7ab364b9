package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
)

const (
	// firstPID is the kernel's highest. The numbers that clients get are not its own, and
	// so "kill N" in the sandbox fails, where it could have hit another process.
	firstPID = 1 << 22
	// maxPiece is the most output in one event.
	maxPiece = 256 << 10
	// exitDenied is the exit code of every denial.
	exitDenied = 126
)

type process struct {
	*core.Process
	wanted calls.NewProcess
	// ownTimeout says that its timeout is the client's, and not the agent's.
	ownTimeout bool
	writing    chan struct{} // full while input waits to be taken
}

type emitter = func(calls.ProcessEvent) error

// start gives a command that is refused the look of one that failed.
func (t *Table) start(call context.Context, in calls.Proven[calls.NewProcess], emit emitter) (calls.Exit, error) {
	b, err := t.opened(in.Proof)
	if err != nil {
		return calls.Exit{}, err
	}
	if len(in.Body.Argv) == 0 || in.Body.Timeout < 0 {
		return calls.Exit{}, fault.Invalid.Of(errors.New("the command has no program, or a negative timeout"))
	}
	p := &process{wanted: in.Body, writing: make(chan struct{}, 1)}
	b.mu.Lock()
	b.lastPID++
	p.wanted.PID = b.lastPID
	b.mu.Unlock()
	result, err := t.launch(call, b, p)
	switch {
	case err != nil:
		return calls.Exit{}, err
	case p.Process != nil:
		return b.relay(call, p, 0, emit)
	}
	if err := emit(calls.ProcessEvent{PID: p.wanted.PID}); err != nil {
		return calls.Exit{}, err
	}
	return b.conclude(p, result, emit)
}

func (t *Table) launch(call context.Context, b *box, p *process) (result core.Result, _ error) {
	request := t.requestFor(p.wanted, b.wanted)
	u, err := t.use(call, b, core.Use{Tool: config.ToolShell, Command: cmp.Or(request.Line, escape.Shell(request.Argv))})
	if fault.KindOf(err) == fault.Withheld {
		return core.Result{Status: core.StatusDenied, ExitCode: exitDenied, Rule: "route", Reason: err.Error()}, nil
	} else if err != nil {
		return result, err
	}
	defer u.close()
	agent, err := t.pipeline.Config().AgentOf(u.caller)
	if err != nil {
		return result, err
	}
	request.Caller, request.Approver, request.Timeout = u.caller, u.approver, agent.ProcessTimeout.Duration
	if own := p.wanted.Timeout; own > 0 && (request.Timeout == 0 || own < request.Timeout) {
		request.Timeout, p.ownTimeout = own, true
	}
	if p.Process, result = t.pipeline.Start(u.ctx, request); p.Process == nil {
		return result, nil
	}
	if !p.wanted.Stdin && p.wanted.Terminal == nil {
		p.CloseInput()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.processes[p.wanted.PID] = p
	go func() {
		<-p.Done()
		b.forget(p)
	}()
	return result, nil
}

func (b *box) forget(p *process) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.processes, p.wanted.PID)
}

// relay passes on a process's output from an offset. The process goes on if the client leaves.
func (b *box) relay(call context.Context, p *process, from int64, emit emitter) (calls.Exit, error) {
	var result core.Result
	err := emit(calls.ProcessEvent{PID: p.wanted.PID})
	if err == nil {
		result, err = p.Follow(call, from, func(chunk core.Chunk) error {
			if chunk.Stream == core.Notice {
				return p.say(string(chunk.Data), emit)
			}
			return p.send(chunk.Stream == core.Stderr, chunk.Data, emit)
		})
	}
	if err != nil {
		p.Detach()
		return calls.Exit{}, err
	}
	b.forget(p)
	return b.conclude(p, result, emit)
}

func (p *process) send(stderr bool, data []byte, emit emitter) error {
	for piece := range slices.Chunk(data, maxPiece) {
		if err := emit(calls.ProcessEvent{Stderr: stderr, Terminal: p.wanted.Terminal != nil, Data: piece}); err != nil {
			return err
		}
	}
	return nil
}

// say adds words of the supervisor's to stderr.
func (p *process) say(text string, emit emitter) error {
	if text == "" {
		return nil
	}
	if text = "supervisor: " + escape.Text(strings.TrimSuffix(text, "\n")) + "\n"; p.wanted.Terminal != nil {
		text = strings.ReplaceAll(text, "\n", "\r\n")
	}
	return p.send(true, []byte(text), emit)
}

func (b *box) conclude(p *process, result core.Result, emit emitter) (calls.Exit, error) {
	reason := explain(result)
	switch {
	case result.Status != core.StatusExited && b.ctx.Err() != nil:
		return calls.Exit{}, b.unlessEnded(errGone)
	case result.Status == core.StatusTimeout && p.ownTimeout:
		return calls.Exit{}, calls.TimedOut.Of(errors.New(reason))
	}
	exit := calls.Exit{Code: result.ExitCode, Status: result.Status, Reason: cmp.Or(reason, result.Wall)}
	return exit, cmp.Or(p.say(result.Warning, emit), p.say(reason, emit))
}

// explain words a result's reason, with the rule of a refusal.
func explain(result core.Result) string {
	switch {
	case result.Status != core.StatusDenied && result.Status != core.StatusDeclined:
		return result.Reason
	case result.Rule == "":
		return fmt.Sprintf("%s: %s", result.Status, result.Reason)
	}
	return fmt.Sprintf("%s (rule %s): %s", result.Status, result.Rule, result.Reason)
}

// selected returns a running process, under the routes as they are now.
func (t *Table) selected(call context.Context, proof calls.Proof, s calls.Selector) (*box, *process, error) {
	b, list, err := t.processesOf(call, proof)
	if err != nil {
		return nil, nil, err
	}
	for _, p := range list {
		if p.wanted.PID == s.PID || s.PID == 0 && s.Tag != "" && p.wanted.Tag == s.Tag {
			return b, p, nil
		}
	}
	return nil, nil, fault.NotFound.Of(errors.New("the sandbox has no such process running"))
}

func (t *Table) processesOf(call context.Context, proof calls.Proof) (*box, []*process, error) {
	b, err := t.opened(proof)
	if err != nil {
		return nil, nil, err
	}
	u, err := t.use(call, b, core.Use{Tool: config.ToolShell})
	if err != nil {
		return nil, nil, err
	}
	defer u.close()
	return b, b.running(), nil
}

func (t *Table) listProcesses(call context.Context, proof calls.Proof) (list []calls.Process, _ error) {
	_, running, err := t.processesOf(call, proof)
	for _, p := range running {
		list = append(list, p.wanted.Process)
	}
	return list, err
}

// follow gives only what is printed from now on, as the SDKs expect.
func (t *Table) follow(call context.Context, in calls.Proven[calls.Selector], emit emitter) (calls.Exit, error) {
	b, p, err := t.selected(call, in.Proof, in.Body)
	if err != nil {
		return calls.Exit{}, err
	}
	var from int64
	if kept, _ := p.Output(); len(kept) > 0 { // one that Start started has its output
		from = kept[len(kept)-1].End()
	}
	return b.relay(call, p, from, emit)
}

func (t *Table) steer(call context.Context, in calls.Proven[calls.Steering]) (none calls.None, _ error) {
	b, p, err := t.selected(call, in.Proof, in.Body.Selector)
	switch s := in.Body; {
	case err != nil:
	case s.Signal == int(syscall.SIGTERM):
		err = p.Signal(b.caller, syscall.SIGTERM)
	case s.Signal == int(syscall.SIGKILL):
		err = p.Signal(b.caller, syscall.SIGKILL)
		select {
		case <-p.Done():
			b.forget(p)
		case <-call.Done():
		}
	case s.Signal != 0:
		err = fault.Invalid.Of(errors.New("the signals are SIGTERM and SIGKILL"))
	case s.Size != nil:
		p.Resize(*s.Size)
	case s.CloseInput && p.wanted.Terminal != nil:
		err = fault.Invalid.Of(fault.New("a terminal's input cannot be closed").Hint("send it Ctrl-D"))
	case s.CloseInput:
		p.CloseInput()
	case len(s.Input) > 0:
		err = p.write(call, s.Input)
	}
	return none, err
}

// write leaves at most one piece waiting behind a client that has given up.
func (p *process) write(ctx context.Context, data []byte) error {
	written := make(chan error, 1)
	select {
	case p.writing <- struct{}{}:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	go func() {
		_, err := p.Write(data)
		<-p.writing
		written <- err
	}()
	select {
	case err := <-written:
		if err != nil {
			return fault.Invalid.Of(fault.New("the process's input is closed").Hint("start it with stdin set to true"))
		}
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
