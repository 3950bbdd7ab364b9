package resident

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// An overlay in a user namespace cannot rename a folder of its lower layer, and
// answers EXDEV. So init sees each rename first, and rebuilds such a folder
// under its own name in the upper layer. The caller's own call then goes on.
// Init can do nothing here that the command could not, so races gain nothing,
// and after any failure the command gets the kernel's answer as before.

// ownRename, as the sixth argument that no rename has, passes the filter.
const ownRename = 0x5e1f0e4a

// maxMoveDepth is deeper than any diff goes.
const maxMoveDepth = 256

func rename(from int, name string, to int, newName string, flags uintptr) error {
	oldPointer, oldErr := unix.BytePtrFromString(name)
	newPointer, newErr := unix.BytePtrFromString(newName)
	if err := errors.Join(oldErr, newErr); err != nil {
		return err
	}
	if _, _, errno := unix.Syscall6(unix.SYS_RENAMEAT2, uintptr(from), uintptr(unsafe.Pointer(oldPointer)),
		uintptr(to), uintptr(unsafe.Pointer(newPointer)), flags, ownRename); errno != 0 {
		return errno
	}
	return nil
}

// An operand is one of the two names in a command's rename.
type operand struct {
	start string // the folder in /proc that a relative path starts at
	path  string
}

func (s *server) prepareRename(c *command, n *wire.Call) {
	process := "/proc/" + strconv.Itoa(int(n.Pid))
	memory, err := unix.Open(process+"/mem", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return
	}
	defer wire.Close(memory)
	args, here := n.Args, int64(unix.AT_FDCWD)
	if n.Number == wire.SysRename {
		args = [6]uint64{uint64(here), args[0], uint64(here), args[1]}
	}
	from := readOperand(process, memory, args[0], args[1])
	exchange := n.Number == unix.SYS_RENAMEAT2 && args[4]&unix.RENAME_EXCHANGE != 0
	if !exchange && !from.isFolder() {
		return
	}
	to := readOperand(process, memory, args[2], args[3])
	fromDir, fromMount := from.openParent()
	toDir, toMount := to.openParent()
	defer wire.Close(fromDir, toDir)
	if fromMount == 0 || fromMount != toMount {
		return
	}
	// Copying may take long, so init does its other work between the files.
	wanted := func() bool {
		if err := s.step(true); err != nil {
			quit(err)
		}
		return c != nil && !c.ending
	}
	if from.isFolder() {
		makeMovable(fromDir, path.Base(from.path), wanted)
	}
	if exchange && to.isFolder() {
		makeMovable(toDir, path.Base(to.path), wanted)
	}
}

func readOperand(process string, memory int, dir, address uint64) operand {
	var buffer [unix.PathMax]byte
	n, _ := unix.Pread(memory, buffer[:], int64(address)) // an empty path is no folder
	text, _, _ := bytes.Cut(buffer[:max(n, 0)], []byte{0})
	o := operand{process + "/fd/" + strconv.Itoa(int(int32(dir))), strings.TrimRight(string(text), "/")}
	switch {
	case path.IsAbs(o.path):
		o.start = "/"
	case int32(dir) == unix.AT_FDCWD:
		o.start = process + "/cwd"
	}
	return o
}

func (o operand) isFolder() bool {
	var stat unix.Stat_t
	name := path.Base(o.path)
	return name != "." && name != ".." && unix.Lstat(o.start+"/"+o.path, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFDIR
}

// openParent returns the folder that holds the name, and the id of its mount if
// that is an overlay.
func (o operand) openParent() (dir int, mount uint64) {
	start, err := unix.Open(o.start, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, 0
	}
	defer wire.Close(start)
	parent, _ := path.Split(o.path)
	dir, err = unix.Openat2(start, parent+".", &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS})
	var system unix.Statfs_t
	var stat unix.Statx_t
	if err != nil || unix.Fstatfs(dir, &system) != nil || system.Type != unix.OVERLAYFS_SUPER_MAGIC ||
		unix.Statx(dir, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &stat) != nil {
		return dir, 0
	}
	return dir, stat.Mnt_id
}

// copyUp brings a name into the upper layer, and changes nothing else.
func copyUp(dir int, name string) error {
	return unix.Fchownat(dir, name, -1, -1, unix.AT_SYMLINK_NOFOLLOW)
}

