package harness

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	// sandboxPrefix starts the name of each sandbox's cgroup.
	sandboxPrefix = "agent-supervisor-"
	// cgroupRecord lists the folders in which one process makes cgroups. Each is
	// named after the folder that holds this file.
	cgroupRecord = "cgroups.v1"
)

// ownCgroups returns the folder of this process's cgroup in each hierarchy of a
// machine with version 1, by its controllers.
func ownCgroups() map[string]string {
	list, _ := os.ReadFile("/proc/self/cgroup") // without it there are none
	dirs := map[string]string{}
	for line := range strings.Lines(string(list)) {
		if fields := strings.SplitN(strings.TrimSpace(line), ":", 3); len(fields) == 3 {
			name := strings.TrimPrefix(fields[1], "name=")
			if name == "" {
				name = "unified"
			}
			dirs[name] = filepath.Join("/sys/fs/cgroup", name, fields[2])
		}
	}
	return dirs
}

// sweepCgroups removes the cgroups that the installation's state still lists. A
// killed process leaves them to the next start, which never comes once the state is
// gone. If none was killed, they are a leak.
func (in *Install) sweepCgroups() {
	var left []string
	_ = filepath.WalkDir(in.Dir, func(path string, d fs.DirEntry, err error) error {
		owner := filepath.Base(filepath.Dir(path))
		if err == nil && d.Name() == cgroupRecord && d.Type().IsRegular() && strings.HasPrefix(owner, sandboxPrefix) {
			parents, _ := os.ReadFile(path) // its owner may be removing it
			for parent := range strings.Lines(string(parents)) {
				found, _ := filepath.Glob(filepath.Join(strings.TrimSpace(parent), owner+"-*")) // the pattern is well formed
				left = append(left, found...)
			}
		}
		return nil
	})
	if len(left) > 0 && !in.killed.Load() {
		in.t.Errorf("no verb was killed, yet cgroups are left: %q", left)
	}
	for _, dir := range left {
		removeCgroup(in.t, dir)
	}
}

// fenceCgroups moves the tests into a version 1 pids cgroup of their own, beneath
// the one they had, which tells their sandboxes from all others on the machine. The
// function that it returns leaves again, and reports and removes what is left there:
// cgroups that no state lists any more. Where it may not make one, it does nothing.
func fenceCgroups() (leave func() error) {
	own := ownCgroups()
	outside, ok := own["pids"]
	if !ok {
		return func() error { return nil }
	}
	fence, err := os.MkdirTemp(outside, "sv-tests-")
	if err != nil {
		return func() error { return nil }
	}
	entered := errors.Join(os.Chmod(fence, 0o755), os.WriteFile(fence+"/cgroup.procs", []byte(strconv.Itoa(os.Getpid())), 0))
	return func() error {
		var left []string
		for _, dir := range folders(fence) {
			if name := filepath.Base(dir); strings.HasPrefix(name, sandboxPrefix) {
				left = append(left, name)
				for _, parent := range own {
					_ = os.Remove(filepath.Join(parent, name)) // the run fails either way
				}
			}
		}
		// A tool's daemon may outlive the tests, and hold the fence.
		pids, _ := os.ReadFile(fence + "/cgroup.procs")
		for pid := range strings.FieldsSeq(string(pids)) {
			_ = os.WriteFile(outside+"/cgroup.procs", []byte(pid), 0) // it may have ended
		}
		for _, dir := range slices.Backward(folders(fence)) {
			_ = os.Remove(dir)
		}
		if len(left) > 0 {
			return fmt.Errorf("the tests left the cgroups %q", left)
		}
		return entered
	}
}

// ShareCgroups lets verbs of other users start in the cgroups of [Install.Delegate].
func (in *Install) ShareCgroups() {
	in.t.Helper()
	for _, dir := range in.cgroups {
		Check(in.t, os.Chmod(dir+"/cgroup.procs", 0o666))
	}
}
