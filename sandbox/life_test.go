package sandbox

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/opencontainers/runc/libcontainer/system"
	"golang.org/x/sys/unix"
)

const doomedVariable = "SANDBOX_TEST_DOOMED"

// doomedSupervisor deletes its own binary, starts a sandbox, prints init's pid
// and waits to be killed.
func doomedSupervisor(dir string) {
	m, err := Open(dir)
	if err = errors.Join(err, os.Remove(os.Args[0])); err != nil {
		panic(err)
	}
	s, err := m.Start(context.Background(), Spec{})
	if err != nil {
		panic(err)
	}
	fmt.Println(s.pid)
	_, _ = os.Stdin.Read(make([]byte, 1))
	os.Exit(1)
}

func TestSandboxDiesWithItsSupervisor(t *testing.T) {
	dir := t.TempDir()
	binary, err := os.ReadFile(selfExe)
	check(t, err)
	check(t, os.WriteFile(dir+"/doomed", binary, 0o700))
	cmd := exec.CommandContext(t.Context(), dir+"/doomed")
	cmd.Env, cmd.Stderr = []string{doomedVariable + "=" + dir + "/run"}, os.Stderr
	_, err = cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, errors.Join(err, cmd.Start()))
	var pid int
	_, err = fmt.Fscan(out, &pid)
	check(t, err)

	left := func() []string {
		m, err := Open(dir + "/run")
		check(t, errors.Join(err, m.Close()))
		homes, _ := filepath.Glob(dir + "/run/*/" + namePrefix + "*")
		return homes
	}
	homes := left()
	if len(homes) != 1 {
		t.Fatalf("a live supervisor's state: %v", homes)
	}
	parents := strings.Fields(readSetting(filepath.Dir(homes[0]) + "/" + cgroupRecord))
	check(t, errors.Join(unix.Kill(pid, unix.SIGSTOP), cmd.Process.Kill()))
	_ = cmd.Wait()
	eventually(t, "init is dead", func() bool {
		stat, err := system.Stat(pid)
		return err != nil || stat.State == system.Zombie
	})
	eventually(t, "the state is removed", func() bool { return left() == nil })
	for _, parent := range parents {
		if _, err := os.Stat(filepath.Join(parent, filepath.Base(homes[0]))); err == nil {
			t.Errorf("a cgroup is left in %s", parent)
		}
	}
}

func TestLostInitIsAnError(t *testing.T) {
	for _, signal := range []unix.Signal{unix.SIGKILL, unix.SIGSTOP} {
		s := start(t, Spec{})
		cmd := script("echo ready; sleep 600")
		cmd.Timeout, cmd.Stdout = 0, writerFunc(func([]byte) error { return unix.Kill(s.pid, signal) })
		if _, err := s.Run(t.Context(), cmd); !errors.Is(err, ErrClosed) || s.Alive() {
			t.Errorf("%v: %v, alive %v", signal, err, s.Alive())
		}
	}
}

func TestCloseEndsARunningCommand(t *testing.T) {
	s := start(t, Spec{})
	closed := make(chan error)
	cmd := script("echo ready; sleep 600")
	cmd.Stdout = writerFunc(func([]byte) error {
		go func() { closed <- s.Close() }()
		return nil
	})
	if _, err := s.Run(t.Context(), cmd); !errors.Is(err, ErrClosed) {
		t.Errorf("got %v", err)
	}
	check(t, <-closed)
}

func TestPoolGivesUnusedSandboxesAndLeaksNothing(t *testing.T) {
	round := func() int {
		m := openManager(t)
		pool := NewPool(m, Spec{AnyExecutable: true, Workspace: folder(t, nil), ListenPort: 3128}, 2)
		eventually(t, "the pool is full", func() bool { return len(pool.ready) == 2 })
		for range 4 {
			s, err := pool.Take(t.Context())
			check(t, err)
			want(t, s, "ls /tmp; touch /tmp/used", "")
			check(t, s.Close())
		}
		pool.Close()
		if _, err := pool.Take(t.Context()); !errors.Is(err, ErrClosed) {
			t.Errorf("take from a closed pool: %v", err)
		}
		check(t, m.Close())
		fds, err := os.ReadDir("/proc/self/fd")
		check(t, err)
		return len(fds)
	}
	if before, after := round(), round(); after > before {
		t.Errorf("descriptors grew from %d to %d", before, after)
	}
}

func TestAppArmorIsNamed(t *testing.T) {
	settings := map[string]string{"/proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1"}
	for profile, named := range map[string]bool{"unconfined": true, "agent-supervisor (unconfined)": false} {
		settings["/proc/self/attr/current"] = profile
		if _, hint := startHint(false, func(path string) string { return settings[path] }); strings.Contains(hint, "make apparmor") != named {
			t.Errorf("under %s: %q", profile, hint)
		}
	}
}
