// Package rootfs assembles a sandbox's root folder. It runs in the sandbox's
// first process, which already has its own user and mount namespaces, just
// before libcontainer adds /proc and /dev and pivots into it.
package rootfs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/system"
	"agent-supervisor/sandbox/internal/wire"
)

// Root is where the root is assembled. Any folder that everyone can enter
// would do: it is covered in the new mount namespace only, and nothing is
// written to it.
const Root = "/tmp"

// Hostname is the name of every sandbox.
const Hostname = "sandbox"

// Mask names, within the scratch folder, the layer that lies over source i.
func Mask(i int) string { return "mask" + strconv.Itoa(i) }

// Serve builds what the supervisor asks for, and reports whether it could.
func Serve() bool {
	var request wire.Request
	trees, err := wire.Receive(wire.ControlFD, &request)
	if err != nil || request.Layout == nil {
		return false
	}
	b := builder{layout: request.Layout}
	if err := b.build(trees); err != nil {
		_ = wire.Send(wire.ControlFD, &wire.Reply{Error: err.Error()})
		return false
	}
	return wire.Send(wire.ControlFD, &wire.Reply{}, b.handles...) == nil
}

// builder works in a scratch tmpfs, its working directory, which holds the
// layers of overlays. The root is mounted over it, so the pivot leaves it
// behind, and no host path shows in an overlay's options.
type builder struct {
	layout  *wire.Layout
	sources []string // where each source, and then each writable folder, can be reached
	handles []int    // the scratch folder, then each folder's overlay
}

func (b *builder) build(trees []int) error {
	unix.Umask(0o022)
	if err := unix.Mount("", "/", "", unix.MS_PRIVATE|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("make mounts private: %w", err)
	}
	// Sources come first, since they may lie beneath Root.
	if len(trees) == 0 {
		if err := b.openSources(); err != nil {
			return err
		}
	}
	if err := b.enterScratch(); err != nil {
		return err
	}
	if err := b.attachTrees(trees); err != nil {
		return err
	}
	if err := mountTmpfs(Root, "mode=755,size=16m"); err != nil {
		return err
	}
	if err := addSystem(b.layout); err != nil {
		return err
	}
	if err := b.addWorkspace(); err != nil {
		return err
	}
	if err := b.addHome(); err != nil {
		return err
	}
	return b.addSources()
}

// addWorkspace makes /workspace: a mount point, an empty folder, or a link.
func (b *builder) addWorkspace() error {
	dir := b.layout.Workdir
	err := os.MkdirAll(Root+dir, 0o755)
	if err == nil && dir != wire.Workspace {
		err = os.Symlink(dir, Root+wire.Workspace)
	}
	if err != nil || slices.ContainsFunc(b.layout.Sources, func(s wire.Source) bool { return s.Target == dir }) {
		return err
	}
	return mountTmpfs(Root+dir, "ro,mode=755,size=4k")
}

func (b *builder) addHome() error {
	if b.layout.Home == "" {
		return nil
	}
	if err := os.MkdirAll(Root+wire.Home, 0o755); err != nil {
		return err
	}
	return bind(b.sources[len(b.sources)-1], Root+wire.Home, 0)
}

func (b *builder) openSources() error {
	var paths []string
	for _, source := range b.layout.Sources {
		paths = append(paths, source.Path)
	}
	for _, path := range append(paths, b.layout.Writable()...) {
		fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
		if err != nil {
			return fmt.Errorf("open %s: %w", path, err)
		}
		b.sources = append(b.sources, "/proc/self/fd/"+strconv.Itoa(fd))
	}
	return nil
}

func (b *builder) enterScratch() error {
	if err := mountTmpfs(Root, "mode=755,size=32m"); err != nil {
		return err
	}
	scratch, err := unix.Open(Root, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open the scratch folder: %w", err)
	}
	b.handles = append(b.handles, scratch)
	return unix.Fchdir(scratch)
}

// attachTrees mounts the detached trees that a supervisor running as root
// sends in place of paths.
func (b *builder) attachTrees(trees []int) error {
	for i, tree := range trees {
		name := "source" + strconv.Itoa(i)
		folder := i >= len(b.layout.Sources) || b.layout.Sources[i].Folder
		if err := makeMountPoint(name, folder); err != nil {
			return err
		}
		if err := unix.MoveMount(tree, "", unix.AT_FDCWD, name, unix.MOVE_MOUNT_F_EMPTY_PATH); err != nil {
			return fmt.Errorf("attach a source: %w", err)
		}
		b.sources = append(b.sources, name)
	}
	return nil
}

// addSystem adds what every sandbox has.
func addSystem(layout *wire.Layout) error {
	for _, dir := range []string{"/etc", "/tmp", "/sys", "/sys/fs", "/sys/fs/cgroup"} {
		if err := os.Mkdir(Root+dir, 0o755); err != nil {
			return err
		}
	}
	if err := mountTmpfs(Root+"/tmp", fmt.Sprintf("mode=1777,size=%d", layout.TmpSize)); err != nil {
		return err
	}
	for _, path := range system.Folders() {
		if link, err := os.Readlink(path); err == nil {
			if err := os.Symlink(link, Root+path); err != nil {
				return err
			}
		} else if err := share(path); err != nil {
			return err
		}
	}
	if err := errors.Join(inventEtc(layout), copyEtc(layout.Etc)); err != nil {
		return err
	}
	for _, path := range system.Files() {
		if err := share(path); err != nil {
			return err
		}
	}
	return nil
}

// share shows a host path at the same place, read-only, if the host has it
// and lets everyone read it.
func share(path string) error {
	info, err := os.Stat(path)
	if err != nil || !public(info) {
		return nil //nolint:nilerr // hosts differ in what they have
	}
	// What copyEtc has put there may be a link, which here leads to the host.
	switch copied, err := os.Lstat(Root + path); {
	case err != nil:
		if err := makeMountPoint(Root+path, info.IsDir()); err != nil {
			return err
		}
	case copied.Mode().Type() != info.Mode().Type():
		return nil
	}
	return bind(path, Root+path, unix.MOUNT_ATTR_RDONLY)
}

func makeMountPoint(path string, folder bool) error {
	if folder {
		return os.MkdirAll(path, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, nil, 0o644)
}

func mountTmpfs(target, options string) error {
	if err := unix.Mount("tmpfs", target, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, options); err != nil {
		return fmt.Errorf("mount a tmpfs: %w", err)
	}
	return nil
}

func bind(source, target string, attributes uint64) error {
	err := unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, "")
	if err == nil {
		err = unix.MountSetattr(unix.AT_FDCWD, target, unix.AT_RECURSIVE, &unix.MountAttr{
			Attr_set: attributes | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV,
		})
	}
	if err != nil {
		return fmt.Errorf("bind %s: %w", target[len(Root):], err)
	}
	return nil
}
