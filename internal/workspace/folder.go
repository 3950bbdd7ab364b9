package workspace

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// A folder is an open directory. Everything here reaches files through one, a
// name at a time, and so follows no link and enters no other mount. A nil
// folder reads as an empty one.
type folder struct {
	fd int
	// ours lets modes that shut the owner out be lifted while they are in the
	// way. It is never set on the real folder.
	ours    bool
	restore func()
}

func openFolder(path string, ours bool) (*folder, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	return &folder{fd: fd, ours: ours}, nil
}

func (f *folder) close() {
	if f == nil {
		return
	}
	if f.restore != nil {
		f.restore()
	}
	_ = unix.Close(f.fd)
}

func (f *folder) open(name string, flags int) (int, error) {
	if f == nil {
		return -1, unix.ENOENT
	}
	fd, err := unix.Openat2(f.fd, name, &unix.OpenHow{
		Flags:   uint64(flags | unix.O_NOFOLLOW | unix.O_CLOEXEC),
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV,
	})
	if errors.Is(err, unix.EXDEV) {
		err = errors.New("another file system is mounted there")
	}
	return fd, err
}

// procPath names exactly the file that fd holds, for calls that take no
// descriptor opened with O_PATH.
func procPath(fd int) string { return "/proc/self/fd/" + strconv.Itoa(fd) }

// chmod sets the mode of a file or folder, and fails on anything else.
func (f *folder) chmod(name string, t Type, mode uint32) error {
	fd, err := f.open(name, unix.O_PATH)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return err
	}
	if stampOf(&stat).Type != t {
		return unix.ENOENT
	}
	return unix.Chmod(procPath(fd), mode)
}

// lift gives the owner the permissions in need, and returns the way back.
func (f *folder) lift(name string, t Type, need uint32) (restore func()) {
	if f != nil && f.ours && os.Geteuid() != 0 {
		if s, err := f.stat(name); err == nil && s.Mode&need != need && f.chmod(name, t, s.Mode|need) == nil {
			return func() { _ = f.chmod(name, t, s.Mode) }
		}
	}
	return func() {}
}

// sub opens a folder in f, which must stay open as long. It returns nil if the
// name is missing or is no folder.
func (f *folder) sub(name string) (*folder, error) {
	restore := f.lift(name, Folder, ownerAll)
	fd, err := f.open(name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err == nil {
		return &folder{fd, f.ours, restore}, nil
	}
	restore()
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return nil, nil
	}
	return nil, err
}

// at calls do with the folder that holds p, which is nil if there is none.
func (f *folder) at(p Path, do func(dir *folder, name string) error) error {
	first, rest, deeper := strings.Cut(string(p), "/")
	if !deeper {
		return do(f, first)
	}
	next, err := f.sub(first)
	if err != nil {
		return err
	}
	defer next.close()
	return next.at(Path(rest), do)
}

// stat gives the zero stamp for a name that is missing.
func (f *folder) stat(name string) (stamp, error) {
	if f == nil {
		return stamp{}, nil
	}
	var stat unix.Stat_t
	switch err := unix.Fstatat(f.fd, name, &stat, unix.AT_SYMLINK_NOFOLLOW); {
	case errors.Is(err, unix.ENOENT):
		return stamp{}, nil
	case err != nil:
		return stamp{}, err
	}
	return stampOf(&stat), nil
}

func (f *folder) find(p Path) (s stamp, err error) {
	err = f.at(p, func(dir *folder, name string) error {
		s, err = dir.stat(name)
		return err
	})
	return s, err
}

// names lists the folder in order.
func (f *folder) names() ([]string, error) {
	if f == nil {
		return nil, nil
	}
	fd, err := f.open(".", unix.O_RDONLY|unix.O_DIRECTORY)
	if err != nil {
		return nil, err
	}
	dir := os.NewFile(uintptr(fd), "folder")
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	slices.Sort(names)
	return names, err
}

