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
// writer fails, the command is killed and that error is returned. Calls of Run
// take turns; what Start started goes on beside them.
func (s *Sandbox) Run(ctx context.Context, cmd Command) (Result, error) {
	request, err := cmd.request()
	if err != nil {
		return Result{}, err
	}
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-s.stopping:
		return Result{}, ErrClosed
	case <-ctx.Done():
		return Result{}, ctx.Err()
	}
	j, err := s.newJob(ctx, &cmd)
	if err != nil {
		return Result{}, err
	}
	if err := j.watch.send(request, j.streams.inside...); err != nil {
		return j.finish(ctx, nil, err)
	}
	return j.relay(ctx)
}

// A job is a command with all that it holds until it is finished.
type job struct {
	lane     *lane
	name     string
	tag      uint32 // of its processes
	programs []Program
	streams  *streams
	watch    *watch
	checked  *checked // nil unless execs are checked

	// As they were at its start.
	alone                  bool
	started                uint64
	oomKills, refusedForks int64
}

func (s *Sandbox) newJob(ctx context.Context, cmd *Command) (*job, error) {
	if (s.gate == nil) != (cmd.Checker == nil) {
		return nil, errors.New("a command has a Checker if its sandbox has CheckExecs, and only then")
	}
	l, err := s.takeLane(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.running++
	s.started++
	j := &job{lane: l, name: cmd.Name, tag: l.id, programs: cmd.Programs, alone: s.running == 1, started: s.started}
	s.mu.Unlock()
	if j.streams, err = openStreams(ctx, l, cmd); err == nil {
		err = s.quotas.begin(j.alone)
	}
	if err == nil && s.gate != nil {
		j.checked, err = s.gate.admit(ctx, l.id, cmd)
	}
	if err != nil {
		j.close()
		return nil, err
	}
	j.oomKills, j.refusedForks = s.oomKills.mark(j.alone), s.refusedForks.mark(j.alone)
	if j.watch = l.watch(ctx, cmd.Timeout); j.checked != nil {
		j.checked.begin(j.watch)
	}
	s.jobs.Store(j, nil)
	return j, nil
}

func (j *job) close() {
	j.streams.close()
	s := j.lane.s
	s.jobs.Delete(j)
	s.mu.Lock()
	s.running--
	s.mu.Unlock()
	j.lane.giveBack()
}

// hadCompany reports whether another command has run beside this one.
func (j *job) hadCompany() bool {
	s := j.lane.s
	s.mu.Lock()
	defer s.mu.Unlock()
	return !j.alone || s.started != j.started
}

// announced sends the request, and waits to hear whether its programs run.
func (j *job) announced(request *wire.Request) (*wire.Reply, error) {
	if err := j.watch.send(request, j.streams.inside...); err != nil {
		return nil, err
	}
	reply, _, err := j.lane.receive(0, true)
	return reply, err
}

// relay copies output until init replies, and finishes the job.
func (j *job) relay(ctx context.Context) (Result, error) {
	reply, _, err := j.lane.await(0, func(fd int) { j.streams.copy(fd, j.watch) })
	if err == nil {
		j.streams.drain(j.watch)
	}
	return j.finish(ctx, reply, err)
}

func (j *job) finish(ctx context.Context, reply *wire.Reply, err error) (Result, error) {
	defer j.close()
	s := j.lane.s
	if j.checked != nil {
		if j.checked.finish(); err == nil {
			reply.Refused, err = j.checked.refused, j.checked.blind
		}
	}
	cause, err := j.watch.end(err)
	// Both are always read, or the next command would be blamed.
	oom, forks := s.oomKills.read() > j.oomKills, s.refusedForks.read() > j.refusedForks
	switch {
	case cause == causeCancel && ctx.Err() != nil && (err != nil || reply.Killed):
		return Result{ExitCode: exitKilled, Truncated: j.streams.truncated}, ctx.Err()
	case err != nil && oom:
		// Files in /tmp can leave the kernel nothing but init to kill.
		return Result{ExitCode: exitKilled, Limit: limitMemory}, nil
	case err != nil:
		return Result{}, err
	case reply.Error != "":
		return Result{}, launchError(j.programs, reply)
	}
	if j.hadCompany() { // the cgroup does not say whose process it was
		oom, forks = oom && reply.ExitCode != 0 && !reply.Killed, forks && !reply.Killed
	}
	return s.result(reply, cause, j.streams.truncated, oom, forks), j.streams.writeErr
}

func (cmd *Command) request() (*wire.Request, error) {
	switch count := len(cmd.Programs); {
	case count == 0:
		return nil, errors.New("the command has no program")
	case count > maxPrograms:
		return nil, fault.Errorf("the pipeline has more than %d programs", maxPrograms).Hint("split it, with a file in /tmp between the parts")
	case cmd.Dir != "" && !strings.HasPrefix(cmd.Dir, "/"):
		return nil, fmt.Errorf("the folder %.200q is not absolute", cmd.Dir)
	case count > 1 && cmd.Terminal != nil:
		return nil, fault.New("a pipeline cannot have a terminal").Hint("run one program")
	}
	request := &wire.Request{Op: wire.OpRun, Terminal: cmd.Terminal.name(), Path: []byte(cmd.Dir), Env: wire.Bytes(cmd.Env)}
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
