package sandbox

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/sandbox/internal/wire"
)

// The values of Result.Limit.
const (
	limitMemory = "memory"
	limitPids   = "pids"
	limitOutput = "output"
	limitStage  = "stage"
	limitHome   = "home"
)

const (
	maxPrograms = 64
	exitKilled  = 128 + int(unix.SIGKILL)
)

// Run runs a command and returns once every process that it started is gone.
// A command that fails is a Result, not an error. If ctx ends first, or a
// writer fails, the command is killed and that error is returned.
func (s *Sandbox) Run(ctx context.Context, cmd Command) (Result, error) {
	request, err := cmd.request()
	if err != nil {
		return Result{}, err
	}
	if err := s.takeTurn(ctx); err != nil {
		return Result{}, err
	}
	defer s.endTurn()
	streams, err := s.openStreams(ctx, &cmd)
	defer streams.close()
	if err != nil {
		return Result{}, err
	}
	if err := s.quotas.begin(); err != nil {
		return Result{}, err
	}
	w := s.watch(ctx, cmd.Timeout)
	reply, err := s.relay(w, request, streams)
	cause, err := w.end(err)
	oom, forks := s.oomKills.rose(), s.refusedForks.rose() // always, or the next command would be blamed
	switch {
	case cause == causeCancel && ctx.Err() != nil && (err != nil || reply.Killed):
		return Result{ExitCode: exitKilled, Truncated: streams.truncated}, ctx.Err()
	case err != nil && oom:
		// Files in /tmp can leave the kernel nothing but init to kill.
		return Result{ExitCode: exitKilled, Limit: limitMemory}, nil
	case err != nil:
		return Result{}, err
	case reply.Error != "":
		return Result{}, launchError(cmd.Programs, reply)
	}
	return s.result(reply, cause, streams.truncated, oom, forks), streams.writeErr
}

func (cmd *Command) request() (*wire.Request, error) {
	switch count := len(cmd.Programs); {
	case count == 0:
		return nil, errors.New("the command has no program")
	case count > maxPrograms:
		return nil, fault.Errorf("the pipeline has more than %d stages", maxPrograms).Hint("split it, with a file in /tmp between the parts")
	case count > 1 && cmd.Terminal != nil:
		return nil, fault.New("a pipeline cannot have a terminal").Hint("run one program")
	}
	request := &wire.Request{Op: wire.OpRun, Terminal: cmd.Terminal.name()}
	for _, program := range cmd.Programs {
		if len(program.Argv) == 0 {
			return nil, fmt.Errorf("%s has no arguments, not even its name", program.Path)
		}
		request.Programs = append(request.Programs, wire.Program{Path: []byte(program.Path), Argv: wire.Bytes(program.Argv)})
	}
	return request, nil
}

func (t *Terminal) name() string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.+_-"
	switch {
	case t == nil:
		return ""
	case t.Type == "" || len(t.Type) > 64 || strings.Trim(t.Type, plain) != "":
		return "xterm"
	}
	return t.Type
}

// relay sends the request and copies output until init replies.
func (s *Sandbox) relay(w *watch, request *wire.Request, streams *streams) (*wire.Reply, error) {
	if err := w.send(request, streams.inside...); err != nil {
		return nil, err
	}
	for {
		ready, err := s.poller.wait()
		if err != nil {
			return nil, s.lost(err)
		}
		for _, event := range ready {
			if int(event.Fd) != s.control {
				streams.copy(int(event.Fd), w)
				continue
			}
			reply, fds, err := s.receive()
			wire.Close(fds...)
			if err == nil {
				streams.drain(w)
			}
			return reply, err
		}
	}
}

func (s *Sandbox) result(reply *wire.Reply, cause string, truncated, oom, forks bool) Result {
	result := Result{
		ExitCode:  reply.ExitCode & 0xff,
		TimedOut:  reply.Killed && cause == causeTimeout,
		Truncated: truncated,
		Refused:   nameRefusals(reply.Refused),
	}
	full := cause
	if cause != limitStage && cause != limitHome {
		full = s.quotas.passed()
	}
	switch {
	case truncated && !result.TimedOut:
		// Whether the command ended just before the kill is mere timing.
		result.Limit, result.ExitCode = limitOutput, exitKilled
	case full != "":
		result.Limit, result.ExitCode = full, exitKilled
	case oom:
		result.Limit = limitMemory
	case forks && result.ExitCode != 0: // a program may well cope with a refused fork
		result.Limit = limitPids
	}
	return result
}

// A NotFoundError is ErrNotFound for one program of a command.
type NotFoundError struct {
	// Index is the program's place in Command.Programs.
	Index int
	Path  string
}

func (e *NotFoundError) Error() string {
	return e.Unwrap().Error()
}

func (e *NotFoundError) Unwrap() error {
	return fault.Errorf("%s: %w in the sandbox", e.Path, ErrNotFound).Hint("install it and any interpreter that it names under /usr, or mount its folder")
}

// launchError says why init could not start one of the programs.
func launchError(programs []Program, reply *wire.Reply) error {
	index := min(max(reply.Program, 0), len(programs)-1)
	path := programs[index].Path
	err := replyError(reply)
	switch {
	case errors.Is(err, unix.ENOENT), errors.Is(err, unix.ENOTDIR):
		return &NotFoundError{Index: index, Path: path}
	case errors.Is(err, unix.EACCES):
		return fault.Errorf("cannot execute %s: %w", path, err).Hint("check that everyone may execute it, and that the policy lists it")
	case errors.Is(err, unix.EAGAIN):
		return fault.Errorf("cannot start %s: %w", path, err).Hint("raise the agent's limit on pids")
	default:
		return fmt.Errorf("cannot execute %s: %w", path, err)
	}
}

// replyError returns init's error. Its text is quoted unless it is plain,
// since init is not trusted once a command has run.
func replyError(reply *wire.Reply) error {
	if reply.Errno != 0 {
		return reply.Errno
	}
	quoted := fmt.Sprintf("%.200q", reply.Error)
	return errors.New(quoted[1 : len(quoted)-1])
}
