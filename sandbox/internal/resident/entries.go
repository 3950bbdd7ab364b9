package resident

import (
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path"
	"runtime/debug"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

// What one request does at most, so that init is soon free for others.
const (
	pageBytes   = 2 << 20
	removeSlice = 1000
)

// serveFile answers a request that has FileArgs. A file's content never passes
// through init, which only opens it.
func (s *server) serveFile(l *lane, request *wire.Request, fds []int) error {
	name, args := string(request.Path), request.File
	var reply wire.Reply
	var err error
	fd := -1
	switch request.Op {
	case wire.OpStat:
		reply, err = statEntry(name, args.Follow)
	case wire.OpReadDir:
		reply, err = readEntries(name, string(args.Other))
	case wire.OpOpen:
		fd, err = openToRead(name)
	case wire.OpDraft:
		fd, reply, err = openDraft(name, args.Follow)
	case wire.OpCommit:
		if err = setMode(name, args); err == nil {
			err = s.move(l, name, string(args.Other))
		}
	case wire.OpMkdir:
		err = makeFolder(name, args.Deep)
	case wire.OpSymlink:
		err = inParent(name, func(dir int, base string) error { return unix.Symlinkat(string(args.Other), dir, base) })
	case wire.OpSetMode:
		err = setMode(name, args)
	case wire.OpMove:
		err = s.move(l, name, string(args.Other))
	case wire.OpRemove:
		reply.More, err = remove(name, args.Deep)
	case wire.OpWatch:
		reply, err = addWatch(fds, name, args)
	case wire.OpSocket:
		family, kind := unix.AF_INET, unix.SOCK_STREAM
		switch args.Mode {
		case wire.TCP6:
			family = unix.AF_INET6
		case wire.UDP4:
			kind = unix.SOCK_DGRAM
		}
		fd, err = unix.Socket(family, kind|unix.SOCK_CLOEXEC, 0)
	default:
		err = unix.ENOSYS
	}
	if reply.Total > 2000 {
		defer debug.FreeOSMemory() // an idle session must stay small
	}
	if fd < 0 {
		return answer(l.socket, request, &reply, err)
	}
	defer wire.Close(fd)
	return answer(l.socket, request, &reply, err, fd)
}

// inParent calls f with the folder that holds a name.
func inParent(name string, f func(dir int, base string) error) error {
	parent, base := path.Split(strings.TrimRight(name, "/"))
	if base == "" || base == "." || base == ".." {
		return unix.EINVAL
	}
	dir, err := openChecked(parent+".", unix.O_PATH|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer wire.Close(dir)
	return f(dir, base)
}

// describe is the entry of a name of any kind, within the bounds of openPlain.
func describe(dir int, name string, follow bool) (wire.Entry, error) {
	how := unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_MAGICLINKS}
	if !follow {
		how.Flags |= unix.O_NOFOLLOW
	}
	fd, err := unix.Openat2(dir, name, &how)
	if err != nil {
		return wire.Entry{}, err
	}
	defer wire.Close(fd)
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || ofProcess(fd) {
		return wire.Entry{}, errNotPlain
	}
	entry := wire.Entry{Name: []byte(path.Base(name)), Mode: stat.Mode, Size: stat.Size, Time: stat.Mtim.Nano()}
	if stat.Mode&unix.S_IFMT == unix.S_IFLNK && !follow {
		var target [unix.PathMax]byte
		n, err := unix.Readlinkat(fd, "", target[:])
		if err != nil {
			return wire.Entry{}, err
		}
		end, _ := describe(dir, name, true) // zero if it leads nowhere
		entry.Target, entry.TargetMode = append([]byte(nil), target[:n]...), end.Mode
	}
	return entry, nil
}

func statEntry(name string, follow bool) (wire.Reply, error) {
	entry, err := describe(unix.AT_FDCWD, name, follow)
	return wire.Reply{Entries: []wire.Entry{entry}}, err
}

func readEntries(name, after string) (wire.Reply, error) {
	folder, err := openPlain(name, os.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return wire.Reply{}, err
	}
	defer folder.Close()
	names, err := readFolder(folder, maxNames)
	reply, size := wire.Reply{Total: len(names)}, 0
	for _, each := range names {
		if each.Name() <= after {
			continue
		}
		if reply.More = size > pageBytes; reply.More {
			break
		}
		switch entry, err := describe(int(folder.Fd()), each.Name(), false); {
		case err == nil:
			reply.Entries, size = append(reply.Entries, entry), size+64+len(entry.Name)+len(entry.Target)
		case !errors.Is(err, unix.ENOENT): // it is there, and no more can be said
			reply.Entries, size = append(reply.Entries, wire.Entry{Name: []byte(each.Name())}), size+64+len(each.Name())
		}
	}
	return reply, err
}

func openToRead(name string) (int, error) {
	file, err := openPlain(name, os.O_RDONLY)
	if err != nil {
		return -1, err
	}
	defer file.Close()
	return unix.FcntlInt(file.Fd(), unix.F_DUPFD_CLOEXEC, 0)
}

// openDraft makes the file that will take a name's place, with the permissions
// of the one that has it now, or else a change of owner that changes nothing.
func openDraft(name string, follow bool) (fd int, reply wire.Reply, err error) {
	if strings.HasSuffix(name, "/") {
		return -1, reply, unix.EISDIR
	}
	if follow {
		if name, err = realName(name); err != nil {
			return -1, reply, err
		}
	}
	parent, _ := path.Split(name)
	draft := parent + wire.DraftPrefix + strconv.FormatUint(rand.Uint64(), 36)
	old, err := describe(unix.AT_FDCWD, name, false)
	switch {
	case errors.Is(err, unix.ENOENT):
		draft, err = draft+wire.DraftOfNew, os.MkdirAll(parent+".", 0o777)
	case old.Mode&unix.S_IFMT == unix.S_IFDIR:
		err = unix.EISDIR
	}
	if err != nil {
		return -1, reply, err
	}
	switch fd, err = openChecked(draft, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL); {
	case err != nil:
	case old.Mode&unix.S_IFMT == unix.S_IFREG:
		err = unix.Fchmod(fd, old.Mode&0o777)
	default:
		// E2B gives every upload to the user, and its clients count the event. The
		// file is the user's already, so a file system without owners may refuse.
		_ = unix.Fchown(fd, unix.Getuid(), -1)
	}
	return fd, wire.Reply{Names: wire.Bytes([]string{draft, name})}, err
}

// realName resolves the links in the name of something that exists.
func realName(name string) (string, error) {
	fd, err := openChecked(name, unix.O_PATH)
	if errors.Is(err, unix.ENOENT) {
		return name, nil
	} else if err != nil {
		return "", err
	}
	defer wire.Close(fd)
	return os.Readlink(ownFD(fd))
}

func ownFD(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

func setMode(name string, args *wire.FileArgs) error {
	if args.Time == 0 {
		return nil
	}
	fd, err := openChecked(name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer wire.Close(fd)
	times := []unix.Timespec{{Nsec: unix.UTIME_OMIT}, unix.NsecToTimespec(args.Time)}
	if err := unix.UtimesNanoAt(unix.AT_FDCWD, ownFD(fd), times, 0); err != nil {
		return err
	}
	return unix.Chmod(ownFD(fd), args.Mode&0o777)
}

func makeFolder(name string, parents bool) error {
	if _, err := describe(unix.AT_FDCWD, name, false); err == nil {
		return unix.EEXIST
	}
	if parent, _ := path.Split(strings.TrimRight(name, "/")); parents {
		if err := os.MkdirAll(parent+".", 0o777); err != nil {
			return err
		}
	}
	return inParent(name, func(dir int, base string) error { return unix.Mkdirat(dir, base, 0o777) })
}

// move renames as a command would, a folder of the real workspace included.
func (s *server) move(l *lane, from, to string) error {
	return inParent(from, func(fromDir int, fromBase string) error {
		return inParent(to, func(toDir int, toBase string) error {
			err := rename(fromDir, fromBase, toDir, toBase, 0)
			if errors.Is(err, unix.EXDEV) && mountOf(fromDir) == mountOf(toDir) {
				makeMovable(fromDir, fromBase, func() bool {
					if err := s.step(true); err != nil {
						quit(err)
					}
					// All that can come on the lane meanwhile is a kill.
					killed, _ := unix.Poll([]unix.PollFd{{Fd: int32(l.socket), Events: unix.POLLIN}}, 0)
					return killed <= 0
				})
				err = rename(fromDir, fromBase, toDir, toBase, 0)
			}
			return err
		})
	})
}

func mountOf(fd int) uint64 {
	var stat unix.Statx_t
	_ = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_MNT_ID, &stat) // it cannot fail on a descriptor
	return stat.Mnt_id
}

var errMore = errors.New("there is more to remove")

// remove reports whether it must be called again.
func remove(name string, deep bool) (more bool, err error) {
	budget := removeSlice
	err = inParent(name, func(dir int, base string) error {
		if !deep {
			return unlink(dir, base)
		}
		return removeTree(dir, base, 0, &budget)
	})
	if errors.Is(err, errMore) {
		return true, nil
	}
	return false, err
}

func unlink(dir int, name string) error {
	err := unix.Unlinkat(dir, name, 0)
	if errors.Is(err, unix.EISDIR) {
		err = unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
	}
	return err
}

func removeTree(dir int, name string, depth int, budget *int) error {
	if *budget--; *budget < 0 {
		return errMore
	}
	if err := unlink(dir, name); !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	if depth > maxMoveDepth {
		return unix.ELOOP
	}
	fd, err := unix.Openat(dir, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	folder := os.NewFile(uintptr(fd), name)
	defer folder.Close()
	names, err := folder.Readdirnames(removeSlice)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for _, each := range names {
		if err := removeTree(fd, each, depth+1, budget); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return unlink(dir, name)
}

func addWatch(fds []int, name string, args *wire.FileArgs) (reply wire.Reply, err error) {
	if len(fds) != 1 {
		return reply, unix.EBADF
	}
	flags := os.O_RDONLY | unix.O_DIRECTORY
	if !args.Follow {
		flags |= unix.O_NOFOLLOW
	}
	folder, err := openPlain(name, flags)
	if err != nil {
		return reply, err
	}
	defer folder.Close()
	watch, err := unix.InotifyAddWatch(fds[0], ownFD(int(folder.Fd())), args.Mode)
	if reply.Size = int64(watch); err != nil || !args.Deep {
		return reply, err
	}
	entries, err := readFolder(folder, maxNames)
	for _, entry := range entries {
		if reply.Total++; entry.IsDir() {
			reply.Names = append(reply.Names, []byte(entry.Name()))
		}
	}
	return reply, err
}
