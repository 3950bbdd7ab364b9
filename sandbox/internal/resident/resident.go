// Package resident is PID 1 of a sandbox. It confines itself, then serves the
// supervisor's requests on a single thread, which waits for no command.
//
// It imports little, so that Go initialises it, and it takes the process
// over, before the rest of the program has cost any time or memory.
package resident

// int resident_catch_signals(void);
import "C"

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// roleVariable is also read by early.c, and by internal/threads.
const roleVariable = "_AGENT_SUPERVISOR_ROLE"

// Env is the environment that makes this binary a sandbox's init, and a small
// one.
func Env() []string {
	return []string{
		roleVariable + "=init", "HOME=/", "MALLOC_ARENA_MAX=1",
		"GOMAXPROCS=1", "GOGC=25", "GODEBUG=asyncpreemptoff=1,disablethp=1",
	}
}

// ExitEnv is the environment that makes this binary exit at once.
func ExitEnv() []string { return []string{roleVariable + "=exit"} }

func init() {
	if os.Getenv(roleVariable) != "init" || os.Getpid() != 1 {
		return
	}
	// Landlock binds one thread: the one that forks and opens files.
	runtime.LockOSThread()
	quit(serve())
}

func quit(err error) {
	if !errors.Is(err, io.EOF) {
		fmt.Fprintln(os.Stderr, err)
	}
	// The kernel now kills whatever else is in the sandbox.
	unix.Exit(1)
}

// server is init's state between requests.
type server struct {
	env      []string
	children int // readable when a child has ended
	refusals int // seccomp's notifications, or -1
	null     int
	oom      oomScore
	trees    trees

	lanes    []*lane // the one that was served last is last
	commands []*command
	polled   []unix.PollFd
}

// A lane is a socket that carries one request at a time.
type lane struct {
	socket  int
	command *command // that it waits for, if any
}

func serve() error {
	s := &server{children: int(C.resident_catch_signals()), refusals: -1}
	err := s.setUp()
	for err == nil {
		err = s.step(false)
	}
	return err
}

// step waits for something to do, and does it. In the midst of a long job it
// does not wait, and takes up no system call, which might be another.
func (s *server) step(midJob bool) error {
	const children, control, refusals, firstLane = 0, 1, 2, 3
	fds := s.polled[:0]
	for _, fd := range []int{s.children, wire.ControlFD, s.refusals} {
		fds = append(fds, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	for _, l := range s.lanes {
		fds = append(fds, unix.PollFd{Fd: int32(l.socket), Events: unix.POLLIN})
	}
	s.polled = fds
	var err error
	switch {
	case midJob:
		_, _ = unix.Poll(fds, 0) // if it fails, nothing is ready
	case s.felling():
		_, _ = unix.Poll(fds, 1) // no signal tells of a new orphan
	default:
		err = await(fds)
	}
	reap, called := fds[children].Revents != 0, fds[refusals].Revents&unix.POLLIN != 0
	ready := slices.IndexFunc(fds[firstLane:], func(fd unix.PollFd) bool { return fd.Revents != 0 })
	switch {
	case err != nil:
	case fds[control].Revents != 0:
		err = s.openLane()
	case ready >= 0:
		err = s.serveLane(ready)
	}
	if err == nil && (reap || s.felling()) {
		err = s.settle()
	}
	if err == nil && called && !midJob {
		s.answerCall()
	}
	return err
}

func (s *server) openLane() error {
	var request wire.Request
	fds, err := wire.Receive(wire.ControlFD, &request)
	if err != nil {
		return err
	}
	if request.Op != wire.OpLane || len(fds) != 1 {
		return fmt.Errorf("request %d came outside a lane", request.Op)
	}
	s.lanes = append(s.lanes, &lane{socket: fds[0]})
	return nil
}

func (s *server) serveLane(i int) error {
	l := s.lanes[i]
	s.lanes = slices.Delete(s.lanes, i, i+1)
	var request wire.Request
	fds, err := wire.Receive(l.socket, &request)
	defer wire.Close(fds...)
	if errors.Is(err, io.EOF) && l.command == nil {
		wire.Close(l.socket)
		return nil
	}
	if err == nil {
		err = s.handle(l, &request, fds)
	}
	s.lanes = append(s.lanes, l)
	return err
}

func (s *server) handle(l *lane, request *wire.Request, fds []int) error {
	switch op := request.Op; {
	case op == wire.OpKill:
		l.command.kill()
		return nil
	case op == wire.OpSignal:
		l.command.signal(request.Signal)
		return nil
	case l.command != nil:
		return fmt.Errorf("request %d came during a command", op)
	case op == wire.OpRun:
		return s.start(l, request, fds)
	case op == wire.OpRename && request.Call != nil:
		s.prepareRename(s.commandOf(int(request.Call.Pid)), request.Call)
		return answer(l.socket, request, &wire.Reply{}, nil)
	case request.File != nil:
		return s.serveFile(l, request, fds)
	case op == wire.OpTerminal:
		pair, err := openTerminal()
		defer wire.Close(pair...)
		return answer(l.socket, request, &wire.Reply{}, err, pair...)
	default:
		reply, err := fileOperation(request)
		if len(request.Data)+len(reply.Data) > 256<<10 || reply.Total+len(reply.Names) > 2000 {
			defer debug.FreeOSMemory() // an idle session must stay small
		}
		return answer(l.socket, request, &reply, err)
	}
}

// answer sends the reply, or err in its place.
func answer(socket int, request *wire.Request, reply *wire.Reply, err error, fds ...int) error {
	if err == nil {
		reply.ID = request.ID
		if err = wire.Send(socket, reply, fds...); !errors.Is(err, wire.ErrTooLarge) {
			return err
		}
	}
	reply = failure(err)
	reply.ID = request.ID
	return wire.Send(socket, reply)
}

func failure(err error) *wire.Reply {
	reply := &wire.Reply{Error: err.Error()}
	errors.As(err, &reply.Errno)
	return reply
}

// await blocks until one of fds is ready. It first waits
// without telling the Go scheduler, whose hand-overs between threads would
// cost a short command more than all of init's own work. Then it waits in the
// ordinary way, which lets the runtime sleep too.
func await(fds []unix.PollFd) error {
	brief := unix.NsecToTimespec(int64(20 * time.Millisecond))
	for {
		ready, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fds[0])),
			uintptr(len(fds)), uintptr(unsafe.Pointer(&brief)), 0, 0, 0)
		if errno == 0 && ready > 0 {
			return nil
		}
		if errno != unix.EINTR {
			break
		}
	}
	for {
		if _, err := unix.Ppoll(fds, nil, nil); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}
