package workspace

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/fault"
)

// A scanner compares the stage with the host. It reads no more of the host than
// the stage names, and lists a folder before what is in it.
type scanner struct {
	*Stage
	budget
	ctx     context.Context
	changes []Change
	skipped []Skipped
	spared  int // the host's hidden names that a deletion would have taken
}

// A place is one folder on both sides. Either may be nil.
type place struct {
	upper, host *folder
	path        Path
	depth       int
	// covered says that the host's names do not show through.
	covered bool
	// displaced says that a file or link takes the place of the host's folder.
	displaced bool
	secret    bool
}

// scan lists the workspace's changes, and then the repository's.
func (all parts) scan(ctx context.Context) (changes []Change, skipped []Skipped, err error) {
	changes = []Change{}
	for _, p := range all {
		if err := p.track(p.trees); err != nil {
			return nil, nil, err
		}
		w := &scanner{Stage: p.Stage, ctx: ctx, changes: changes, skipped: skipped}
		if err := w.walk(place{upper: p.upper, host: p.host, path: top}); err != nil {
			return nil, nil, err
		}
		for i := len(changes); i < len(w.changes); i++ {
			w.changes[i].Path = p.root.join(string(w.changes[i].Path))
		}
		for i := len(skipped); i < len(w.skipped); i++ {
			w.skipped[i].Path = p.root.join(string(w.skipped[i].Path))
		}
		changes, skipped = w.changes, w.skipped
	}
	for i := range changes {
		changes[i].place = i
	}
	all.markRisks(changes)
	return changes, skipped, all.markMoves(ctx, changes)
}

var errTooMany = fault.Conflict.Of(fault.Errorf("more than %d paths, or %d MiB of them, are changed", maxChanges, maxPathBytes>>20).
	Hint("remove what the build made with a command in the session, or drop everything with: supervisor workspace discard"))

// A budget counts the paths that a walk has met.
type budget struct{ paths, bytes int }

func (b *budget) spend(p Path) error {
	if b.paths, b.bytes = b.paths+1, b.bytes+len(p); b.paths > maxChanges || b.bytes > maxPathBytes {
		return errTooMany
	}
	return nil
}

func (w *scanner) walk(in place) error {
	if in.depth > maxDepth {
		return errTooDeep
	}
	names, err := in.upper.names()
	if err == nil && in.covered {
		var more []string
		more, err = in.host.names()
		names = slices.Compact(slices.Sorted(slices.Values(append(names, more...))))
	}
	if err != nil {
		return failure(in.path, err)
	}
	for _, name := range names {
		if err := cmp.Or(w.ctx.Err(), w.spend(in.path.join(name))); err != nil {
			return err
		}
		if err := w.visit(in, name); err != nil {
			return failure(in.path.join(name), err)
		}
	}
	return nil
}

func (w *scanner) visit(in place, name string) (err error) {
	c := Change{Path: in.path.join(name)}
	if c.from, err = in.host.stat(name); err != nil {
		return err
	}
	if c.to, err = in.upper.stat(name); err != nil {
		return err
	}
	was := w.base[c.Path]
	switch c.to.Type {
	case Special:
		w.skipped = append(w.skipped, Skipped{c.Path, "a FIFO, socket or device is never applied"})
		return nil
	case whiteout:
		c.to = stamp{}
	case absent:
		if in.upper != nil && was.Type == absent {
			return nil // the host added it to a folder that stays
		}
	}
	c.secret = c.from.Type != absent && (in.secret || w.hides(c.Path))
	if c.secret && c.to.Type == absent && !in.displaced {
		w.skipped = append(w.skipped, Skipped{c.Path, "hidden from the session, so it and its folders are not deleted"})
		w.spared++
		return nil
	}
	differs, err := c.compare(in, was)
	if err != nil {
		return err
	}
	at, spared := len(w.changes), w.spared
	if differs {
		w.changes = append(w.changes, c)
	}
	if c.from.Type != Folder && c.to.Type != Folder {
		return nil
	}
	err = w.descend(in, &c)
	if c.removesFolder() && w.spared > spared {
		w.changes = slices.Delete(w.changes, at, at+1)
	}
	return err
}

func (w *scanner) descend(in place, c *Change) (err error) {
	next := place{path: c.Path, depth: in.depth + 1, secret: c.secret}
	if next.upper, err = in.upper.sub(c.Path.name()); err != nil {
		return err
	}
	defer next.upper.close()
	if next.host, err = in.host.sub(c.Path.name()); err != nil {
		return err
	}
	defer next.host.close()
	next.covered = in.covered || next.upper == nil || next.upper.opaque()
	next.displaced = in.displaced || c.removesFolder() && c.to.Type != absent
	return w.walk(next)
}

// compare fills in a change that has its stamps, and reports whether it is one.
func (c *Change) compare(in place, was base) (differs bool, err error) {
	name, bits := c.Path.name(), c.to.Mode&specialBits
	if c.sum, err = in.upper.sum(name, c.to.Type); err != nil {
		return false, err
	}
	same := c.from.Type == c.to.Type && c.from.Size == c.to.Size
	if same && c.to.Type != Folder && c.to.Type != absent {
		sum, err := in.host.sum(name, c.from.Type)
		if ignore(err, fs.ErrPermission) != nil {
			return false, err
		}
		same = sum == c.sum
	}
	c.to.Mode &= permissions
	switch {
	case same && c.to.Type == Folder:
		// A folder is copied up with the mode that it had at the time.
		if c.to.Mode == c.from.Mode&permissions || was.Type != Folder || c.to.Mode == was.Mode&permissions {
			return false, nil
		}
		c.to.Mode |= c.from.Mode & specialBits
	case same && c.to.Mode|bits&c.from.Mode == c.from.Mode:
		return false, nil
	case c.to.Type == File && bits != 0:
		c.Notes = append(c.Notes, "its setuid, setgid or sticky bit is dropped")
	}
	c.Action = actionOf(c.from.Type, c.to.Type, same)
	if c.Conflict = was.conflict(in.host, c.Path, c.from); c.secret {
		c.Conflict = "the host has a file here that is hidden from the session"
	}
	if c.Old, err = entryOf(in.host, name, c.from); err != nil {
		return false, err
	}
	if c.New, err = entryOf(in.upper, name, c.to); err != nil {
		return false, err
	}
	if c.to.Type == Link && digest(string(c.New.Target)) != c.sum {
		c.unsettle()
	}
	if c.to.Type == Link && (filepath.IsAbs(string(c.New.Target)) || !filepath.IsLocal(string(in.path+"/"+c.New.Target))) {
		c.Notes = append(c.Notes, "it points out of the workspace")
	}
	return true, nil
}

func entryOf(dir *folder, name string, s stamp) (*Entry, error) {
	switch s.Type {
	case absent:
		return nil, nil
	case Link:
		target, err := dir.target(name)
		return &Entry{Type: Link, Target: Path(target)}, err
	}
	return &Entry{Type: s.Type, Mode: fmt.Sprintf("%04o", s.Mode), Size: s.Size}, nil
}
