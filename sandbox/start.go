package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/opencontainers/runc/libcontainer"
	"github.com/opencontainers/runc/libcontainer/configs"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/landlock"
	"agent-supervisor/sandbox/internal/resident"
	"agent-supervisor/sandbox/internal/wire"
)

const startTimeout = 2 * time.Minute

// Start builds a sandbox. ctx bounds only the building; the sandbox lives
// until it or the manager is closed, or this process ends.
func (m *Manager) Start(ctx context.Context, spec Spec) (*Sandbox, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	spec.Limits = spec.Limits.withDefaults()
	if err := spec.check(); err != nil {
		return nil, err
	}
	layout, err := spec.layout()
	if err != nil {
		return nil, err
	}
	s, err := newSandbox(m)
	if err != nil {
		return nil, err
	}
	err = s.build(ctx, &spec, layout)
	s.users.Done()
	if err != nil {
		_ = s.Close()
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		return nil, err
	}
	return s, nil
}

func (s *Sandbox) build(ctx context.Context, spec *Spec, layout *wire.Layout) error {
	home, plan, err := s.manager.enrol(s)
	if err != nil {
		return err
	}
	if s.missing, err = missingLayers(spec, plan); err != nil {
		return err
	}
	if err := s.openFolders(spec, layout); err != nil {
		return err
	}
	s.pins = pinFiles(spec, layout)
	filters := filtersFor(spec)
	go filters() //nolint:errcheck // compiles while the sandbox starts; the error is read in confine

	trees, err := s.manager.host.openTrees(layout)
	defer wire.Close(trees...)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, s.kill)()

	started := make(chan error, 1)
	s.launched.Add(1)
	go s.own(home, containerConfig(s.name, spec, plan), plan, started)
	err = s.mount(spec, layout, trees)
	if err == nil {
		err = s.confine(spec.confinement(layout, plan), filters)
	}
	if err != nil {
		s.kill()
	}
	// When init vanishes, libcontainer or init's last words know why.
	if launchErr := <-started; launchErr != nil && (err == nil || errors.Is(err, ErrClosed)) {
		err = launchErr
	}
	if err == nil && s.gate != nil {
		s.gate.debug = spec.Debug
		err = s.gate.open()
	}
	if err != nil {
		return explainStart(fmt.Errorf("%w%s", err, s.lastWords()))
	}
	return nil
}

func missingLayers(spec *Spec, plan cgroupPlan) (missing []string, err error) {
	if landlock.ABI() == 0 {
		if spec.RequireLandlock {
			return nil, fault.New("this kernel has no Landlock, which the configuration requires").
				Hint("add landlock to the kernel's lsm= boot option, or take it out of `require`")
		}
		missing = append(missing, "landlock")
	}
	if !plan.complete() {
		if spec.RequireCgroup {
			return nil, fault.New("no cgroup with memory, pids and cpu is available, and the configuration requires one").
				Hint("run in a systemd login session or a unit with Delegate=yes, or take cgroup out of `require`")
		}
		missing = append(missing, "cgroup")
	}
	return missing, nil
}

// own starts the container, waits for its end and removes it. It keeps its
// thread all that time, because the kernel kills init when the thread that
// started it exits.
func (s *Sandbox) own(home string, config *configs.Config, plan cgroupPlan, started chan<- error) {
	defer s.launched.Done()
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	container, err := libcontainer.Create(home, s.name, config)
	if err != nil {
		s.kill()
		started <- err
		return
	}
	process, err := s.launch(container)
	if err == nil {
		err = s.attach(container, plan)
	}
	if err != nil {
		s.kill()
	}
	started <- err
	if process != nil {
		<-s.stopping
		_ = process.Signal(unix.SIGKILL)
		_, _ = process.Wait()
	}
	s.destroyErr = container.Destroy()
}

// launch returns init if it was started, even along with an error.
func (s *Sandbox) launch(container *libcontainer.Container) (*libcontainer.Process, error) {
	defer func() { _ = s.initEnd.Close() }()
	process := &libcontainer.Process{
		Init: true, Args: []string{selfExe}, Env: resident.Env(), Cwd: wire.Workspace,
		ExtraFiles: []*os.File{s.initEnd}, Stderr: s.initLog,
	}
	binary, err := s.manager.host.sharedBinary()
	if err != nil {
		return nil, err
	}
	if binary != nil {
		process.ExtraFiles = append(process.ExtraFiles, binary)
		process.Args[0] = "/proc/self/fd/" + strconv.Itoa(wire.ControlFD+1)
	}
	if err := container.Start(process); err != nil {
		return nil, err
	}
	return process, container.Exec()
}

// attach opens what the supervisor watches a running container by.
func (s *Sandbox) attach(container *libcontainer.Container, plan cgroupPlan) error {
	state, err := container.State()
	if err != nil {
		return err
	}
	s.pid, s.cgroups = state.InitProcessPid, state.CgroupPaths
	s.oomKills, s.refusedForks, err = plan.openCounters(state.CgroupPaths)
	return err
}

// mount has the first process assemble the root, and hides names in it.
func (s *Sandbox) mount(spec *Spec, layout *wire.Layout, trees []int) error {
	_, handles, err := s.handshake(&wire.Request{Op: wire.OpBuild, Layout: layout}, trees...)
	if err != nil {
		return err
	}
	s.views, err = newViews(layout, spec, handles)
	if err != nil {
		return err
	}
	return s.views.refresh(true)
}

// confine has init lock itself down, and collects what it hands out.
func (s *Sandbox) confine(c *wire.Confinement, filters func() ([][]byte, error)) (err error) {
	c.Landlock = !slices.Contains(s.missing, "landlock")
	if c.Filters, err = filters(); err != nil {
		return err
	}
	reply, fds, err := s.handshake(&wire.Request{Op: wire.OpConfine, Confinement: c})
	if err != nil {
		return err
	}
	if reply.Deaf {
		s.missing = append(s.missing, "seccomp-listener")
	}
	wanted := 1 + min(c.ListenPort, 1)
	if c.CheckExecs {
		wanted++
	}
	if len(fds) != wanted {
		wire.Close(fds...)
		return errProtocol
	}
	if c.CheckExecs {
		s.gate = &gate{s: s, listener: fds[wanted-1]}
	}
	s.manager.host.offerBinary(fds[0])
	if c.ListenPort != 0 {
		socket := os.NewFile(uintptr(fds[1]), "sandbox listener")
		defer func() { _ = socket.Close() }()
		s.listener, err = net.FileListener(socket)
	}
	return err
}

func (s *Sandbox) handshake(request *wire.Request, fds ...int) (*wire.Reply, []int, error) {
	if err := s.send(s.control, request, fds...); err != nil {
		return nil, nil, err
	}
	reply, fds, err := s.receive(s.control)
	if err == nil && reply.Error != "" {
		wire.Close(fds...)
		return nil, nil, errors.New(reply.Error)
	}
	return reply, fds, err
}

// lastWords returns the first line that init wrote to its standard error.
func (s *Sandbox) lastWords() string {
	text, _ := io.ReadAll(io.NewSectionReader(s.initLog, 0, 512))
	line, _, _ := strings.Cut(string(text), "\n")
	if line == "" {
		return ""
	}
	return fmt.Sprintf(" (init said %q)", line)
}
