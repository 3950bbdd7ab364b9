package workspace

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/fault"
)

// laid is an fs.FS of a folder as the session sees it: the stage laid over the real
// folder or, with no upper, the real one alone. It follows no link, and takes names
// that are not UTF-8.
type laid struct {
	upper, host *folder
	dir         Path
}

// before and after return a folder as it is, and with the staged changes.
func (all parts) before(dir Path) laid {
	in, name := all.of(dir)
	return laid{nil, in.host, name}
}

func (all parts) after(dir Path) laid {
	in, name := all.of(dir)
	return laid{in.upper, in.host, name}
}

// holder returns the layer that decides what a name is, and its stamp there.
func (l laid) holder(name string) (*folder, stamp, error) {
	s, err := l.upper.stat(name)
	if s.Type == whiteout {
		return nil, stamp{}, nil
	} else if err != nil || s.Type != absent {
		return l.upper, s, err
	}
	s, err = l.host.stat(name)
	return l.host, s, err
}

// enter calls do with the layers of the folder p, which has none if it is missing.
func (l laid) enter(p Path, do func(laid) error) error {
	if p == top {
		return do(l)
	}
	name, rest, deeper := strings.Cut(string(p), "/")
	var next laid
	in, s, err := l.holder(name)
	if err == nil && s.Type == Folder && in == l.upper {
		next.upper, err = l.upper.sub(name)
		defer next.upper.close()
	}
	if err == nil && s.Type == Folder && (next.upper == nil || !next.upper.opaque()) {
		next.host, err = l.host.sub(name)
		defer next.host.close()
	}
	switch {
	case err != nil:
		return err
	case s.Type == Link:
		return errNotPlain
	case !deeper:
		return do(next)
	}
	return next.enter(Path(rest), do)
}

// at calls do with the layer that holds a name, and its stamp.
func (l laid) at(name string, do func(in *folder, name string, s stamp) error) error {
	p := l.dir.join(name)
	return l.enter(p.parent(), func(dir laid) error {
		in, s, err := dir.holder(p.name())
		if err != nil {
			return err
		}
		return do(in, p.name(), s)
	})
}

var errNotPlain = fault.Conflict.Of(errors.New("it is or lies in a link or a special file"))

// Open implements fs.FS.
func (l laid) Open(name string) (file fs.File, err error) {
	err = l.at(name, func(in *folder, base string, s stamp) (err error) {
		switch s.Type {
		case absent:
			return fs.ErrNotExist
		case File:
			var plain *os.File
			plain, err = in.file(base)
			file = plain
			return err
		case Folder:
			return l.enter(l.dir.join(name), func(dir laid) error {
				entries, err := dir.entries()
				file = &listing{info{base, s}, entries}
				return err
			})
		}
		return errNotPlain
	})
	if err != nil {
		return nil, &fs.PathError{Op: "open", Path: name, Err: err}
	}
	return file, nil
}

func (l laid) entries() (entries []fs.DirEntry, err error) {
	above, err := l.upper.names()
	if err != nil {
		return nil, err
	}
	below, err := l.host.names()
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(append(above, below...)))) {
		if _, s, err := l.holder(name); err != nil {
			return nil, err
		} else if s.Type != absent {
			entries = append(entries, fs.FileInfoToDirEntry(info{name, s}))
		}
	}
	return entries, nil
}

// text returns the start of a small file, or "" if it cannot be read.
func (l laid) text(name string) string {
	var data []byte
	_ = l.at(name, func(in *folder, name string, _ stamp) (err error) {
		data, err = in.read(name, maxShownFile)
		return err
	})
	return strings.TrimSpace(string(data))
}

// info is a stamp as an fs.FileInfo.
type info struct {
	name string
	of   stamp
}

func (i info) Name() string       { return i.name }
func (i info) Size() int64        { return i.of.Size }
func (i info) ModTime() time.Time { return time.Unix(0, i.of.Mtime) }
func (i info) IsDir() bool        { return i.of.Type == Folder }
func (i info) Sys() any           { return nil }

func (i info) Mode() fs.FileMode {
	mode := fs.FileMode(i.of.Mode & permissions)
	switch i.of.Type {
	case File:
		return mode
	case Folder:
		return mode | fs.ModeDir
	}
	return mode | fs.ModeIrregular
}

// A listing is a folder as an fs.ReadDirFile.
type listing struct {
	info
	left []fs.DirEntry
}

func (l *listing) Stat() (fs.FileInfo, error) { return l.info, nil }
func (l *listing) Read([]byte) (int, error)   { return 0, fs.ErrInvalid }
func (l *listing) Close() error               { return nil }

func (l *listing) ReadDir(n int) (entries []fs.DirEntry, err error) {
	if n <= 0 {
		n = len(l.left)
	} else if len(l.left) == 0 {
		return nil, io.EOF
	}
	n = min(n, len(l.left))
	entries, l.left = l.left[:n], l.left[n:]
	return entries, nil
}
