package resident

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// setUp answers the first request. Until then no command has run, so init is
// as trustworthy as the supervisor.
func (s *server) setUp() error {
	unix.CloseOnExec(wire.ControlFD)
	if err := unix.CloseRange(wire.ControlFD+1, wire.ControlFD+1, unix.CLOSE_RANGE_CLOEXEC); err != nil {
		return fmt.Errorf("close the binary's descriptor: %w", err)
	}
	var request wire.Request
	if _, err := wire.Receive(wire.ControlFD, &request); err != nil {
		return err
	}
	if request.Confinement == nil {
		return errors.New("the first request does not confine")
	}
	fds, err := export(request.Confinement.ListenPort)
	if err == nil {
		err = s.confine(request.Confinement)
	}
	reply := &wire.Reply{Deaf: s.refusals < 0 && len(request.Confinement.Filters) > 0}
	if request.Confinement.CheckExecs && s.refusals >= 0 {
		fds, s.refusals = append(fds, s.refusals), -1
	}
	defer wire.Close(fds...)
	return errors.Join(err, answer(wire.ControlFD, &request, reply, err, fds...))
}

// export opens what the supervisor wants from inside: the sealed binary, for
// later sandboxes to share, and the listening socket.
func export(port int) ([]int, error) {
	binary, err := unix.Open("/proc/self/exe", unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("open the binary: %w", err)
	}
	if port == 0 {
		return []int{binary}, nil
	}
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		err = unix.Bind(socket, &unix.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}})
	}
	if err == nil {
		err = unix.Listen(socket, unix.SOMAXCONN)
	}
	if err != nil {
		return nil, fmt.Errorf("listen on port %d: %w", port, err)
	}
	return []int{binary, socket}, nil
}

// confine locks init down. The order matters: /proc/self is opened while init
// still owns it, threads are made before a limit can refuse them, and seccomp
// comes last since it forbids some of the other steps.
func (s *server) confine(c *wire.Confinement) (err error) {
	s.env = wire.Strings(c.Env)
	if s.null, err = unix.Open(os.DevNull, unix.O_RDWR|unix.O_CLOEXEC, 0); err != nil {
		return fmt.Errorf("open /dev/null: %w", err)
	}
	if s.oom, err = openOOMScore(); err != nil {
		return fmt.Errorf("open the OOM score: %w", err)
	}
	if s.trees = openTrees(); c.CheckExecs && s.trees.tag(0) != nil {
		return errors.New("checking children takes an unlimited hard limit on file locks (ulimit -Hx)")
	}
	// Commands share init's uid. This keeps them from its memory and
	// descriptors and, with hidepid, from seeing it at all.
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return fmt.Errorf("become undumpable: %w", err)
	}
	// A closed socket ends init too, but not while it is stopped.
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return fmt.Errorf("set the parent-death signal: %w", err)
	}
	reserveThreads()
	// At exactly 1, the kernel does not start the host's core handler either.
	err = errors.Join(lowerLimit(unix.RLIMIT_CORE, 1),
		lowerLimit(unix.RLIMIT_NPROC, c.MaxProcesses), lowerLimit(unix.RLIMIT_FSIZE, c.MaxFileSize))
	if err != nil {
		return fmt.Errorf("set resource limits: %w", err)
	}
	if c.Landlock {
		if err := restrictPaths(c); err != nil {
			return fmt.Errorf("apply Landlock: %w", err)
		}
	}
	if s.refusals, err = loadFilters(c, s.trees.key); err != nil {
		return fmt.Errorf("load the seccomp filter: %w", err)
	}
	return nil
}

func lowerLimit(resource int, to uint64) error {
	if to == 0 {
		return nil
	}
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(resource, &limit); err != nil {
		return err
	}
	to = min(to, limit.Max)
	return syscall.Setrlimit(resource, &syscall.Rlimit{Cur: to, Max: to})
}

// reserveThreads leaves the Go runtime with idle threads. It aborts when it
// cannot make one, and a fork loop uses up the allowance that it draws on.
func reserveThreads() {
	const spare = wire.InitThreads - 3 // beside this one, the monitor and the runtime's thread template
	var held, released sync.WaitGroup
	held.Add(spare - 1)
	for range spare - 1 { // one more runs the scheduler while these are held
		released.Go(func() {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			held.Done()
			held.Wait()
		})
	}
	released.Wait()
}

// oomScore is init's oom_score_adj, which children inherit. Init cannot lower
// its own, so it raises it while it forks: the kernel then picks any command
// before init.
type oomScore struct {
	fd     int
	normal []byte
}

func openOOMScore() (oomScore, error) {
	fd, err := unix.Open("/proc/self/oom_score_adj", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return oomScore{}, err
	}
	value := make([]byte, 16)
	n, err := unix.Read(fd, value)
	return oomScore{fd, value[:max(n, 0)]}, err
}

func (o oomScore) raise() error   { return o.set([]byte("1000")) }
func (o oomScore) restore() error { return o.set(o.normal) }

func (o oomScore) set(value []byte) error {
	_, err := unix.Pwrite(o.fd, value, 0)
	return os.NewSyscallError("set the OOM score", err)
}
