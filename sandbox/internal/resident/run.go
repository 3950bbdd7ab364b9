package resident

import (
	"errors"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// A command is the programs of one request, and all that they start.
type command struct {
	lane   *lane
	pids   []int // of its programs that are not yet reaped
	last   int   // the one whose exit code counts
	ending bool  // what is left of it is being killed
	reply  wire.Reply
}

var errOneAtATime = errors.New("this host runs one command at a time in a sandbox: that takes CONFIG_PROC_CHILDREN, and no hard limit on file locks")

// start starts a command, whose reply goes out once nothing of it is left. An
// error is fatal to init; a program that cannot start is reported in the reply.
func (s *server) start(l *lane, request *wire.Request, fds []int) error {
	if len(fds) < 2 || len(request.Programs) == 0 {
		return errors.New("malformed command")
	}
	stdio := [3]int{s.null, fds[0], fds[1]}
	if len(fds) > 2 {
		stdio[0] = fds[2]
	}
	if err := s.trees.tag(request.ID); len(s.commands) > 0 && (err != nil || s.trees.children < 0) {
		return answer(l.socket, request, nil, errOneAtATime)
	}
	if err := s.oom.raise(); err != nil {
		return err
	}
	pids, reply := s.startAll(request, stdio)
	if err := s.oom.restore(); err != nil {
		return err
	}
	reply.ID = request.ID
	c := &command{lane: l, pids: pids, ending: reply.Error != "", reply: *reply}
	l.command, s.commands = c, append(s.commands, c)
	if c.ending {
		return nil
	}
	if c.last = pids[len(pids)-1]; request.Announce {
		return answer(l.socket, request, &wire.Reply{Started: c.last}, nil)
	}
	return nil
}

// startAll starts each program with its output piped into the next.
func (s *server) startAll(request *wire.Request, stdio [3]int) (pids []int, reply *wire.Reply) {
	failed := func(part int, err error) ([]int, *wire.Reply) {
		reply := failure(err)
		reply.Program = part
		return nil, reply
	}
	// No part should have its effect if a later one is missing.
	for i, program := range request.Programs[1:] {
		if err := unix.Access(string(program.Path), unix.X_OK); err != nil {
			return failed(i+1, err)
		}
	}
	if dir := string(request.Path); dir != "" {
		// The exec would fail with the errno of a missing program.
		if err := unix.Access(dir+"/.", unix.X_OK); err != nil {
			return failed(0, errors.New("cannot enter its working folder: "+err.Error()))
		}
	}
	env, terminal := withVariables(s.env, wire.Strings(request.Env)), request.Terminal != ""
	if terminal && !slices.ContainsFunc(env, func(pair string) bool { return strings.HasPrefix(pair, "TERM=") }) {
		env = append(slices.Clip(env), "TERM="+request.Terminal)
	}
	var pipes []int
	defer func() { wire.Close(pipes...) }()
	input := stdio[0]
	for i, program := range request.Programs {
		next := [2]int{-1, stdio[1]}
		if i < len(request.Programs)-1 {
			if err := unix.Pipe2(next[:], unix.O_CLOEXEC); err != nil {
				return failed(i, err)
			}
			pipes = append(pipes, next[:]...)
		}
		pid, err := syscall.ForkExec(string(program.Path), wire.Strings(program.Argv), &syscall.ProcAttr{
			Dir:   string(request.Path),
			Env:   env,
			Files: []uintptr{uintptr(input), uintptr(next[1]), uintptr(stdio[2])},
			Sys:   &syscall.SysProcAttr{Setpgid: !terminal, Setsid: terminal, Setctty: terminal},
		})
		if err != nil {
			return failed(i, err)
		}
		pids, input = append(pids, pid), next[0]
	}
	return pids, &wire.Reply{}
}

func withVariables(env, more []string) []string {
	for _, pair := range more {
		name, _, _ := strings.Cut(pair, "=")
		env = append(slices.DeleteFunc(slices.Clone(env), func(old string) bool { return strings.HasPrefix(old, name+"=") }), pair)
	}
	return env
}

// kill and signal do nothing if the command ended first.
func (c *command) kill() {
	if c != nil && !c.ending {
		c.ending, c.last, c.reply.Killed, c.reply.ExitCode = true, 0, true, 128+int(unix.SIGKILL)
	}
}

// signal reaches each program's process group, as a terminal's would.
func (c *command) signal(signal unix.Signal) {
	if c == nil || c.ending {
		return
	}
	for _, pid := range c.pids {
		if group, _ := unix.Getpgid(pid); group == pid {
			pid = -group
		}
		_ = unix.Kill(pid, signal) // an unreaped child is always there
	}
}

// commandOf returns the command that a process belongs to, or nil.
func (s *server) commandOf(pid int) *command {
	if len(s.commands) == 1 {
		return s.commands[0]
	}
	id := wire.TagOf(pid).Command
	if i := slices.IndexFunc(s.commands, func(c *command) bool { return c.reply.ID == id }); i >= 0 {
		return s.commands[i]
	}
	return nil
}

func (s *server) felling() bool {
	return slices.ContainsFunc(s.commands, func(c *command) bool { return c.ending })
}

// settle reaps what has ended, and replies for each command that is gone.
func (s *server) settle() error {
	var count [8]byte
	_, _ = unix.Read(s.children, count[:]) // only resets the event
	if !s.felling() {
		s.reap(-1, unix.WALL)
	}
	if !s.felling() {
		return nil
	}
	alone := !slices.ContainsFunc(s.commands, func(c *command) bool { return !c.ending })
	if !alone {
		s.reap(-1, unix.WCLONE) // threads that have made init their tracer
	}
	for _, c := range slices.Clone(s.commands) {
		var gone bool
		var err error
		switch {
		case alone:
			gone, err = true, killAll()
		case c.ending:
			gone, err = s.trees.fell(c.reply.ID)
		default:
			for _, pid := range slices.Clone(c.pids) {
				s.reap(pid, unix.WALL)
			}
		}
		if err == nil && gone {
			c.lane.command, s.commands = nil, slices.DeleteFunc(s.commands, func(other *command) bool { return other == c })
			err = wire.Send(c.lane.socket, &c.reply)
		}
		if err != nil {
			return err
		}
	}
	if !alone && !s.felling() {
		reapLater() // the others' orphans have had to wait
	}
	return nil
}

// reap collects children that have ended. It stops after a while, so that a
// stream of orphans cannot keep init from its other duties.
func (s *server) reap(which, kinds int) {
	for range 256 {
		var status unix.WaitStatus
		pid, err := unix.Wait4(which, &status, unix.WNOHANG|kinds, nil)
		if err != nil || pid == 0 {
			return
		}
		if status.Stopped() {
			release(pid, status.StopSignal())
			continue
		}
		for _, c := range s.commands {
			if pid == c.last {
				c.reply.ExitCode, c.last = wire.ExitCode(status), 0
			}
			c.pids = slices.DeleteFunc(c.pids, func(p int) bool { return p == pid })
			c.ending = c.ending || len(c.pids) == 0
		}
	}
	reapLater()
}

func reapLater() { _ = unix.Kill(unix.Getpid(), unix.SIGCHLD) }

// release lets go of a child that has made init its tracer, with PTRACE_TRACEME.
func release(pid int, signal unix.Signal) {
	if signal == unix.SIGTRAP { // that of its exec
		signal = 0
	}
	_, _, _ = unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(pid), 0, uintptr(signal), 0, 0) // it may have been killed
}

// openTerminal returns the master and slave of a new pseudo-terminal.
func openTerminal() ([]int, error) {
	const flags = unix.O_RDWR | unix.O_NOCTTY | unix.O_CLOEXEC
	master, err := unix.Open("/dev/pts/ptmx", flags|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlSetPointerInt(master, unix.TIOCSPTLCK, 0); err != nil {
		return []int{master}, err
	}
	slave, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(master), unix.TIOCGPTPEER, flags)
	if errno != 0 {
		return []int{master}, errno
	}
	return []int{master, int(slave)}, nil
}
