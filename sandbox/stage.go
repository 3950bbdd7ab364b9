package sandbox

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/sandbox/internal/wire"
)

// openFolders locks each stage and makes the home, and puts limits on them.
func (s *Sandbox) openFolders(spec *Spec, layout *wire.Layout) (err error) {
	for i := range layout.Sources {
		source := &layout.Sources[i]
		if source.Stage == "" {
			continue
		}
		if source.Stage, err = filepath.Abs(source.Stage); err != nil {
			return err
		}
		held, err := lockStage(source.Stage)
		if err != nil {
			return err
		}
		s.stageLocks = append(s.stageLocks, held)
		if err := prepareStage(source.Stage, source.Path); err != nil {
			return fmt.Errorf("cannot make the stage: %w", err)
		}
		q := newQuota(limitStage, filepath.Join(source.Stage, "upper"), spec.Limits.Stage)
		q.measure(0)
		s.quotas = append(s.quotas, q)
	}
	if spec.Home == "" {
		return nil
	}
	if layout.Home, err = filepath.Abs(spec.Home); err == nil {
		err = os.MkdirAll(layout.Home, 0o700)
	}
	if err == nil {
		err = os.Lchown(layout.Home, hostOwner().uid, hostOwner().gid)
	}
	if err != nil {
		return fmt.Errorf("cannot make the kept home: %w", err)
	}
	q := newQuota(limitHome, layout.Home, spec.Limits.Home)
	q.measureMeanwhile()
	s.quotas = append(s.quotas, q)
	return nil
}

func lockStage(dir string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the stage: %w", err)
	}
	held, err := lock(filepath.Join(dir, "lock"), os.O_RDWR|os.O_CREATE, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fault.Wrap(ErrStageBusy).Hint("wait for the other process to finish, or use another session")
	}
	return held, err
}

func prepareStage(dir, workspace string) error {
	info, err := os.Stat(workspace)
	if err != nil {
		return err
	}
	id := hostOwner()
	// upper's mode is what the sandbox sees on /workspace.
	for name, mode := range map[string]fs.FileMode{"upper": info.Mode().Perm() | 0o700, "work": 0o700} {
		path := filepath.Join(dir, name)
		if err := os.Mkdir(path, mode); err == nil {
			if err := os.Chmod(path, mode); err != nil { // whatever the umask
				return err
			}
		} else if !errors.Is(err, fs.ErrExist) {
			return err
		}
		// overlayfs cannot work in a folder whose group is not mapped.
		if err := os.Lchown(path, id.uid, id.gid); err != nil {
			return err
		}
	}
	if isRoot() { // hostOwner must pass through it
		return errors.Join(os.Chown(dir, -1, id.gid), os.Chmod(dir, 0o710))
	}
	return nil
}