func makeMovable(dir int, name string, wanted func() bool) {
	// A folder that is in both layers has one link. So has any folder on btrfs,
	// and only a rename that must fail either way can tell those apart.
	var stat unix.Stat_t
	if copyUp(dir, name) != nil || unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW) != nil || stat.Nlink != 1 {
		return
	}
	spare := ".supervisor-move-" + strconv.FormatUint(rand.Uint64(), 36)
	if unix.Mkdirat(dir, spare, 0o700) != nil {
		return
	}
	stuck := unix.Mkdirat(dir, spare+"/full", 0o700) == nil && errors.Is(rename(dir, name, dir, spare, 0), unix.EXDEV)
	_ = errors.Join(unix.Unlinkat(dir, spare+"/full", unix.AT_REMOVEDIR), unix.Unlinkat(dir, spare, unix.AT_REMOVEDIR))
	// The copying comes first: it is what takes time, room, and so can fail.
	if stuck && copyUpAll(dir, name, 0, wanted) == nil {
		_ = rebuild(dir, name, dir, spare, 0, func() error { return rename(dir, spare, dir, name, 0) })
	}
}

// openFolder opens a folder on the same mount, and lists it.
func openFolder(dir int, name string, depth int) (*os.File, []os.DirEntry, error) {
	if depth > maxMoveDepth {
		return nil, nil, unix.ELOOP
	}
	fd, err := unix.Openat2(dir, name, &unix.OpenHow{
		Flags: unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	if err != nil {
		return nil, nil, err
	}
	folder := os.NewFile(uintptr(fd), name)
	entries, err := readFolder(folder, maxNames)
	if err != nil {
		return nil, nil, errors.Join(err, folder.Close())
	}
	return folder, entries, nil
}

func copyUpAll(dir int, name string, depth int, wanted func() bool) error {
	folder, entries, err := openFolder(dir, name, depth)
	if err != nil {
		return err
	}
	defer folder.Close()
	for _, entry := range entries {
		if !wanted() {
			return unix.ECANCELED
		}
		if err = copyUp(int(folder.Fd()), entry.Name()); err == nil && entry.IsDir() {
			err = copyUpAll(int(folder.Fd()), entry.Name(), depth+1, wanted)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rebuild moves all that a folder holds into a new one like it, and then calls
// finish to be rid of the old. If anything fails, it moves it all back.
func rebuild(from int, name string, to int, newName string, depth int, finish func() error) error {
	old, entries, err := openFolder(from, name, depth)
	if err != nil {
		return err
	}
	defer old.Close()
	var stat unix.Stat_t
	if err := errors.Join(unix.Fstat(int(old.Fd()), &stat), unix.Mkdirat(to, newName, 0o700)); err != nil {
		return err
	}
	made, _, err := openFolder(to, newName, depth)
	if err != nil {
		return errors.Join(err, unix.Unlinkat(to, newName, unix.AT_REMOVEDIR))
	}
	defer made.Close()
	oldFD, madeFD, mode := int(old.Fd()), int(made.Fd()), stat.Mode&^unix.S_IFMT
	if err = unix.Fchmod(oldFD, mode|0o700); err == nil {
		err = moveAll(oldFD, madeFD, entries, depth)
	}
	if err == nil {
		err = errors.Join(unix.UtimesNanoAt(to, newName, []unix.Timespec{stat.Atim, stat.Mtim}, unix.AT_SYMLINK_NOFOLLOW), unix.Fchmod(madeFD, mode))
	}
	if err == nil {
		err = finish()
	}
	if err == nil {
		return nil
	}
	_ = unix.Fchmod(madeFD, 0o700)
	if again, moved, err := openFolder(madeFD, ".", depth); err == nil {
		_ = errors.Join(moveAll(madeFD, oldFD, moved, depth), again.Close()) // what cannot go back stays in sight
	}
	return errors.Join(err, unix.Unlinkat(to, newName, unix.AT_REMOVEDIR), unix.Fchmod(oldFD, mode))
}

func moveAll(from, to int, entries []os.DirEntry, depth int) error {
	for _, entry := range entries {
		name := entry.Name()
		err := rename(from, name, to, name, unix.RENAME_NOREPLACE)
		// A folder that is not writable cannot change its parent either.
		if entry.IsDir() && (errors.Is(err, unix.EXDEV) || errors.Is(err, unix.EACCES)) {
			err = rebuild(from, name, to, name, depth+1, func() error { return unix.Unlinkat(from, name, unix.AT_REMOVEDIR) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}
