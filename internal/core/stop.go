package core

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/audit"
	"agent-supervisor/internal/who"
)

// stopPatience is how long a process has between SIGTERM and SIGKILL.
const stopPatience = 2 * time.Second

// A stoppedError is why a request was ended on purpose.
type stoppedError string

func (e stoppedError) Error() string { return string(e) }

func stoppedBy(by who.Caller) error { return stoppedError("stopped by " + by.From()) }

func (p *Process) stoppedFor() error {
	if why := p.why.Load(); why != nil {
		return *why
	}
	return nil
}

// Signal records a signal, and sends it to the process's programs. SIGKILL ends all
// that they started too. A command that Exec runs can only be ended.
func (p *Process) Signal(by who.Caller, signal syscall.Signal) error {
	ends := signal == syscall.SIGKILL || !p.lasts() && (signal == syscall.SIGTERM || signal == syscall.SIGINT || signal == syscall.SIGHUP)
	if !ends && !p.lasts() {
		return errNotLasting
	}
	// A log that fails must not keep anything from being stopped.
	err := p.recordSignal(by, cmp.Or(unix.SignalName(signal), strconv.Itoa(int(signal))))
	if ends {
		p.stop(stoppedBy(by))
		return err
	}
	if err == nil {
		err = p.handle.Signal(signal)
	}
	return err
}

// Stop records that, asks the process to end, and kills it if it does not. It returns
// once the end is recorded.
func (p *Process) Stop(by who.Caller) error {
	err := p.recordSignal(by, "stop")
	p.end(stoppedBy(by))
	return err
}

// Abandon kills a process whose client has gone, and waits for its end.
func (p *Process) Abandon(why error) Result {
	p.stop(why)
	<-p.done
	return p.result
}

func (p *Process) end(why error) {
	if p.why.Store(&why); p.lasts() && p.handle.Signal(syscall.SIGTERM) == nil {
		select {
		case <-p.done:
		case <-time.After(stopPatience):
		}
	}
	p.stop(why)
	// The sandbox kills it at once, but its record waits for a client that may not be reading.
	select {
	case <-p.done:
	case <-time.After(5 * stopPatience):
	}
}

func (p *Process) recordSignal(by who.Caller, what string) error {
	a := p.attempt
	return p.p.Record(a.caller, audit.Record{Event: audit.EventSignal, ID: a.record.ID, Command: a.record.Command, Status: what, Approver: by.From()})
}

// Stopped says what Kill ended.
type Stopped struct {
	Processes []string `json:"processes"`
	// Requests counts those in progress, such as tasks and commands that waited.
	Requests int `json:"requests"`
}

// Kill stops every process of the callers that match, and ends their requests in
// progress, but for the one that ctx belongs to.
func (p *Pipeline) Kill(ctx context.Context, by who.Caller, matches func(who.Caller) bool) (Stopped, error) {
	stopped, own := Stopped{Processes: []string{}}, passOf(ctx)
	var errs []error
	var ending sync.WaitGroup
	var processes []*Process
	list := func() {
		for _, process := range p.Processes() {
			if matches(process.attempt.caller) && !slices.Contains(processes, process) {
				processes = append(processes, process)
				errs, stopped.Processes = append(errs, process.recordSignal(by, "stop")), append(stopped.Processes, process.attempt.record.ID)
			}
		}
	}
	list()
	// Requests go first, or a task would start its next command.
	var ended []who.Caller
	p.mu.Lock()
	for pass := range p.passes {
		if pass != own && pass.admitted != nil && matches(*pass.admitted) {
			ended = append(ended, *pass.admitted)
			pass.cancel(stoppedBy(by))
		}
	}
	p.mu.Unlock()
	list() // one that started meanwhile may have outlasted its request
	for _, c := range ended {
		errs = append(errs, p.Record(c, audit.Record{Event: audit.EventSignal, Status: "stop", Reason: "a request in progress was ended", Approver: by.From()}))
	}
	for _, process := range processes {
		ending.Go(func() { process.end(stoppedBy(by)) })
	}
	ending.Wait()
	stopped.Requests = len(ended)
	return stopped, errors.Join(errs...)
}

// InSession returns a match for Kill.
func InSession(c who.Caller) func(who.Caller) bool {
	return func(other who.Caller) bool { return (c.Session != "" || c.Unnamed != 0) && keyOf(other) == keyOf(c) }
}

// EndDetached ends the processes that no client waits for, and the watches and forwards, as the service stops.
func (p *Pipeline) EndDetached() {
	p.stopServing(errServiceStopped)
	var ending sync.WaitGroup
	for _, process := range p.Processes() {
		if process.detached.Load() {
			ending.Go(func() { process.end(errServiceStopped) })
		}
	}
	ending.Wait()
}

const errServiceStopped = stoppedError("the service stopped")
