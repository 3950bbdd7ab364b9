// Package sandbox runs commands where the kernel confines them: in new
// namespaces, under seccomp, Landlock and a cgroup.
//
// libcontainer builds each sandbox. Its PID 1 is a small resident init, this
// same binary, which starts commands on request, so that one costs little more
// than a fork. A program that uses this package must call Init first.
package sandbox

import (
	"crypto/rand"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/opencontainers/cgroups"
	"github.com/opencontainers/runc/libcontainer"
	_ "github.com/opencontainers/runc/libcontainer/nsenter" // enters the namespaces before Go starts
	"github.com/sirupsen/logrus"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/sandbox/internal/rootfs"
	"agent-supervisor/sandbox/internal/wire"
)

// Taking over here spares each new sandbox the start-up of the packages that
// Go initialises later.
func init() { Init() }

// Init must be the first call in main or TestMain. In a process that was
// started to become a sandbox it never returns; elsewhere it does nothing.
func Init() {
	if len(os.Args) != 2 || os.Args[1] != "init" || os.Getenv("_LIBCONTAINER_INITPIPE") == "" {
		return
	}
	runtime.GOMAXPROCS(1)
	if !rootfs.Serve() {
		os.Exit(1)
	}
	go exitWithSupervisor()
	libcontainer.Init()
}

// exitWithSupervisor covers the time until init is confined. libcontainer would
// otherwise wait for ever for a dead supervisor's word to go on.
func exitWithSupervisor() {
	for {
		if ready, _ := unix.Poll([]unix.PollFd{{Fd: wire.ControlFD, Events: unix.POLLRDHUP}}, -1); ready > 0 {
			os.Exit(1)
		}
	}
}

const (
	// namePrefix starts the name of each manager's folder and each cgroup.
	namePrefix = "agent-supervisor-"
	// cgroupRecord, in a manager's folder, lists the folders in which it makes
	// cgroups, one to a line. Each is named as its sandbox's folder is.
	cgroupRecord = "cgroups.v1"
)

// Manager starts sandboxes and keeps track of them. It is safe for concurrent
// use.
type Manager struct {
	runDir string
	host   host

	mu      sync.Mutex
	closed  bool
	home    *os.File // this manager's folder, locked while it lives
	cgroups cgroupPlan
	count   int
	live    map[*Sandbox]struct{}
}

// Open returns a manager that keeps its state under runDir, after removing
// what dead managers left there. Several processes may share one runDir.
func Open(runDir string) (*Manager, error) {
	// libcontainer warns on the global logger; what matters comes back as errors.
	logrus.SetOutput(io.Discard)
	runDir, err := filepath.Abs(runDir)
	if err == nil {
		err = os.MkdirAll(runDir, 0o700)
	}
	if err == nil {
		err = sweep(runDir)
	}
	if err != nil {
		return nil, fault.Errorf("cannot use the sandbox's run folder: %w", err).Hint("check that the state folder is writable")
	}
	return &Manager{runDir: runDir, live: map[*Sandbox]struct{}{}}, nil
}

// Close stops every sandbox and removes the manager's state.
func (m *Manager) Close() error {
	m.mu.Lock()
	m.closed = true
	live, home := slices.Collect(maps.Keys(m.live)), m.home
	m.home = nil
	m.mu.Unlock()

	errs := make([]error, len(live))
	var closing sync.WaitGroup
	for i, s := range live {
		closing.Go(func() { errs[i] = s.Close() })
	}
	closing.Wait()
	m.host.close()
	if home != nil {
		return errors.Join(errors.Join(errs...), removeHome(home.Name()), home.Close())
	}
	return errors.Join(errs...)
}

// enrol names a new sandbox and says where its state and cgroup go.
func (m *Manager) enrol(s *Sandbox) (home string, plan cgroupPlan, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return "", plan, ErrClosed
	}
	if m.home == nil {
		m.cgroups = planCgroups()
		if m.home, err = makeHome(m.runDir, m.cgroups.parents()); err != nil {
			return "", plan, fault.Errorf("cannot write the sandbox's state: %w", err).
				Hint("check that the state folder is writable and its disk is not full")
		}
	}
	m.count++
	s.name = filepath.Base(m.home.Name()) + "-" + strconv.Itoa(m.count)
	m.live[s] = struct{}{}
	return m.home.Name(), m.cgroups, nil
}

func (m *Manager) forget(s *Sandbox) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.live, s)
}

func makeHome(runDir string, cgroupParents []string) (*os.File, error) {
	if err := os.MkdirAll(runDir, 0o700); err != nil {
		return nil, err
	}
	// No sweep may see the folder before it is locked.
	guard, err := lock(runDir, os.O_RDONLY, unix.LOCK_SH)
	if err != nil {
		return nil, err
	}
	defer unlock(guard)
	path := filepath.Join(runDir, namePrefix+strings.ToLower(rand.Text()[:12]))
	if err := os.Mkdir(path, 0o700); err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(path, cgroupRecord), []byte(strings.Join(cgroupParents, "\n")), 0o600); err != nil {
		return nil, errors.Join(err, os.RemoveAll(path))
	}
	return lock(path, os.O_RDONLY, unix.LOCK_EX|unix.LOCK_NB)
}

// sweep removes the folders whose managers no longer hold their locks.
func sweep(runDir string) error {
	guard, err := lock(runDir, os.O_RDONLY, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer unlock(guard)
	names, err := guard.Readdirnames(0)
	for _, name := range names {
		if !strings.HasPrefix(name, namePrefix) {
			continue
		}
		if home, err := lock(filepath.Join(runDir, name), os.O_RDONLY, unix.LOCK_EX|unix.LOCK_NB); err == nil {
			_ = removeHome(home.Name()) // what will not go yet is left for the next start
			unlock(home)
		}
	}
	return err
}

// removeHome removes a manager's cgroups, and then the folder that lists them.
func removeHome(path string) error {
	record, _ := os.ReadFile(filepath.Join(path, cgroupRecord)) // written before any cgroup is made
	entries, _ := os.ReadDir(path)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), namePrefix) {
			continue
		}
		for parent := range strings.Lines(string(record)) {
			dir := filepath.Join(strings.TrimSuffix(parent, "\n"), entry.Name())
			if unix.Access(dir, unix.F_OK) != nil {
				continue
			}
			if err := cgroups.RemovePath(dir); err != nil {
				return err
			}
		}
	}
	return os.RemoveAll(path)
}

func lock(path string, flags, how int) (*os.File, error) {
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), how); err != nil {
		_ = file.Close()
		return nil, &os.PathError{Op: "lock", Path: path, Err: err}
	}
	return file, nil
}

// unlock releases the lock outright: closing would not, while a child that
// another goroutine has just forked still holds a copy of the descriptor.
func unlock(file *os.File) {
	_ = unix.Flock(int(file.Fd()), unix.LOCK_UN)
	_ = file.Close()
}
