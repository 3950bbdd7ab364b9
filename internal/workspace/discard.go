package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"agent-supervisor/internal/fault"

	"golang.org/x/sys/unix"
)

// Discard drops the staged changes at the paths, or else all. No sandbox may
// have the stage mounted.
func (s *Stage) Discard(ctx context.Context, options Options, announce Announce) (Outcome, error) {
	outcome := Outcome{ID: s.ID(), State: "discarded", Paths: []Path{}}
	var found []Change
	all, err := s.openParts()
	if err == nil {
		defer all.close()
		found, _, err = all.scan(ctx)
	}
	if len(options.Paths) == 0 { // this must work even where nothing else does
		if err == nil {
			outcome.Summary, outcome.Paths = summarize(found), pathsOf(found)
		}
		if err := errors.Join(ctx.Err(), announce(outcome)); err != nil {
			return Outcome{}, err
		}
		return outcome, s.clearAll()
	}
	if err != nil {
		return Outcome{}, err
	}
	chosen, err := s.choose(found, options.Paths)
	if err != nil {
		return Outcome{}, err
	}
	chosen = chosen.withMoves(found)
	dropped, left := split(found, func(c *Change) bool { return chosen.has(c.Path) })
	for _, c := range dropped {
		if c.Action != Deleted || !chosen[c.Path] {
			continue
		}
		if side(all.staged).find(c.Path.parent()).Type != Folder && !chosen.has(c.Path.parent()) {
			return Outcome{}, fault.Conflict.Of(fault.Errorf("%v was deleted or moved with its folder, %v", c.Path, c.Path.parent()).
				Hint("discard that whole folder"))
		}
	}
	outcome.Summary, outcome.Paths, outcome.Remaining = summarize(dropped), pathsOf(dropped), len(left)
	if err := announce(outcome); err != nil {
		return Outcome{}, err
	}
	return outcome, all.keepOnly(pathsOf(left))
}

// clearAll empties the repository's stage first, so that no crash leaves commits
// staged without the files that went with them.
func (s *Stage) clearAll() error {
	for _, stage := range slices.Backward(s.stages()) {
		if err := stage.clear(); err != nil {
			return err
		}
	}
	return s.remove(reviewName)
}

// clear empties the stage in one step, and then frees the space.
func (s *Stage) clear() error {
	s.base = nil
	for _, name := range []string{upperName, workName} {
		if err := os.Rename(s.path(name), s.path(trashPrefix+newID())); ignore(err, fs.ErrNotExist) != nil {
			return err
		}
		s.stepped()
	}
	return errors.Join(s.remove(baseName), s.sweep(trashPrefix, ""))
}

// sweep removes the stage's folders that have a prefix, but for one.
func (s *Stage) sweep(prefix, except string) error {
	dir, err := openFolder(s.Dir, true)
	if err != nil {
		return err
	}
	defer dir.close()
	names, err := dir.names()
	for _, name := range names {
		if strings.HasPrefix(name, prefix) && name != prefix+except {
			err = errors.Join(err, dir.removeAll(name))
		}
	}
	return err
}

// keepOnly removes from the stage all but the changes at some paths, so that
// the session sees the host's files everywhere else. It can be repeated.
func (s *Stage) keepOnly(t trees, paths []Path) error {
	if len(paths) == 0 {
		return s.clear()
	}
	needed := withParents(paths)
	// An opaque folder hides all of the host's. From now on it must hide only
	// what is still deleted.
	for _, p := range paths {
		err := t.upper.at(p, func(dir *folder, name string) error {
			if dir == nil {
				return nil
			}
			return ignore(unix.Mknodat(dir.fd, name, unix.S_IFCHR, 0), unix.EEXIST)
		})
		if err != nil {
			return failure(p, err)
		}
	}
	s.stepped()
	if err := s.prune(t.upper, top, needed); err != nil {
		return err
	}
	return s.rebase(t.host, paths, needed)
}

func (s *Stage) prune(dir *folder, at Path, needed map[Path]bool) error {
	if err := ignore(unix.Fremovexattr(dir.fd, opaqueAttribute), unix.ENODATA); err != nil {
		return failure(at, err)
	}
	names, err := dir.names()
	for _, name := range names {
		if err != nil {
			break
		}
		var below *folder
		if !needed[at.join(name)] {
			err = dir.removeAll(name)
		} else if below, err = dir.sub(name); below != nil {
			err = s.prune(below, at.join(name), needed)
			below.close()
		}
		s.stepped()
	}
	return failure(at, err)
}

// rebase keeps the bases of the changes that stay, and takes those of the
// folders that lead to them afresh.
func (s *Stage) rebase(host *folder, kept []Path, needed map[Path]bool) error {
	old, err := s.loadBases()
	if ignore(err, errDamaged) != nil {
		return err
	}
	now := bases{}
	for _, p := range kept {
		b := old[p]
		b.Path, b.Whole = p, false
		now[p] = b
	}
	for p := range needed {
		if _, ok := now[p]; !ok {
			found, _ := host.find(p) // no base means a conflict later
			now[p] = base{Path: p, stamp: found}
		}
	}
	return s.storeBases(now, true)
}
