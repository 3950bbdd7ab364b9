// Package privsep gives the system service its two users. The monitor's owns the
// log, the keys and the socket. The runner's, which commands have, owns the
// workspaces, stages and homes.
package privsep

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/links"
)

const (
	// Variable names the runner's user. Set and empty, the service has only its own.
	Variable = "SUPERVISOR_RUNNER"
	// roleVariable marks the runner's process.
	roleVariable = "_AGENT_SUPERVISOR_RUNNER"
	// droppedVariable holds, once the capabilities are gone, the runner's pid and
	// uid and the descriptor of its line. All are 0 without a runner.
	droppedVariable = "_AGENT_SUPERVISOR_DROPPED"

	selfExe = "/proc/self/exe"
	lineFD  = 3
)

// Main must come at the start of main. In the runner's process it never returns;
// elsewhere it does nothing.
func Main() {
	if os.Getenv(roleVariable) == "" {
		return
	}
	unix.CloseOnExec(lineFD)
	err := settleDown()
	if err == nil {
		err = runner.Serve(link.Open(os.NewFile(lineFD, "line")))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "supervisor: the runner:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// A Runner is the runner's process, as the monitor holds it.
type Runner struct {
	*runner.Remote
	process *os.Process
}

// Start must be the first thing that the service does. If Variable is set, it starts
// the runner, gives up all capabilities, and runs this program again from the top,
// since that is the one way to take them from every thread. The second time it
// returns the runner. It returns nil if the service has only one user.
func Start() (*Runner, error) {
	name, wanted := os.LookupEnv(Variable)
	dropped := os.Getenv(droppedVariable)
	if !wanted {
		return nil, nil
	} else if dropped == "" {
		return nil, split(name)
	}
	var pid, uid, fd int
	if _, err := fmt.Sscan(dropped, &pid, &uid, &fd); err != nil {
		return nil, fmt.Errorf("%s: %w", droppedVariable, err)
	}
	if err := settleDown(); err != nil || pid == 0 {
		return nil, err
	}
	unix.CloseOnExec(fd)
	process, err := os.FindProcess(pid)
	if err != nil {
		return nil, err
	}
	r := &Runner{runner.Connect(link.Open(os.NewFile(uintptr(fd), "line")), uid), process}
	links.LookWith(r.Look)
	return r, nil
}

// Close lets the runner remove its sandboxes. The monitor has no right to kill it.
func (r *Runner) Close() error {
	const patience = 30 * time.Second
	exited := make(chan error, 1)
	go func() {
		state, err := r.process.Wait()
		if err == nil && !state.Success() {
			err = fmt.Errorf("the runner ended with %v", state)
		}
		exited <- err
	}()
	_ = r.Remote.Close() // it only hangs up
	select {
	case err := <-exited:
		return err
	case <-time.After(patience):
		return errors.New("the runner did not exit")
	}
}

// settleDown checks that the process has no capability, and gives it its name back.
func settleDown() error {
	sets, err := capabilities()
	if err == nil && sets != [2]unix.CapUserData{} {
		err = errors.New("the process still has capabilities")
	}
	_ = os.WriteFile("/proc/self/comm", []byte("supervisor"), 0) // in place of "exe"
	return err
}

func capabilities() (sets [2]unix.CapUserData, err error) {
	err = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return sets, os.NewSyscallError("capget", err)
}

// setCapabilities sets those of the calling thread. The kernel keeps a capability
// ambient only while it is inheritable, so with none of those a program gets none.
func setCapabilities(sets [2]unix.CapUserData) error {
	sets[0].Inheritable, sets[1].Inheritable = 0, 0
	return os.NewSyscallError("capset", unix.Capset(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0]))
}

// split returns only with an error.
func split(name string) error {
	if os.Getuid() == 0 {
		return fault.Errorf("root cannot give up its capabilities, as %s asks", Variable).Hint("run the service as an ordinary user, or unset that")
	}
	runtime.LockOSThread() // the fork and the exec take after this thread
	sets, err := capabilities()
	if err := errors.Join(err, setCapabilities(sets), unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)); err != nil {
		return err
	}
	dropped := "0 0 0"
	if name != "" {
		if dropped, err = startRunner(name); err != nil {
			return fault.Errorf("cannot start the runner as %s: %w", name, err).
				Hintf("keep the unit's User= and AmbientCapabilities=, or give the service one user with Environment=%s=", Variable)
		}
	}
	if err := setCapabilities([2]unix.CapUserData{}); err != nil {
		return err
	}
	return unix.Exec(selfExe, os.Args, append(os.Environ(), droppedVariable+"="+dropped))
}

