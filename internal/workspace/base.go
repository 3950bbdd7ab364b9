package workspace

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"agent-supervisor/internal/fault"
)

// A base is what the host had at a path when the session first changed it.
// overlayfs keeps no such record, so it is taken after each command. Beneath a
// name that the host lacked nothing is recorded: no base means no file.
type base struct {
	Path Path `json:"path"`
	stamp
	// Raced says that the host wrote the file while that command ran, so the
	// command may have started from an earlier version.
	Raced bool `json:"raced,omitempty"`
	// Whole says that all beneath this folder has a base too.
	Whole bool `json:"whole,omitempty"`
	// Index is set on a git index: see indexDigest.
	Index string `json:"index,omitempty"`
}

type bases map[Path]base

// Begin must be called before each command, and End after it.
func (s *Stage) Begin() error {
	if s.Interrupted() {
		return fault.New("an apply to this workspace was interrupted").Hint("try again, which finishes it")
	}
	for _, stage := range s.stages() {
		if err := stage.begin(); err != nil {
			return err
		}
	}
	return nil
}

func (s *Stage) begin() error {
	if s.base == nil {
		// The last command's End may not have run. If this one fails too, the
		// earlier start stays on record, and commands can still repair the stage.
		if s.end() != nil {
			return nil
		}
	}
	file, err := os.OpenFile(s.path(startedName), os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, "%020d", time.Now().UnixNano())
	return errors.Join(err, file.Close())
}

// End records the base of each path that has none.
func (s *Stage) End() (err error) {
	for _, stage := range s.stages() {
		err = errors.Join(err, stage.end())
	}
	return err
}

func (s *Stage) end() error {
	t, err := s.open()
	if err != nil {
		s.base = nil
		return err
	}
	defer t.close()
	return s.track(t)
}

func (s *Stage) track(t trees) error {
	// Without a start every file counts as raced, which errs on the safe side.
	text, _ := os.ReadFile(s.path(startedName))
	since, _ := strconv.ParseInt(string(text), 10, 64)
	old := s.base
	if s.base = nil; old == nil {
		var err error
		if old, err = s.loadBases(); errors.Is(err, errDamaged) {
			since = 0
		} else if err != nil {
			return err
		}
	}
	w := tracker{old: old, now: make(bases, len(old)), since: since}
	if t.upper != nil { // or the whole real folder would count as removed
		if err := w.walk(t.upper, t.host, top, 0); err != nil {
			return err
		}
	}
	for p, b := range old {
		if _, seen := w.now[p]; !seen && w.beneathWhole(p) {
			w.now[p] = b
		}
	}
	if maps.Equal(old, w.now) {
		s.base = w.now
		return nil
	}
	return s.storeBases(w.now, false)
}

func (s *Stage) loadBases() (bases, error) {
	var list []base
	if err := load(s, baseName, &list); err != nil {
		return bases{}, ignore(err, fs.ErrNotExist)
	}
	all := make(bases, len(list))
	for _, b := range list {
		all[b.Path] = b
	}
	return all, nil
}

func (s *Stage) storeBases(all bases, durably bool) error {
	list := slices.SortedFunc(maps.Values(all), func(a, b base) int { return cmp.Compare(a.Path, b.Path) })
	s.base = nil
	err := store(s, baseName, list, durably)
	if err == nil {
		s.base = all
	}
	return err
}

type tracker struct {
	budget
	old, now bases
	since    int64
}

func (w *tracker) beneathWhole(p Path) bool {
	for dir := range p.parents() {
		if w.now[dir].Whole {
			return true
		}
	}
	return false
}

var errTooDeep = fault.Conflict.Of(fault.Errorf("the staged changes have folders nested more than %d deep", maxDepth).
	Hint("remove them with a command in the session, or drop everything with: supervisor workspace discard"))

// walk visits a folder of the stage and the host's that shows through it or,
// with no upper, a folder of the host's that the session removed or replaced.
func (w *tracker) walk(upper, host *folder, dir Path, depth int) error {
	if depth > maxDepth {
		return errTooDeep
	}
	names, err := cmp.Or(upper, host).names()
	if err != nil {
		return failure(dir, err)
	}
	for _, name := range names {
		if err := w.visit(upper, host, dir.join(name), depth); err != nil {
			return failure(dir.join(name), err)
		}
	}
	return nil
}

func (w *tracker) visit(upper, host *folder, p Path, depth int) (err error) {
	if err := w.spend(p); err != nil {
		return err
	}
	b, known := w.old[p]
	if !known {
		if b.stamp, err = host.stat(p.name()); err != nil {
			return err
		}
		b.Path, b.Raced, b.Index = p, b.Ctime > w.since, indexDigest(host, p)
	}
	if w.now[p] = b; b.Type != Folder || b.Whole {
		return nil
	}
	below, err := host.sub(p.name())
	if err != nil {
		return err
	}
	defer below.close()
	above, err := upper.sub(p.name())
	if err != nil {
		return err
	}
	defer above.close()
	if above != nil && !above.opaque() {
		return w.walk(above, below, p, depth+1)
	}
	b.Whole = true
	w.now[p] = b
	return w.walk(nil, below, p, depth+1)
}

// conflict says how the host's file differs from its base, or "" if it does not.
func (b base) conflict(host *folder, p Path, now stamp) string {
	switch {
	case b.stamp == now && !b.Raced,
		b.Type == Folder && now.Type == absent, // its files speak for themselves
		b.Type == Folder && now.Type == Folder && b.Mode == now.Mode,
		b.Index != "" && !b.Raced && b.Index == indexDigest(host, p):
		return ""
	case b.Type == absent:
		return "created on the host meanwhile"
	case now.Type == absent:
		return "deleted on the host meanwhile"
	}
	return "changed on the host meanwhile"
}
