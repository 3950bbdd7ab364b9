package workspace

import (
	"cmp"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
)

// Recover completes or rolls back an apply, undo or restore that was interrupted, and
// says which. It returns "" if there was none.
func (s *Stage) Recover() (string, error) {
	if s.restoring() {
		return "the unfinished restore was completed", s.finishRestore()
	}
	var j journal
	if err := load(s, journalName, &j); err != nil {
		return "", ignore(err, fs.ErrNotExist)
	}
	all, err := s.openParts()
	if err != nil {
		return "", err
	}
	defer all.close()
	jobs := []job{{part: all[0], journal: &j}}
	for _, p := range all[1:] {
		var own journal
		if err := load(p.Stage, journalName, &own); err == nil {
			jobs = append(jobs, job{part: p, journal: &own})
		} else if ignore(err, fs.ErrNotExist) != nil {
			return "", err
		}
	}
	if j.Phase == committed {
		return "the unfinished " + j.Action + " was completed", finish(jobs)
	}
	note := "the unfinished " + j.Action + " was rolled back"
	for _, one := range slices.Backward(jobs) {
		if err := one.abandon(one.trees, one.journal); err != nil {
			return "", err
		}
		if rescued, _ := one.host.stat(j.rescue()); rescued.Type != absent {
			note += "; files whose place the host has taken since are in " + one.root.join(j.rescue()).String()
		}
	}
	return note, nil
}

// abandon takes back all that a journal's steps have done, and removes it.
func (s *Stage) abandon(t trees, j *journal) (err error) {
	if j.Phase == moving {
		if err = s.rollBack(t.host, j); err == nil {
			// The saved versions are hard links, whose removal changes the ctime too.
			err = cmp.Or(t.stage.removeAll(savedPrefix+j.ID), s.restamp(t.host, j), unix.Syncfs(t.host.fd))
		}
		if err == nil {
			err = s.enter(j, preparing)
		}
	}
	if err == nil {
		err = t.host.removeAll(j.scratch())
	}
	if err != nil {
		return fault.Errorf("cannot roll back an unfinished %s in %v: %w", j.Action, s.Workspace, err).
			Hintf("put that right and try again; leave %s there, which holds the files", j.scratch())
	}
	s.stepped()
	return s.remove(journalName)
}

func (j *journal) rescue() string { return "supervisor-rescued-" + j.ID }

// rollBack puts the old versions back. It can be repeated, and leaves in place
// whatever the host has written since.
func (s *Stage) rollBack(host *folder, j *journal) error {
	scratch, err := openScratch(host, j)
	if scratch == nil {
		return err // with the old versions gone, the new ones had better stay
	}
	defer scratch.close()
	for _, m := range j.Modes {
		if err := setMode(host, m.Path, cmp.Or(m.Before, m.After), ownerAll); err != nil {
			return err
		}
	}
	for i, st := range slices.Backward(j.Steps) {
		if !st.movesIn() {
			continue
		}
		err := host.at(st.Path, func(dir *folder, name string) error {
			if now, err := dir.stat(name); err != nil || !now.same(st.New) {
				return err
			}
			if inside, err := dir.namesIn(name); err != nil || len(inside) > 0 {
				return err
			}
			return move(dir, name, scratch, newName(i))
		})
		if err != nil {
			return fmt.Errorf("%v: %w", st.Path, err)
		}
		s.stepped()
	}
	for i, st := range j.Steps {
		if err := j.putBack(host, scratch, i); err != nil {
			return fmt.Errorf("%v: %w", st.Path, err)
		}
		s.stepped()
	}
	for _, m := range slices.Backward(j.Modes) {
		if err := setMode(host, m.Path, m.Before, 0); err != nil {
			return err
		}
	}
	return nil
}

func (j *journal) putBack(host, scratch *folder, i int) error {
	if old, err := scratch.stat(oldName(i)); err != nil || old.Type == absent {
		return err
	}
	p := j.Steps[i].Path
	put := func(dir *folder, name string) error { return move(scratch, oldName(i), dir, name) }
	if err := host.at(p, put); err == nil || ignore(err, unix.EEXIST, unix.ENOENT) != nil {
		return err
	}
	// It keeps its name, by which it may be hidden from sandboxes.
	shelf := Path(j.rescue()).join(strconv.Itoa(i))
	for _, dir := range []Path{shelf.parent(), shelf} {
		err := host.at(dir, func(in *folder, name string) error {
			if in == nil {
				return unix.ENOTDIR
			}
			return ignore(unix.Mkdirat(in.fd, name, ownerAll), unix.EEXIST)
		})
		if err != nil {
			return err
		}
	}
	return host.at(shelf.join(p.name()), put)
}

// restamp keeps the moves out and back from counting as changes by the host.
func (s *Stage) restamp(host *folder, j *journal) error {
	all, err := s.loadBases()
	if err != nil {
		return ignore(err, errDamaged)
	}
	for _, st := range j.Steps {
		if b, ok := all[st.Path]; ok && b.stamp == st.Old {
			if now, err := host.find(st.Path); err == nil && now.same(st.Old) {
				b.Ctime = now.Ctime
				all[st.Path] = b
			}
		}
	}
	return s.storeBases(all, true)
}