// startRunner returns the value of droppedVariable.
func startRunner(name string) (string, error) {
	as, err := lookUp(name)
	if err != nil {
		return "", err
	} else if as.uid == 0 || as.uid == os.Getuid() {
		return "", errors.New("it needs a user of its own, which is not root")
	}
	groups, err := shareGroups(as)
	if err != nil {
		return "", err
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return "", os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(ends[1]), "line")
	defer theirs.Close()
	cmd := exec.Command(selfExe)
	cmd.Args, cmd.Dir, cmd.Stderr, cmd.ExtraFiles = []string{"supervisor: runner"}, "/", os.Stderr, []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Credential: &syscall.Credential{Uid: uint32(as.uid), Gid: uint32(as.gid), Groups: groups}}
	cmd.Env = []string{roleVariable + "=1"}
	for _, variable := range []string{"PATH", "HOME", "LANG", "TZ", "XDG_CONFIG_HOME", "GODEBUG"} {
		if value, ok := os.LookupEnv(variable); ok {
			cmd.Env = append(cmd.Env, variable+"="+value)
		}
	}
	if err := cmd.Start(); err != nil {
		return "", err
	}
	// The runner looks at its cgroup only when it is asked for a sandbox.
	if err := delegateCgroup(cmd.Process.Pid, as); err != nil {
		return "", fmt.Errorf("cannot hand over the cgroup: %w", err)
	}
	_, err = unix.FcntlInt(uintptr(ends[0]), unix.F_SETFD, 0)
	return fmt.Sprint(cmd.Process.Pid, as.uid, ends[0]), err
}

// shareGroups returns the runner's groups: its account's, and those that the unit
// adds. The monitor joins them all, so that it can read what the service of one
// user could, and can give the socket to the operators.
func shareGroups(as account) (groups []uint32, _ error) {
	held, err := os.Getgroups()
	if err != nil {
		return nil, err
	}
	self, _ := lookUp(strconv.Itoa(os.Getuid())) // a uid with no account has no groups of its own
	added := slices.DeleteFunc(slices.Clone(held), func(gid int) bool { return gid == os.Getgid() || slices.Contains(self.groups, gid) })
	for _, gid := range union(as.groups, added) {
		groups = append(groups, uint32(gid))
	}
	return groups, os.NewSyscallError("setgroups", syscall.Setgroups(union(held, as.groups)))
}

func union(a, b []int) []int {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

type account struct {
	uid, gid int
	groups   []int // gid among them
}

// lookUp takes a name or a uid, or UID:GID for ids that have no account.
func lookUp(name string) (a account, err error) {
	if strings.Contains(name, ":") {
		_, err = fmt.Sscanf(name, "%d:%d", &a.uid, &a.gid)
		a.groups = []int{a.gid}
		return a, err
	}
	found, err := user.Lookup(name)
	if err != nil {
		if found, _ = user.LookupId(name); found == nil {
			return a, err
		}
	}
	if _, err := fmt.Sscan(found.Uid+" "+found.Gid, &a.uid, &a.gid); err != nil {
		return a, err
	}
	gids, err := found.GroupIds()
	for _, text := range gids {
		if gid, err := strconv.Atoi(text); err == nil {
			a.groups = append(a.groups, gid)
		}
	}
	return a, err
}
