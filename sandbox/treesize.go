package sandbox

import (
	"errors"
	"io"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

const (
	leastSize = 512 // an empty file takes an inode and a name
	// maxTreeDepth bounds the descriptors of a walk. What lies deeper could be
	// anything, and so is taken for boundless.
	maxTreeDepth = 4096
	boundless    = 1 << 60
)

// treeSize adds up the files beneath root, and reports whether it saw them all.
// With unlock, a folder that its owner may not read is opened up meanwhile.
func treeSize(root string, unlock bool) (size int64, whole bool) {
	w := sizeWalk{unlock: unlock, whole: true, linked: map[uint64]bool{}}
	w.add(unix.AT_FDCWD, root, 0)
	return w.size, w.whole
}

// A sizeWalk goes by descriptors, since a path may be longer than the kernel takes.
type sizeWalk struct {
	unlock, whole bool
	size          int64
	linked        map[uint64]bool
}

func (w *sizeWalk) add(parent int, name string, depth int) {
	var stat unix.Stat_t
	err := unix.Fstatat(parent, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	switch {
	case err != nil:
	case depth > maxTreeDepth:
		w.size = boundless
	case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
		w.count(&stat)
		err = w.enter(parent, name, stat.Mode, depth)
	case w.linked[stat.Ino]:
		w.size += leastSize
	default:
		if w.count(&stat); stat.Nlink > 1 {
			w.linked[stat.Ino] = true
		}
	}
	w.whole = w.whole && (err == nil || errors.Is(err, unix.ENOENT))
}

// count takes a sparse file in full, as it will be when it is copied out.
func (w *sizeWalk) count(stat *unix.Stat_t) {
	w.size = min(w.size+min(max(stat.Size, stat.Blocks*512, leastSize), boundless), boundless)
}

func (w *sizeWalk) enter(parent int, name string, mode uint32, depth int) error {
	const folder = unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	if w.unlock && mode&readAndSearch != readAndSearch {
		fd, err := unix.Openat(parent, name, folder|unix.O_PATH, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		defer unlockFolder(fd)()
	}
	fd, err := unix.Openat(parent, name, folder|unix.O_RDONLY, 0)
	if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), name)
	defer dir.Close()
	for {
		names, err := dir.Readdirnames(1024)
		for _, name := range names {
			w.add(fd, name, depth+1)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

const readAndSearch = unix.S_IRUSR | unix.S_IXUSR

// unlockFolder lets a folder's owner walk it until relock is called. That leaves
// alone a mode which a command has set meanwhile.
func unlockFolder(fd int) (relock func()) {
	path := "/proc/self/fd/" + strconv.Itoa(fd)
	var before, now unix.Stat_t
	if unix.Fstat(fd, &before) != nil || unix.Chmod(path, before.Mode|readAndSearch) != nil {
		return func() {} // the walk then fails, and says so
	}
	return func() {
		if unix.Fstat(fd, &now) == nil && now.Mode == before.Mode|readAndSearch {
			_ = unix.Chmod(path, before.Mode)
		}
	}
}
