package sandbox

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
)

// A cover is one name in a mask's layer. The zero value is a whiteout, which
// unlike a mount holds when the host replaces the file.
type cover struct {
	kind uint32 // S_IFDIR, S_IFREG, S_IFLNK, or 0
	// It stands in front of the host's, so it copies that one's mode and time.
	mode     uint32
	modified int64
	content  string
}

// A layer is the top one of a view.
type layer struct {
	scratch int
	dir     string // within scratch
	made    map[string]cover
	// passages are the folders that it has from the start, and must keep.
	passages []string
}

// plus returns what the layer has, and all of want that fits beside it.
func (l *layer) plus(want map[string]cover) map[string]cover {
	both := maps.Clone(want)
	maps.Copy(both, l.made)
	maps.DeleteFunc(both, func(path string, _ cover) bool {
		for dir := filepath.Dir(path); dir != "."; dir = filepath.Dir(dir) {
			if c, ok := l.made[dir]; ok && c.kind != unix.S_IFDIR {
				return true
			}
		}
		return false
	})
	return both
}

// write changes what differs from want, which holds the parents of all in it.
func (l *layer) write(want map[string]cover) error {
	var gone, added []string
	touched := map[string]bool{}
	kept := func(a, b cover) bool { return a == b || a.kind == unix.S_IFDIR && b.kind == unix.S_IFDIR }
	for path, was := range l.made {
		if now, ok := want[path]; !ok || !kept(was, now) {
			gone, touched[filepath.Dir(path)] = append(gone, path), true
		}
	}
	for path, now := range want {
		was, ok := l.made[path]
		if path != "." && (!ok || !kept(was, now)) {
			added, touched[filepath.Dir(path)] = append(added, path), true
		}
		if was != now {
			touched[path] = true
		}
	}
	for _, path := range l.passages {
		if c, ok := want[path]; ok && c.kind != unix.S_IFDIR {
			return fault.Errorf("cannot hide %q, since the workspace or a mount lies in it", path).Hint("mount a narrower folder, or add its name to reveal")
		}
	}
	isPassage := func(path string) bool { return slices.Contains(l.passages, path) }
	gone, added = slices.DeleteFunc(gone, isPassage), slices.DeleteFunc(added, isPassage)
	slices.Sort(gone)
	slices.Sort(added)
	for _, path := range slices.Backward(gone) {
		flags := 0
		if l.made[path].kind == unix.S_IFDIR {
			flags = unix.AT_REMOVEDIR
		}
		if err := unix.Unlinkat(l.scratch, l.dir+"/"+path, flags); err != nil {
			return err
		}
	}
	for _, path := range added {
		if err := l.add(l.dir+"/"+path, want[path]); err != nil {
			return fault.Errorf("cannot hide %q: %w", path, err).Hint("move it out of the folder, or add its name to reveal")
		}
	}
	l.made = want
	for path := range touched {
		if err := l.dress(l.dir+"/"+path, want[path]); err != nil {
			return err
		}
	}
	return nil
}

func (l *layer) add(path string, c cover) error {
	switch c.kind {
	case unix.S_IFDIR:
		return unix.Mkdirat(l.scratch, path, 0o700)
	case unix.S_IFLNK:
		return unix.Symlinkat(c.content, l.scratch, path)
	case unix.S_IFREG:
		fd, err := unix.Openat(l.scratch, path, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		if err != nil {
			return err
		}
		file := os.NewFile(uintptr(fd), path)
		_, err = file.WriteString(c.content)
		return errors.Join(err, file.Close())
	}
	return unix.Mknodat(l.scratch, path, unix.S_IFCHR, 0)
}

// dress sets a cover's mode and time.
func (l *layer) dress(path string, c cover) (err error) {
	switch c.kind {
	case 0:
		return nil
	case unix.S_IFDIR:
		err = unix.Fchmodat(l.scratch, path, c.mode|0o700, 0)
	case unix.S_IFREG:
		err = unix.Fchmodat(l.scratch, path, c.mode, 0)
	}
	when := unix.NsecToTimespec(c.modified)
	return errors.Join(err, unix.UtimesNanoAt(l.scratch, path, []unix.Timespec{when, when}, unix.AT_SYMLINK_NOFOLLOW))
}

// asHostOwner runs f with hostOwner's file ids. Root's own do not exist in the
// sandbox's user namespace, so it can create nothing in a tmpfs of that.
func asHostOwner(f func() error) error {
	if !isRoot() {
		return f()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	// These calls affect one thread. If they fail, so does f.
	gid, _ := unix.SetfsgidRetGid(hostOwner().gid)
	uid, _ := unix.SetfsuidRetUid(hostOwner().uid)
	err := f()
	return errors.Join(err, unix.Setfsuid(uid), unix.Setfsgid(gid))
}
