package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
)

// A journal describes one apply or undo, which goes through three phases:
//
//   - preparing: the new versions are made in a scratch folder inside the real
//     one. After a crash it is removed.
//   - moving: each old version is renamed into the scratch folder and checked
//     there, where the host can no longer reach it, and each new one is renamed
//     into its place. Nothing is overwritten, so a crash is rolled back.
//   - committed: the old versions are saved in the stage. What is left is to
//     tidy up, which is repeated after a crash.
//
// A linked repository has a journal of its own, with the same ID. It has no phase
// committed: that of the workspace's journal counts for both.
//
// The journal of the last apply is kept, as the record for undo.
type journal struct {
	ID     string `json:"id"`
	Action string `json:"action"`
	Phase  string `json:"phase"`
	// Steps has a folder before what is in it.
	Steps []step `json:"steps"`
	// Modes is in the same order.
	Modes []folderMode `json:"modes,omitempty"`
	// Keep lists the changes that stay staged. The workspace's has the repository's too.
	Keep []Path `json:"keep,omitempty"`
}

const (
	applying, undoing            = "apply", "undo"
	preparing, moving, committed = "preparing", "moving", "committed"
)

// A step replaces what is at one path. Once it is prepared, New is the stamp of
// what will be moved there.
type step struct {
	Path  Path   `json:"path"`
	Old   stamp  `json:"old,omitzero"`
	New   stamp  `json:"new,omitzero"`
	Sum   string `json:"sum,omitempty"`
	Index string `json:"index,omitempty"`
}

func (st step) modeOnly() bool { return st.Old.Type == Folder && st.New.Type == Folder }
func (st step) movesOut() bool { return st.Old.Type != absent && !st.modeOnly() }
func (st step) movesIn() bool  { return st.New.Type != absent && !st.modeOnly() }

// A folderMode is a folder whose mode changes, or is opened up to its owner
// while names move. A mode is nil where there is no folder at that time.
type folderMode struct {
	Path   Path    `json:"path"`
	Before *uint32 `json:"before,omitempty"`
	After  *uint32 `json:"after,omitempty"`
}

func (j *journal) scratch() string { return ".supervisor-apply-" + j.ID }

func oldName(i int) string { return "old-" + strconv.Itoa(i) }
func newName(i int) string { return "new-" + strconv.Itoa(i) }

func (s *Stage) enter(j *journal, phase string) error {
	s.stepped()
	j.Phase = phase
	defer s.stepped()
	return store(s, journalName, j, true)
}

// A maker makes a step's new version under a name in the scratch folder.
type maker func(scratch *folder, name string, st *step) error

// A job is what an apply or undo does to one part.
type job struct {
	*part
	*journal
	makeNew maker
}

// transact carries out all of the jobs' steps, or none. The workspace's is first.
func transact(ctx context.Context, jobs []job) error {
	err := carryOut(ctx, jobs)
	if err == nil {
		return finish(jobs)
	}
	// The journals on disk, not these, say how far it came.
	note, recoverErr := jobs[0].Recover()
	if recoverErr != nil {
		return fmt.Errorf("%w, and then %w", err, recoverErr)
	}
	return fault.Conflict.Of(fault.Errorf("%v\n%s", err, cmp.Or(note, "nothing was changed")).Hint("put that right and try again"))
}

func carryOut(ctx context.Context, jobs []job) error {
	id := newID()
	for _, j := range jobs {
		j.ID = id
		if err := j.enter(j.journal, preparing); err != nil {
			return err
		}
	}
	busy := slices.DeleteFunc(slices.Clone(jobs), func(j job) bool { return len(j.Steps) == 0 })
	for _, j := range busy {
		if err := j.prepare(ctx, j.trees, j.journal, j.makeNew); err != nil {
			return err
		}
	}
	for _, j := range busy {
		if err := j.replace(j.trees, j.journal); err != nil {
			return err
		}
	}
	return jobs[0].enter(jobs[0].journal, committed)
}

