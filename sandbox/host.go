package sandbox

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"

	"github.com/moby/sys/user"
	"github.com/opencontainers/runc/libcontainer/exeseal"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/sandbox/internal/resident"
	"agent-supervisor/sandbox/internal/wire"
)

const (
	selfExe = "/proc/self/exe"
	// unusedID lies above the ranges that accounts, subordinate ids and
	// systemd's containers are drawn from.
	unusedID = 1_900_000_000
	nobodyID = 65534
)

// owner is a uid and gid on the host.
type owner struct{ uid, gid int }

func isRoot() bool { return os.Geteuid() == 0 }

// hostOwner returns who commands are on the host: the caller, unless that is
// root.
var hostOwner = sync.OnceValue(func() owner {
	if !isRoot() {
		return owner{os.Geteuid(), os.Getegid()}
	}
	ranges, _ := user.CurrentProcessUIDMap()
	for _, r := range ranges {
		if r.ID <= unusedID && unusedID < r.ID+r.Count {
			return owner{unusedID, unusedID}
		}
	}
	return owner{nobodyID, nobodyID} // root of a container with few ids
})

// host holds the descriptors that a manager's sandboxes share.
type host struct {
	mu     sync.Mutex
	binary *os.File           // a sealed copy of this program
	idMaps map[owner]*os.File // user namespaces that map an owner to hostOwner
}

func (h *host) close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	_ = h.binary.Close()
	for _, namespace := range h.idMaps {
		_ = namespace.Close()
	}
	h.binary, h.idMaps = nil, nil
}

// sharedBinary returns the file that init should run from, or nil for the
// sealed copy that libcontainer makes for each sandbox. Sharing the first such
// copy lets all inits share their pages.
func (h *host) sharedBinary() (*os.File, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.binary != nil || !isRoot() {
		return h.binary, nil
	}
	self, err := os.Open(selfExe)
	if err != nil {
		return nil, err
	}
	defer func() { _ = self.Close() }()
	info, err := self.Stat()
	// For root, libcontainer's copy keeps the file's mode, which may shut
	// hostOwner out.
	if err == nil && info.Mode()&0o001 == 0 {
		h.binary, err = exeseal.CloneBinary(self, info.Size(), selfExe, "")
	}
	return h.binary, err
}

// offerBinary takes ownership of the copy that a new init runs from.
func (h *host) offerBinary(fd int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.binary != nil {
		wire.Close(fd)
		return
	}
	h.binary = os.NewFile(uintptr(fd), "sealed binary")
}

// openTrees returns a detached mount of each source and writable folder.
// Only root needs this, and only root can: hostOwner might not reach the
// paths, and would not own what is in them.
func (h *host) openTrees(layout *wire.Layout) (trees []int, err error) {
	if !isRoot() {
		return nil, nil
	}
	for _, source := range layout.Sources {
		tree, err := cloneTree(source.Path)
		if err != nil {
			return trees, err
		}
		trees = append(trees, tree)
		// Where ids cannot be mapped, what everyone may read is still usable.
		if err := h.mapOwner(tree); err != nil && (source.Stage != "" || !worldReadable(source.Path)) {
			return trees, fault.Errorf("cannot map the owner of %s into the sandbox: %w", source.Path, err).
				Hint("run the supervisor as that owner instead of root, or use a folder on ext4, xfs or btrfs")
		}
	}
	for _, dir := range layout.Writable() {
		tree, err := cloneTree(dir)
		if err != nil {
			return trees, err
		}
		trees = append(trees, tree)
	}
	return trees, nil
}

func worldReadable(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode()&0o004 != 0
}

func cloneTree(path string) (int, error) {
	tree, err := unix.OpenTree(unix.AT_FDCWD, path, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC)
	if err != nil {
		return -1, fault.Errorf("cannot mount %s: %w", path, err).Hint("root needs CAP_SYS_ADMIN for this; otherwise run as an ordinary user")
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{Propagation: unix.MS_PRIVATE}); err != nil {
		wire.Close(tree)
		return -1, fmt.Errorf("cannot mount %s: %w", path, err)
	}
	return tree, nil
}

// mapOwner makes the files of the tree's owner appear to be hostOwner's.
func (h *host) mapOwner(tree int) error {
	var stat unix.Stat_t
	if err := unix.Fstat(tree, &stat); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	from := owner{int(stat.Uid), int(stat.Gid)}
	if h.idMaps[from] == nil {
		namespace, err := newIDMap(from, hostOwner())
		if err != nil {
			return err
		}
		if h.idMaps == nil {
			h.idMaps = map[owner]*os.File{}
		}
		h.idMaps[from] = namespace
	}
	return unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &unix.MountAttr{
		Attr_set: unix.MOUNT_ATTR_IDMAP | unix.MOUNT_ATTR_RDONLY, Userns_fd: uint64(h.idMaps[from].Fd()),
	})
}

// newIDMap returns a user namespace with one mapping. Only a process can make
// one, but it need not live: its namespace can be opened until it is reaped.
func newIDMap(from, to owner) (*os.File, error) {
	process, err := os.StartProcess(selfExe, []string{"idmap"}, &os.ProcAttr{
		Env: resident.ExitEnv(),
		Sys: &syscall.SysProcAttr{
			Cloneflags:  unix.CLONE_NEWUSER,
			UidMappings: []syscall.SysProcIDMap{{ContainerID: from.uid, HostID: to.uid, Size: 1}},
			GidMappings: []syscall.SysProcIDMap{{ContainerID: from.gid, HostID: to.gid, Size: 1}},
		},
	})
	if err != nil {
		return nil, err
	}
	namespace, err := os.Open(fmt.Sprintf("/proc/%d/ns/user", process.Pid))
	_ = process.Kill()
	_, waitErr := process.Wait()
	return namespace, errors.Join(err, waitErr)
}

// explainStart adds the likely remedy to a failure to build a sandbox.
func explainStart(err error) error {
	if fault.Remedy(err) != "" {
		return err
	}
	cause, remedy := startHint(isRoot(), readSetting)
	return fault.Errorf("cannot build the sandbox: %w%s", err, cause).Hint(remedy)
}

func startHint(root bool, setting func(path string) string) (cause, remedy string) {
	// AppArmor moves a process without a profile into a restricted one only
	// once it has made the namespace, so any later step may be what fails.
	profile := setting("/proc/self/attr/current")
	switch {
	case !root && setting("/proc/sys/kernel/apparmor_restrict_unprivileged_userns") == "1" && !strings.HasSuffix(profile, " (unconfined)"):
		return "; AppArmor restricts user namespaces on this host",
			"run `make apparmor` in the source folder to install a profile for this binary, or install the package, which has one"
	case setting("/proc/sys/user/max_user_namespaces") == "0":
		return "; user namespaces are turned off", "raise the sysctl user.max_user_namespaces"
	case !root && setting("/proc/sys/kernel/unprivileged_userns_clone") == "0":
		return "; ordinary users may not make user namespaces", "set the sysctl kernel.unprivileged_userns_clone to 1"
	default:
		return "", "the sandbox needs Linux 5.15 or later with user namespaces; `supervisor doctor` checks each layer"
	}
}

// readSetting returns a one-line file of the kernel's, or "" if there is none.
func readSetting(path string) string {
	data, _ := os.ReadFile(path)
	return strings.TrimSpace(string(data))
}
