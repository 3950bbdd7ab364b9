package privsep

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// delegateCgroup gives the runner a part of the cgroup that systemd delegated:
//
//	UNIT/supervisor          the monitor and its workers
//	UNIT/runner              the runner's to arrange
//	UNIT/runner/supervisor   the runner, with each sandbox beside it
//
// So the runner can neither move the monitor nor limit it. Without such a cgroup it
// does nothing, and each sandbox reports the lack.
func delegateCgroup(pid int, to account) error {
	list, err := os.ReadFile("/proc/self/cgroup")
	own, unified := strings.CutPrefix(strings.TrimSpace(string(list)), "0::")
	if err != nil || !unified {
		return err
	}
	unit := strings.TrimSuffix(filepath.Join("/sys/fs/cgroup", own), "/supervisor")
	if !strings.HasSuffix(unit, ".service") || unix.Access(unit, unix.W_OK) != nil {
		return nil
	}
	part := unit + "/runner"
	// Before systemd 254 the monitor starts in the unit's own cgroup, which must be empty.
	for dir, pid := range map[string]int{unit + "/supervisor": os.Getpid(), part + "/supervisor": pid} {
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return err
		}
		// Whatever the umask, each user must find its way through.
		if err := errors.Join(os.Chmod(dir, 0o755), os.WriteFile(dir+"/cgroup.procs", []byte(strconv.Itoa(pid)), 0)); err != nil {
			return err
		}
	}
	for _, controller := range []string{"+memory", "+pids", "+cpu"} {
		_ = os.WriteFile(unit+"/cgroup.subtree_control", []byte(controller), 0) // a sandbox reports what it lacks
	}
	err = os.Chmod(part, 0o755)
	for _, name := range []string{"cgroup.procs", "cgroup.threads", "cgroup.subtree_control", "."} {
		err = errors.Join(err, os.Chown(filepath.Join(part, name), to.uid, to.gid))
	}
	return err
}
