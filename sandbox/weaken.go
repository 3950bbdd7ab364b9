//go:build weaken

package sandbox

import (
	"os"
	"slices"
	"strings"

	"github.com/opencontainers/runc/libcontainer/configs"
	"golang.org/x/sys/unix"
)

// weakened reports whether SUPERVISOR_WEAKEN, a list with commas, takes the
// layer away: namespaces, seccomp, landlock, cgroup, or the proof of a checked
// exec. It exists to prove that the isolation tests can fail.
func weakened(layer string) bool {
	return slices.Contains(strings.Split(os.Getenv("SUPERVISOR_WEAKEN"), ","), layer)
}

// weakenNamespaces shares the host's network, ipc, host name and cgroup tree,
// and shows the host's /var/tmp, writable, for tests to keep their canaries
// in. The user, mount and pid namespaces must stay: init could not be built
// without the first two, and would kill the user's processes without the last.
func weakenNamespaces(config *configs.Config) {
	if !weakened("namespaces") {
		return
	}
	config.Namespaces = configs.Namespaces{{Type: configs.NEWUSER}, {Type: configs.NEWNS}, {Type: configs.NEWPID}}
	config.Hostname, config.Networks = "", nil
	config.Mounts = append(config.Mounts, &configs.Mount{
		Source: "/var/tmp", Device: "bind", Destination: "/var/tmp", Flags: unix.MS_BIND | unix.MS_REC,
	})
}