func (s *Stage) prepare(ctx context.Context, t trees, j *journal, makeNew maker) error {
	if err := unix.Mkdirat(t.host.fd, j.scratch(), ownerAll); err != nil {
		return fmt.Errorf("cannot write in %v as the supervisor's uid %d: %w", s.Workspace, os.Geteuid(), err)
	}
	scratch, err := openScratch(t.host, j)
	if err != nil || scratch == nil {
		return cmp.Or(err, errMoving)
	}
	defer scratch.close()
	for i := range j.Steps {
		if err := cmp.Or(ctx.Err(), j.Steps[i].prepare(scratch, newName(i), makeNew)); err != nil {
			return fmt.Errorf("%v: %w", j.Steps[i].Path, err)
		}
		s.stepped()
	}
	j.Modes = planModes(t.host, j.Steps)
	return unix.Syncfs(t.host.fd)
}

func (s *Stage) replace(t trees, j *journal) error {
	scratch, err := openScratch(t.host, j)
	if err != nil || scratch == nil {
		return cmp.Or(err, errMoving)
	}
	defer scratch.close()
	if err := s.enter(j, moving); err != nil {
		return err
	}
	if err := s.swap(t.host, scratch, j); err != nil {
		return err
	}
	if j.Action == applying {
		if err := s.save(t.stage, scratch, j); err != nil {
			return fmt.Errorf("cannot keep the earlier versions: %w", err)
		}
	}
	return cmp.Or(unix.Syncfs(t.host.fd), unix.Syncfs(t.stage.fd))
}

// openScratch makes sure that nobody has put a folder of theirs in its place.
func openScratch(host *folder, j *journal) (*folder, error) {
	scratch, err := host.sub(j.scratch())
	if scratch == nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(scratch.fd, &stat); err != nil || int(stat.Uid) != os.Geteuid() {
		scratch.close()
		return nil, fmt.Errorf("%s belongs to another user", j.scratch())
	}
	scratch.ours = true
	return scratch, nil
}

func (st *step) prepare(scratch *folder, name string, makeNew maker) error {
	if !st.movesIn() {
		return nil
	}
	if err := makeNew(scratch, name, st); err != nil {
		return err
	}
	made, err := scratch.stat(name)
	if err == nil && made.Type == Folder {
		// It gets its mode last, and keeps a setgid bit that it has inherited.
		err = scratch.chmod(name, Folder, made.Mode|st.New.Mode|ownerAll)
		made.Mode = made.Mode&specialBits | st.New.Mode
	}
	st.New = made
	return err
}

func planModes(host *folder, steps []step) []folderMode {
	closed := func(s stamp) bool { return s.Type == Folder && s.Mode&ownerAll != ownerAll }
	mode := func(s stamp) *uint32 {
		if s.Type != Folder {
			return nil
		}
		return &s.Mode
	}
	plan, seen := map[Path]folderMode{}, map[Path]bool{}
	for _, st := range steps {
		if seen[st.Path] = true; st.modeOnly() || closed(st.Old) || closed(st.New) {
			plan[st.Path] = folderMode{st.Path, mode(st.Old), mode(st.New)}
		}
		if dir := st.Path.parent(); !seen[dir] {
			// If it cannot be found, the step will say so.
			if found, _ := host.find(dir); closed(found) {
				plan[dir] = folderMode{dir, mode(found), mode(found)}
			}
			seen[dir] = true
		}
	}
	return slices.SortedFunc(maps.Values(plan), func(a, b folderMode) int { return cmp.Compare(a.Path, b.Path) })
}

// setMode does nothing for a nil mode, or where there is no folder.
func setMode(host *folder, p Path, mode *uint32, more uint32) error {
	if mode == nil {
		return nil
	}
	err := host.at(p, func(dir *folder, name string) error { return dir.chmod(name, Folder, *mode|more) })
	if err = ignore(err, unix.ENOENT); err != nil {
		return fmt.Errorf("%v: %w", p, err)
	}
	return nil
}

