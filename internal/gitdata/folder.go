package gitdata

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// A Folder is an fs.FS of the ordinary files and folders beneath a host folder.
// Unlike os.DirFS it follows no link, and does not wait for a FIFO's writer.
type Folder struct{ top *os.File }

// OpenFolder follows links in path itself, which the caller vouches for.
func OpenFolder(path string) (*Folder, error) {
	top, err := os.OpenFile(path, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, err
	}
	return &Folder{top}, nil
}

// Close releases the folder. Its open files stay usable.
func (f *Folder) Close() { _ = f.top.Close() }

// Open implements fs.FS.
func (f *Folder) Open(name string) (fs.File, error) {
	how := &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_NONBLOCK | unix.O_NOCTTY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS,
	}
	fd, err := unix.Openat2(int(f.top.Fd()), name, how)
	for errors.Is(err, unix.EINTR) {
		fd, err = unix.Openat2(int(f.top.Fd()), name, how)
	}
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG && stat.Mode&unix.S_IFMT != unix.S_IFDIR {
		_ = unix.Close(fd)
		return nil, &fs.PathError{Op: "open", Path: name, Err: errNotAFile}
	}
	return os.NewFile(uintptr(fd), f.top.Name()+"/"+name), nil
}
