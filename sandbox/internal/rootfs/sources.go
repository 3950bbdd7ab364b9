package rootfs

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/sandbox/internal/wire"
)

// addSources mounts the configured folders and files.
func (b *builder) addSources() error {
	sources := slices.Clone(b.layout.Sources)
	paths, stages := slices.Clone(b.sources[:len(sources)]), b.sources[len(sources):]
	for target, data := range b.layout.Files {
		name := "file" + strconv.Itoa(len(paths))
		if err := os.WriteFile(name, data, 0o644); err != nil {
			return err
		}
		sources, paths = append(sources, wire.Source{Path: target, Target: target}), append(paths, name)
	}
	targets, err := makeTargets(sources)
	if err == nil {
		err = fixParents(targets)
	}
	if err != nil {
		return err
	}
	for i, source := range sources {
		// A link in a folder mounted earlier must not steer this mount.
		if real, err := filepath.EvalSymlinks(targets[i]); err != nil || real != targets[i] {
			return fault.Errorf("%s lies in another mount and is missing there, or is a link", source.Target).
				Hint("create it there, or choose another target")
		}
		switch {
		case !source.Folder:
			err = bind(paths[i], targets[i], unix.MOUNT_ATTR_RDONLY)
		case source.Stage != "":
			err, stages = b.addFolder(i, targets[i], stages[0]), stages[1:]
		default:
			err = b.addFolder(i, targets[i], "")
		}
		if err != nil {
			return fmt.Errorf("cannot show %s in the sandbox: %w", source.Path, err)
		}
	}
	return nil
}

// fixParents makes a mount point of each folder in /tmp that leads to a target.
// A command could otherwise rename one, and put files of its own at the path of
// a read-only mount.
func fixParents(targets []string) error {
	parents := map[string]bool{}
	for _, target := range targets {
		for dir := filepath.Dir(target); strings.HasPrefix(dir, Root+"/tmp/"); dir = filepath.Dir(dir) {
			parents[dir] = true
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(parents)) {
		if err := bind(dir, dir, 0); err != nil {
			return err
		}
	}
	return nil
}

// addFolder mounts source i as an overlay. A bind would let a command use the
// host's sockets and FIFOs in it, even read-only; an overlay has inodes of its
// own. Its top layer, the mask, is where the supervisor hides names.
func (b *builder) addFolder(i int, target, stage string) error {
	for _, dir := range append([]string{""}, b.layout.Passages(i)...) {
		var stat unix.Stat_t
		if err := unix.Stat(b.sources[i]+"/"+dir, &stat); err != nil && dir == "" {
			return err
		} // addSources reports a missing passage
		dir = Mask(i) + "/" + dir
		if err := errors.Join(unix.Mkdir(dir, 0o700), unix.Chmod(dir, stat.Mode&0o777|0o700)); err != nil {
			return err
		}
	}
	handle, err := mountOverlay(Mask(i)+":"+b.sources[i], stage, target)
	if errors.Is(err, unix.EINVAL) {
		return fault.Errorf("overlayfs refused it: %w", err).
			Hint("use a folder that has no other file system mounted inside it, and keep the state folder on a local disk")
	}
	b.handles = append(b.handles, handle)
	return err
}

// mountOverlay returns the overlay's configuration descriptor. Without a
// stage it is read-only.
func mountOverlay(lower, stage, target string) (int, error) {
	config, err := unix.Fsopen("overlay", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return -1, fault.Errorf("overlayfs is not available: %w", err).Hint("sudo modprobe overlay")
	}
	// xino keeps inode numbers steady and on one device, as find and du expect.
	options := [][2]string{{"source", "overlay"}, {"lowerdir", lower}, {"xino", "on"}}
	attributes := unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV
	if stage == "" {
		attributes |= unix.MOUNT_ATTR_RDONLY
	} else {
		options = append(options, [][2]string{
			{"upperdir", stage + "/upper"}, {"workdir", stage + "/work"}, {"index", "off"}, {"metacopy", "off"},
		}...)
	}
	for _, option := range options {
		if err := unix.FsconfigSetString(config, option[0], option[1]); err != nil {
			return -1, fmt.Errorf("%s: %w", option[0], err)
		}
	}
	if err := errors.Join(unix.FsconfigSetFlag(config, "userxattr"), unix.FsconfigCreate(config)); err != nil {
		return -1, err
	}
	mount, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, attributes)
	if err != nil {
		return -1, err
	}
	defer wire.Close(mount)
	return config, unix.MoveMount(mount, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH)
}

// makeTargets returns a mount point for each source, making those that are
// missing.
func makeTargets(sources []wire.Source) ([]string, error) {
	targets := make([]string, len(sources))
	blocked := map[string]bool{} // in a read-only folder; true for a folder
	for i, source := range sources {
		target, err := securejoin.SecureJoin(Root, source.Target)
		if err != nil {
			return nil, err
		}
		targets[i] = target
		if _, err := os.Lstat(target); err == nil {
			continue
		}
		if err := makeMountPoint(target, source.Folder); errors.Is(err, unix.EROFS) {
			blocked[target] = source.Folder
		} else if err != nil {
			return nil, err
		}
	}
	return targets, graft(blocked)
}

// graft makes mount points inside the host's read-only folders, such as
// /usr/lib for a GPU's libraries, by laying a layer over each such folder.
func graft(points map[string]bool) error {
	parents := map[string]bool{}
	for point := range points {
		parent := point
		for unix.Access(parent, unix.F_OK) != nil {
			parent = filepath.Dir(parent)
		}
		parents[parent] = true
	}
	// Outer folders sort first and take the points of those within them,
	// for overlays stack only two deep.
	for i, parent := range slices.Sorted(maps.Keys(parents)) {
		layer, used := "graft"+strconv.Itoa(i), false
		for point, folder := range points {
			if rest, ok := strings.CutPrefix(point, parent+"/"); ok {
				if err := makeMountPoint(layer+"/"+rest, folder); err != nil {
					return err
				}
				delete(points, point)
				used = true
			}
		}
		if !used {
			continue
		}
		if _, err := mountOverlay(layer+":"+parent, "", parent); err != nil {
			return fmt.Errorf("make room in %s: %w", parent[len(Root):], err)
		}
	}
	return nil
}
