package archive

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"syscall"
	"time"
)

// Host is the Side of this process's own files.
func Host(dir string) (Folder, error) {
	root, err := os.OpenRoot(dir)
	folder := hostFolder{root, dir}
	return folder, folder.failed("open", ".", err)
}

type hostFolder struct {
	root *os.Root
	path string // for errors
}

// failed gives an error of the kernel's the path that the user knows.
func (f hostFolder) failed(verb, name string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return &fs.PathError{Op: verb, Path: path.Join(f.path, name), Err: errno}
	}
	return err
}

func describe(stat fs.FileInfo) Info {
	kind := map[fs.FileMode]string{0: "file", fs.ModeDir: "folder", fs.ModeSymlink: "link"}[stat.Mode().Type()]
	return Info{Name: stat.Name(), Kind: cmp.Or(kind, "other"), Size: stat.Size(), Mode: stat.Mode().Perm(), ModTime: stat.ModTime()}
}

func (f hostFolder) Stat(name string) (Info, error) {
	stat, err := f.root.Lstat(name)
	if err != nil {
		return Info{}, f.failed("find", name, err)
	}
	info := describe(stat)
	if info.Kind == "link" {
		info.Target, err = f.root.Readlink(name)
	}
	return info, f.failed("read", name, err)
}

func (f hostFolder) List() ([]Info, error) {
	dir, err := f.root.Open(".")
	if err != nil {
		return nil, f.failed("list", ".", err)
	}
	defer dir.Close()
	names, err := dir.Readdirnames(0)
	slices.Sort(names)
	list := make([]Info, len(names))
	for i := 0; err == nil && i < len(names); i++ {
		list[i], err = f.Stat(names[i])
	}
	return list, err
}

func (f hostFolder) Open(name string) (Folder, error) {
	root, err := f.root.OpenRoot(name)
	return hostFolder{root, path.Join(f.path, name)}, f.failed("open", name, err)
}

func (f hostFolder) Read(name string, open func(Info) (io.Writer, error)) error {
	file, err := f.root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return f.failed("read", name, err)
	}
	defer file.Close()
	stat, err := file.Stat()
	if err != nil {
		return err
	}
	to, err := open(describe(stat))
	if err == nil {
		_, err = io.CopyN(to, file, stat.Size())
	}
	if errors.Is(err, io.EOF) {
		return &fs.PathError{Op: "read", Path: path.Join(f.path, name), Err: errors.New("it shrank meanwhile")}
	}
	return f.failed("read", name, err)
}

func (f hostFolder) Write(info Info, from io.Reader) error {
	draft := ".supervisor-download-" + rand.Text()
	file, err := f.root.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return f.failed("write", info.Name, err)
	}
	_, err = io.Copy(file, from)
	if err = cmp.Or(err, file.Chmod(info.Mode), file.Close(), f.root.Chtimes(draft, time.Time{}, info.ModTime)); err == nil {
		err = f.root.Rename(draft, info.Name)
	}
	if err != nil {
		_ = f.root.Remove(draft) // the first failure is the one to tell
	}
	return f.failed("write", info.Name, err)
}

func (f hostFolder) Mkdir(name string) error {
	return f.failed("make", name, f.root.Mkdir(name, 0o700))
}

func (f hostFolder) Symlink(info Info) error {
	return f.failed("make", info.Name, f.root.Symlink(info.Target, info.Name))
}

func (f hostFolder) Remove(name string) error { return f.failed("replace", name, f.root.Remove(name)) }

func (f hostFolder) SetMode(info Info) error {
	return f.failed("finish", info.Name, cmp.Or(f.root.Chtimes(info.Name, time.Time{}, info.ModTime), f.root.Chmod(info.Name, info.Mode)))
}

func (f hostFolder) Close() { _ = f.root.Close() } // it only reads
