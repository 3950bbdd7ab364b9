package resident

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// run starts a command and replies once nothing of it is left. An error is
// fatal to init; a program that cannot start is reported in the reply.
func (s *server) run(request *wire.Request, fds []int) (*wire.Reply, error) {
	defer wire.Close(fds...)
	if len(fds) < 2 || len(request.Programs) == 0 {
		return nil, errors.New("malformed command")
	}
	stdio := [3]int{s.null, fds[0], fds[1]}
	if len(fds) > 2 {
		stdio[0] = fds[2]
	}
	if err := s.oom.raise(); err != nil {
		return nil, err
	}
	pids, reply := s.startAll(request, stdio)
	if err := s.oom.restore(); err != nil {
		return nil, err
	}
	if reply.Error == "" {
		if err := s.wait(pids, reply); err != nil {
			return nil, err
		}
	}
	return reply, killAll()
}

// startAll starts each program with its output piped into the next.
func (s *server) startAll(request *wire.Request, stdio [3]int) (pids []int, reply *wire.Reply) {
	failed := func(stage int, err error) ([]int, *wire.Reply) {
		reply := failure(err)
		reply.Program = stage
		return nil, reply
	}
	// No stage should have its effect if a later one is missing.
	for i, program := range request.Programs[1:] {
		if err := unix.Access(string(program.Path), unix.X_OK); err != nil {
			return failed(i+1, err)
		}
	}
	env, terminal := s.env, request.Terminal != ""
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

// wait returns when every one of pids has ended or the supervisor says kill.
// Meanwhile it reaps orphans and answers refused system calls.
func (s *server) wait(pids []int, reply *wire.Reply) error {
	last := pids[len(pids)-1]
	fds := []unix.PollFd{
		{Fd: int32(s.children), Events: unix.POLLIN},
		{Fd: int32(s.refusals), Events: unix.POLLIN},
		{Fd: wire.ControlFD, Events: unix.POLLIN},
	}
	for {
		if err := await(fds); err != nil {
			return err
		}
		if fds[0].Revents != 0 {
			var count [8]byte
			_, _ = unix.Read(s.children, count[:]) // only resets the event
			for pid, code := range ended {
				pids = slices.DeleteFunc(pids, func(p int) bool { return p == pid })
				if pid == last {
					reply.ExitCode, last = code, 0
				}
			}
			if len(pids) == 0 {
				return nil
			}
		}
		if fds[1].Revents&unix.POLLIN != 0 {
			answerCall(s.refusals, reply)
		}
		if fds[2].Revents != 0 {
			reply.Killed, reply.ExitCode = true, 128+int(unix.SIGKILL)
			return receiveKill()
		}
	}
}

func receiveKill() error {
	var request wire.Request
	if _, err := wire.Receive(wire.ControlFD, &request); err != nil {
		return err
	}
	if request.Op != wire.OpKill {
		return fmt.Errorf("request %d came during a command", request.Op)
	}
	return nil
}

// ended reaps the children that have ended, and yields each one's pid and
// exit code. It stops after a while, so that a stream of orphans cannot keep
// init from its other duties, and raises the event again.
func ended(yield func(pid, code int) bool) {
	for range 256 {
		var status unix.WaitStatus
		pid, err := unix.Wait4(-1, &status, unix.WNOHANG|unix.WALL, nil)
		if err != nil || pid == 0 {
			return
		}
		if status.Stopped() {
			release(pid, status.StopSignal())
			continue
		}
		code := status.ExitStatus()
		if status.Signaled() {
			code = 128 + int(status.Signal())
		}
		if !yield(pid, code) {
			return
		}
	}
	_ = unix.Kill(unix.Getpid(), unix.SIGCHLD)
}

// release lets go of a child that has made init its tracer, with PTRACE_TRACEME.
func release(pid int, signal unix.Signal) {
	if signal == unix.SIGTRAP { // that of its exec
		signal = 0
	}
	_, _, _ = unix.RawSyscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(pid), 0, uintptr(signal), 0, 0) // it may have been killed
}

// killAll kills and reaps every other process in the sandbox. All of them
// descend from init, so having no children means that none is left.
func killAll() error {
	_, err := unix.Wait4(-1, nil, unix.WNOHANG|unix.WALL, nil)
	if err == nil {
		// The kernel lets no fork slip past this signal.
		_ = unix.Kill(-1, unix.SIGKILL)
	}
	for err == nil || errors.Is(err, unix.EINTR) {
		_, err = unix.Wait4(-1, nil, unix.WALL, nil)
	}
	if errors.Is(err, unix.ECHILD) {
		return nil
	}
	return err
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