var errRaced = errors.New("it changed on the host just now")

func (s *Stage) swap(host, scratch *folder, j *journal) error {
	for _, m := range j.Modes {
		if err := setMode(host, m.Path, m.Before, ownerAll); err != nil {
			return err
		}
		s.stepped()
	}
	// Deletions go first, deepest first. A file that is replaced is missing only
	// between two renames.
	early := func(st step) bool { return st.Old.Type == Folder || st.New.Type == absent }
	for i, st := range slices.Backward(j.Steps) {
		if st.movesOut() && early(st) {
			if err := s.moveOut(host, scratch, i, st); err != nil {
				return fmt.Errorf("%v: %w", st.Path, err)
			}
		}
	}
	for i, st := range j.Steps {
		var err error
		if st.movesOut() && !early(st) {
			err = s.moveOut(host, scratch, i, st)
		}
		if err == nil && st.movesIn() {
			err = host.at(st.Path, func(dir *folder, name string) error { return move(scratch, newName(i), dir, name) })
			s.stepped()
		}
		if errors.Is(err, unix.EEXIST) {
			err = errRaced
		}
		if err != nil {
			return fmt.Errorf("%v: %w", st.Path, err)
		}
	}
	for _, m := range slices.Backward(j.Modes) {
		if err := setMode(host, m.Path, m.After, 0); err != nil {
			return err
		}
		s.stepped()
	}
	return nil
}

func (s *Stage) moveOut(host, scratch *folder, i int, st step) error {
	err := host.at(st.Path, func(dir *folder, name string) error { return move(dir, name, scratch, oldName(i)) })
	if err != nil {
		return err
	}
	s.stepped()
	moved, err := scratch.stat(oldName(i))
	if err != nil {
		return err
	}
	inside, err := scratch.namesIn(oldName(i))
	if err == nil && (!moved.same(st.Old) || len(inside) > 0) {
		return errRaced
	}
	return err
}

func (s *Stage) save(stage, scratch *folder, j *journal) error {
	if err := unix.Mkdirat(stage.fd, savedPrefix+j.ID, ownerAll); err != nil {
		return err
	}
	saved, err := stage.sub(savedPrefix + j.ID)
	if err != nil || saved == nil {
		return cmp.Or(err, errMoving)
	}
	defer saved.close()
	for i, st := range j.Steps {
		if st.movesOut() {
			if err := duplicate(scratch, oldName(i), saved, strconv.Itoa(i)); err != nil {
				return fmt.Errorf("%v: %w", st.Path, err)
			}
			s.stepped()
		}
	}
	return nil
}

// finish tidies up after a commit, and removes the workspace's journal last.
func finish(jobs []job) error {
	for _, j := range slices.Backward(jobs) {
		if err := j.tidy(j.trees, j.journal); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stage) tidy(t trees, j *journal) error {
	err := t.host.removeAll(j.scratch())
	s.stepped()
	if err == nil && j.Action == applying {
		own := slices.DeleteFunc(slices.Clone(j.Keep), Path.outside)
		if err = cmp.Or(s.keepOnly(t, own), s.narrowReview(j.Keep), s.sweep(savedPrefix, j.ID)); err == nil {
			s.stepped()
			// The stage must not come back once the journal is gone.
			err = cmp.Or(unix.Syncfs(t.stage.fd), os.Rename(s.path(journalName), s.path(lastName)))
		}
	} else if err == nil {
		if err = s.remove(lastName); err == nil {
			s.stepped()
			err = cmp.Or(s.sweep(savedPrefix, ""), s.remove(journalName))
		}
	}
	if ignore(err, fs.ErrNotExist) != nil {
		return fault.Errorf("the %s is done, but tidying up failed: %w", j.Action, err).
			Hint("put that right; the next workspace verb tries again")
	}
	return err
}
