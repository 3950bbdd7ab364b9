package workspace

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// Lower returns the folder that the changes lie over. A stage with no workspace has
// an empty one of its own.
func (s *Stage) Lower() (string, error) {
	if s.Workspace != "" {
		return string(s.Workspace), nil
	}
	dir := s.path(emptyName)
	if err := ignore(os.Mkdir(dir, 0o700), fs.ErrExist); err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o755)
}

// Remove removes the stage in a folder, whole and in one step, unless it is in use.
func Remove(dir string) error {
	if _, err := os.Lstat(dir); err != nil {
		return ignore(err, fs.ErrNotExist)
	}
	release, err := (&Stage{Dir: dir}).lock()
	if err != nil {
		return err
	}
	defer release()
	return removeAtOnce(dir)
}

func removeAtOnce(dir string) error {
	trash := filepath.Join(filepath.Dir(dir), trashPrefix+newID())
	if err := os.Rename(dir, trash); err != nil {
		return err
	}
	return ignore(RemoveAll(trash), fs.ErrNotExist) // a sweep may be at it too
}

// IsTrash reports whether a folder is what a removal has yet to free.
func IsTrash(dir string) bool { return strings.HasPrefix(filepath.Base(dir), trashPrefix) }

// UnusedSince reports whether no command has begun in a stage since a time, and no
// earlier call has since found a sandbox on it.
func UnusedSince(dir string, since time.Time) bool {
	s := &Stage{Dir: dir}
	for _, name := range []string{startedName, ownerName, lockName} {
		if info, err := os.Stat(s.path(name)); err == nil && info.ModTime().After(since) {
			return false
		}
	}
	// The lock is tried last, since holding it may refuse another process's request.
	release, err := s.lock()
	if err == nil {
		release()
	} else if errors.Is(err, ErrBusy) {
		_ = os.Chtimes(s.path(lockName), time.Time{}, time.Now())
	}
	return err == nil
}
