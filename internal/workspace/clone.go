package workspace

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
)

// A cloner copies an upper folder so that overlayfs reads the copy as it did the original.
//
// In a checkpoint every name is open to its owner and has no setuid bit, so that it can
// be read without being changed. The modes that this alters are kept in modes.
type cloner struct {
	ctx context.Context
	// saving says that the copy is a checkpoint. Otherwise the original is one.
	saving  bool
	modes   map[Path]uint32
	stepped func()
	// room is how far size may grow.
	size, room int64

	root   *folder
	linked map[uint64]original // by inode
	budget                     // of the two maps
	buffer []byte
}

// An original is the first name of a file that has several.
type original struct {
	path Path
	stamp
}

// diskReserve is left for the audit log, as it is by a command.
const diskReserve = 128 << 20

var (
	errNoRoom = errors.New("no room")
	errNoDisk = fault.TooLarge.Of(fault.New("the state folder's disk is too full for a copy of the changes").
			Hint("free some space, or remove a checkpoint with: supervisor workspace forget NAME"))
)

// upper copies the upper folder of one stage, if it has one, to another.
func (c *cloner) upper(from, to string) error {
	source, err := openFolder(from, true)
	if err != nil {
		return ignore(err, unix.ENOENT)
	}
	defer source.close()
	if c.root, err = openFolder(to, true); err != nil {
		return err
	}
	defer c.root.close()
	c.linked, c.buffer = map[uint64]original{}, make([]byte, 64<<10) // XATTR_LIST_MAX and XATTR_SIZE_MAX
	return c.clone(source, c.root, upperName, 0)
}

// clone copies a name again if a process changes it meanwhile, and takes what it
// has at the third try.
func (c *cloner) clone(from, to *folder, p Path, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	for tries := 3; ; tries-- {
		var stat unix.Stat_t
		if err := cmp.Or(c.ctx.Err(), unix.Fstatat(from.fd, p.name(), &stat, unix.AT_SYMLINK_NOFOLLOW)); err != nil {
			return ignore(err, unix.ENOENT)
		}
		size := c.size
		if c.size += c.weight(&stat); c.size > c.room {
			return errNoRoom
		}
		err := c.copy(from, to, p, &stat, depth)
		// A process may have changed what was weighed, so a new file counts as what it took.
		var made unix.Stat_t
		if err == nil && unix.Fstatat(to.fd, p.name(), &made, unix.AT_SYMLINK_NOFOLLOW) == nil && stampOf(&made).Type == File && made.Nlink == 1 {
			if c.size = max(c.size, size+made.Blocks*512); c.size > c.room {
				return errNoRoom
			}
		}
		c.stepped()
		if now, _ := from.stat(p.name()); err == nil && (now.Type == Folder || now.same(stampOf(&stat)) || tries == 1) {
			return nil
		} else if err != nil && (!errors.Is(err, errMoving) || tries == 1) {
			return err
		}
		if c.linked[stat.Ino].path == p {
			delete(c.linked, stat.Ino)
		}
		if err := to.removeAll(p.name()); err != nil {
			return err
		}
		if c.size = size; c.saving {
			delete(c.modes, p)
		}
	}
}

func (c *cloner) weight(stat *unix.Stat_t) int64 {
	const least = 512 // an inode and a name
	if _, shared := c.linked[stat.Ino]; shared {
		return least
	}
	return max(stat.Blocks*512, least)
}

func (c *cloner) copy(from, to *folder, p Path, stat *unix.Stat_t, depth int) (err error) {
	name, s := p.name(), stampOf(stat)
	if first, ok := c.linked[s.Inode]; ok && first.same(s) {
		return c.root.at(first.path, func(dir *folder, old string) error {
			if dir == nil {
				return errMoving
			}
			return unix.Linkat(dir.fd, old, to.fd, name, 0)
		})
	}
	switch s.Type {
	case Folder:
		err = c.folder(from, to, p, depth)
	case File:
		err = c.file(from, to, name)
	case Link:
		if _, err = copyContent(from, name, Link, to, name); errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EINVAL) {
			err = errMoving
		}
	default: // a whiteout, FIFO or socket
		err = unix.Mknodat(to.fd, name, stat.Mode&unix.S_IFMT, 0)
	}
	if err == nil && s.Type != Folder && s.Type != whiteout && stat.Nlink > 1 {
		c.linked[s.Inode], err = original{p, s}, c.spend(p)
	}
	if err == nil {
		err = unix.Fchownat(to.fd, name, int(stat.Uid), int(stat.Gid), unix.AT_SYMLINK_NOFOLLOW)
	}
	if err == nil {
		s.Mode, err = c.mode(p, s)
	}
	if err != nil {
		return err
	}
	return setModeAndTime(to, name, s.Type, s.Mode, stat.Mtim.Nano())
}

