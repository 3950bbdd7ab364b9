package sandbox

import (
	"context"
	"fmt"
	"syscall"
)

// State is how far a Sandbox or a Process is in its life.
type State string

// A Process is never Idle.
const (
	Idle    State = "idle"
	Running State = "running"
	Exited  State = "exited"
)

// Process is a command that was started, with all that it starts in turn. It is
// safe for concurrent use.
type Process struct {
	id    string
	pid   int
	watch *watch

	done   chan struct{} // closed once the fields below are set
	result Result
	err    error
}

// Start starts a command beside any others, and returns once its programs run.
// In all else it is like Run: the command is killed if ctx ends, and when its
// own programs have ended, whatever they left is killed.
func (s *Sandbox) Start(ctx context.Context, cmd Command) (*Process, error) {
	request, err := cmd.request()
	if err != nil {
		return nil, err
	}
	request.Announce = true
	j, err := s.newJob(ctx, &cmd)
	if err != nil {
		return nil, err
	}
	reply, err := j.announced(request)
	if err != nil || reply.Error != "" {
		if _, cause := j.finish(ctx, reply, err); cause != nil {
			err = cause
		}
		return nil, err
	}
	p := &Process{id: fmt.Sprintf("%s.%d", s.ID(), j.started), pid: reply.Started, watch: j.watch, done: make(chan struct{})}
	go func() {
		defer close(p.done)
		p.result, p.err = j.relay(ctx)
	}()
	return p, nil
}

// ID tells the process from all others, also those of other sandboxes.
func (p *Process) ID() string { return p.id }

// Pid is that of its last program, as other commands of the sandbox see it.
func (p *Process) Pid() int { return p.pid }

// State is Exited once Wait would return at once.
func (p *Process) State() State {
	select {
	case <-p.done:
		return Exited
	default:
		return Running
	}
}

// Signal signals the process group of each of its programs. SIGKILL ends all
// that they started too. After its end, the error is os.ErrProcessDone.
func (p *Process) Signal(signal syscall.Signal) error {
	const lastSignal = 64
	if signal < 1 || signal > lastSignal {
		return fmt.Errorf("there is no signal %d", signal)
	}
	return p.watch.signal(signal)
}

// Wait returns what Run would, once every process that it started is gone.
func (p *Process) Wait() (Result, error) {
	<-p.done
	return p.result, p.err
}
