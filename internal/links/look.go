package links

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"
)

// An Entry is what a name stands for, without following a link.
type Entry struct {
	Mode   fs.FileMode
	Target string // of a link
}

var helper atomic.Pointer[func(path string) (Entry, error)]

// LookWith names who looks where this process may not: the system service's
// monitor has no way into a folder that was granted to the runner's user alone.
func LookWith(look func(path string) (Entry, error)) { helper.Store(&look) }

func helped(err error) bool { return errors.Is(err, fs.ErrPermission) && helper.Load() != nil }

// Look is os.Lstat and os.Readlink.
func Look(path string) (entry Entry, err error) {
	info, err := os.Lstat(path)
	if helped(err) {
		return (*helper.Load())(path)
	} else if err != nil {
		return entry, err
	}
	if entry.Mode = info.Mode(); entry.Mode&fs.ModeSymlink != 0 {
		entry.Target, err = os.Readlink(path)
	}
	return entry, err
}

// Real is filepath.EvalSymlinks.
func Real(path string) (string, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if helped(err) {
		route, err := follow(path)
		return route.Real, err
	}
	return resolved, err
}

// Mode is that of the file to which a path leads.
func Mode(path string) (fs.FileMode, error) {
	info, err := os.Stat(path)
	if err == nil {
		return info.Mode(), nil
	} else if !helped(err) {
		return 0, err
	}
	route, err := follow(path)
	if err != nil {
		return 0, err
	}
	entry, err := Look(route.Real)
	return entry.Mode, err
}