// namesIn lists a folder in f.
func (f *folder) namesIn(name string) ([]string, error) {
	dir, err := f.sub(name)
	if err != nil {
		return nil, err
	}
	defer dir.close()
	return dir.names()
}

const opaqueAttribute = "user.overlay.opaque"

// opaque reports whether a folder of the stage hides the host's of its name.
func (f *folder) opaque() bool {
	var value [1]byte
	n, err := unix.Fgetxattr(f.fd, opaqueAttribute, value[:])
	return err == nil && n == 1 && value[0] == 'y'
}

var errMoving = errors.New("it changed while it was being read")

// file opens a regular file. A FIFO put in its place does not block it.
func (f *folder) file(name string) (*os.File, error) {
	restore := f.lift(name, File, 0o400)
	fd, err := f.open(name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	restore()
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stampOf(&stat).Type != File {
		_ = unix.Close(fd)
		return nil, errMoving
	}
	return os.NewFile(uintptr(fd), name), nil
}

// read returns up to limit bytes of a file.
func (f *folder) read(name string, limit int64) ([]byte, error) {
	file, err := f.file(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}

func (f *folder) target(link string) (string, error) {
	if f == nil {
		return "", unix.ENOENT
	}
	var buffer [unix.PathMax]byte
	n, err := unix.Readlinkat(f.fd, link, buffer[:])
	return string(buffer[:max(n, 0)]), err
}

var buffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// sum returns the digest of a file's content or a link's target.
func (f *folder) sum(name string, t Type) (string, error) {
	switch t {
	case Link:
		target, err := f.target(name)
		return digest(target), err
	case File:
		file, err := f.file(name)
		if err != nil {
			return "", err
		}
		defer file.Close()
		hash := sha256.New()
		buffer := buffers.Get().(*[32 << 10]byte)
		defer buffers.Put(buffer)
		_, err = io.CopyBuffer(hash, struct{ io.Reader }{file}, buffer[:]) // a File's WriteTo would make its own
		return hex.EncodeToString(hash.Sum(nil)), err
	}
	return "", nil
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:])
}

// move renames, and never onto something that exists.
func move(from *folder, name string, to *folder, newName string) error {
	if from == nil || to == nil {
		return unix.ENOENT
	}
	return unix.Renameat2(from.fd, name, to.fd, newName, unix.RENAME_NOREPLACE)
}

// removeAll removes a name and all beneath it, whatever the modes and depth.
func (f *folder) removeAll(name string) error {
	if err := unix.Unlinkat(f.fd, name, 0); !errors.Is(err, unix.EISDIR) {
		return ignore(err, unix.ENOENT)
	}
	root, err := (&folder{fd: f.fd, ours: true}).sub(name)
	if err != nil || root == nil {
		return err
	}
	defer root.close()
	for {
		if err := root.empty(root, 0); err != nil {
			return err
		}
		if err := unix.Unlinkat(f.fd, name, unix.AT_REMOVEDIR); !errors.Is(err, unix.ENOTEMPTY) {
			return err
		}
	}
}

// empty removes what f holds. What lies too deep to keep a descriptor for each
// level is moved up into root, for the next pass.
func (f *folder) empty(root *folder, depth int) error {
	names, err := f.names()
	if err != nil {
		return err
	}
	for _, name := range names {
		if err := unix.Unlinkat(f.fd, name, 0); err == nil {
			continue
		} else if !errors.Is(err, unix.EISDIR) {
			return err
		}
		dir, err := f.sub(name)
		if err != nil || dir == nil {
			return err
		}
		if depth == maxDepth {
			err = move(f, name, root, newID())
		} else if err = dir.empty(root, depth+1); err == nil {
			err = unix.Unlinkat(f.fd, name, unix.AT_REMOVEDIR)
		}
		dir.close()
		if err != nil {
			return err
		}
	}
	return nil
}

// ignore returns err unless it is one of the harmless ones.
func ignore(err error, harmless ...error) error {
	if slices.ContainsFunc(harmless, func(h error) bool { return errors.Is(err, h) }) {
		return nil
	}
	return err
}
