package workspace

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
)

// A restore copies the checkpoint into the stage's folder. That copy's name then says
// how far it has come, and each phase can be repeated.
const (
	clearingName = "restore-clearing" // the old changes are to go
	fillingName  = "restore-filling"  // they are gone, and the new ones are to move in
)

// Restore replaces the stage's changes with a checkpoint's, all or none. No sandbox may
// have the stage mounted. The last review stays, so that what differs from it is refused.
func (s *Stage) Restore(ctx context.Context, sh Shelf, id string, scratch bool, announce func() error) error {
	release, err := sh.lock(ctx, unix.LOCK_SH)
	if err != nil {
		return err
	}
	defer release()
	var c Checkpoint
	saved := sh.stage(id)
	switch err := load(saved, checkpointName, &c); {
	case errors.Is(err, fs.ErrNotExist):
		return ErrNoCheckpoint
	case err != nil:
		return err
	case c.Scratch != scratch || c.Workspace != s.Workspace:
		return fault.Conflict.Of(fault.New("the agent had another workspace or access when this checkpoint was taken").
			Hint("set them back; supervisor workspace checkpoints --json shows what they were"))
	}
	s.Repository = cmp.Or(c.Repository, s.Repository)
	draft := &Stage{Dir: s.path(trashPrefix + newID()), Repository: c.Repository}
	saved.Repository = c.Repository
	err = inOrder(s.Claim(), s.stepped,
		func() error { return s.sweep(trashPrefix, "") },
		func() error {
			_, err := saved.copyTo(draft, cloner{ctx: ctx, room: math.MaxInt64, stepped: s.stepped})
			return err
		},
		func() error { return flush(draft.Dir) },
		announce,
		func() error { return renameDurably(draft.Dir, s.path(clearingName)) })
	if err != nil {
		_ = RemoveAll(draft.Dir) // or the next sweep does
		return err
	}
	return s.finishRestore()
}

func (s *Stage) restoring() bool { return s.owns(clearingName) || s.owns(fillingName) }

func (s *Stage) finishRestore() error {
	if s.owns(clearingName) {
		for _, stage := range s.stages() {
			if err := cmp.Or(stage.clear(), stage.remove(startedName)); err != nil {
				return err
			}
		}
		if err := inOrder(flush(s.Dir), s.stepped, func() error { return renameDurably(s.path(clearingName), s.path(fillingName)) }); err != nil {
			return err
		}
	}
	draft := &Stage{Dir: s.path(fillingName), Repository: s.Repository}
	for i, from := range draft.stages() {
		for _, name := range []string{startedName, baseName, upperName} {
			if err := moveIn(from.Dir, s.stages()[i].Dir, name); err != nil {
				return err
			}
			s.stepped()
		}
	}
	return inOrder(flush(s.Dir), s.stepped, func() error { return RemoveAll(draft.Dir) })
}

// moveIn moves a name, if it is there, to another folder. Moving a folder takes leave to write it.
func moveIn(from, to, name string) error {
	info, err := os.Lstat(from + "/" + name)
	if err != nil {
		return ignore(err, fs.ErrNotExist)
	}
	if info.IsDir() && info.Mode()&0o200 == 0 {
		if err := os.Chmod(from+"/"+name, info.Mode()|0o200); err != nil {
			return err
		}
		defer func() { _ = os.Chmod(to+"/"+name, info.Mode()) }()
	}
	return os.Rename(from+"/"+name, to+"/"+name)
}