// mode returns that of the copy.
func (c *cloner) mode(p Path, s stamp) (uint32, error) {
	if kept, ok := c.modes[p]; ok && !c.saving {
		return kept, nil
	}
	open := s.Mode
	switch s.Type {
	case File:
		open = s.Mode&permissions | 0o400
	case Folder:
		open = s.Mode | ownerAll
	}
	if !c.saving || open == s.Mode {
		return s.Mode, nil
	}
	c.modes[p] = s.Mode
	return open, c.spend(p)
}

func (c *cloner) folder(from, to *folder, p Path, depth int) error {
	source, err := from.sub(p.name())
	if err != nil || source == nil {
		return cmp.Or(err, errMoving)
	}
	defer source.close()
	if err := cmp.Or(enoughDisk(to.fd, 0), unix.Mkdirat(to.fd, p.name(), ownerAll)); err != nil {
		return err
	}
	copied, err := to.sub(p.name())
	if err != nil || copied == nil {
		return cmp.Or(err, errMoving)
	}
	defer copied.close()
	names, err := source.names()
	if errors.Is(err, unix.ENOENT) {
		return errMoving
	}
	for _, name := range names {
		if err == nil {
			err = c.clone(source, copied, p.join(name), depth+1)
		}
	}
	if err != nil {
		return err
	}
	return c.attributes(source.fd, copied.fd)
}

func (c *cloner) file(from, to *folder, name string) error {
	defer from.lift(name, File, 0o400)() // reading its attributes takes that too
	source, err := from.file(name)
	if ignore(err, unix.ENOENT, unix.ELOOP, unix.ENXIO) == nil && err != nil {
		return errMoving
	} else if err != nil {
		return err
	}
	defer source.Close()
	fd, err := unix.Openat(to.fd, name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
	if err != nil {
		return err
	}
	copied := os.NewFile(uintptr(fd), name)
	if unix.IoctlFileClone(fd, int(source.Fd())) != nil {
		err = c.extents(source, copied)
	}
	if err == nil {
		err = c.attributes(int(source.Fd()), fd)
	}
	return cmp.Or(err, copied.Close())
}

// extents copies the data and leaves the holes. What is appended meanwhile stays out.
func (c *cloner) extents(source, copied *os.File) error {
	size, err := source.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	const piece = 32 << 20
	for at := int64(0); at < size; {
		start, err := source.Seek(at, unix.SEEK_DATA)
		end := start
		if err == nil {
			end, err = source.Seek(start, unix.SEEK_HOLE)
		}
		if errors.Is(err, unix.ENXIO) || start >= size {
			break
		}
		at = min(max(end, start+1), size, start+piece)
		if err := cmp.Or(err, c.ctx.Err(), enoughDisk(int(copied.Fd()), at-start)); err != nil {
			return err
		}
		_, err = source.Seek(start, io.SeekStart)
		if err == nil {
			_, err = copied.Seek(start, io.SeekStart)
		}
		if err == nil {
			_, err = io.CopyN(copied, source, at-start)
		}
		if ignore(err, io.EOF) != nil {
			return err
		}
	}
	return copied.Truncate(size)
}

func enoughDisk(fd int, bytes int64) error {
	var system unix.Statfs_t
	if unix.Fstatfs(fd, &system) == nil && system.Blocks > 0 && int64(system.Bavail)*system.Bsize < bytes+diskReserve {
		return errNoDisk
	}
	return nil
}

// attributes copies overlayfs's marks, the user's own attributes and then the access
// lists, which may take away the leave to write the others.
func (c *cloner) attributes(source, copied int) error {
	n, err := unix.Flistxattr(source, c.buffer)
	if err != nil {
		return ignore(err, unix.ENOTSUP)
	}
	names := strings.Split(string(c.buffer[:n]), "\x00")
	slices.Sort(names)
	for _, name := range slices.Backward(names) {
		if !strings.HasPrefix(name, "user.") && !strings.HasPrefix(name, "system.posix_acl_") {
			continue
		}
		if n, err = unix.Fgetxattr(source, name, c.buffer); err == nil {
			err = unix.Fsetxattr(copied, name, c.buffer[:n], 0)
		}
		if ignore(err, unix.ENODATA) != nil {
			return err
		}
	}
	return nil
}
