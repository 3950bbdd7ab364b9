package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/rogpeppe/go-internal/diff"
)

// Limits on what a diff shows line by line.
const (
	maxShownFile = 2 << 20
	maxShown     = 32 << 20
)

// A Diff is what a stage would change.
type Diff struct {
	// ID is the stage's.
	ID string `json:"id"`
	Owner
	// Repository is set if git's data lies outside the workspace. The paths of its
	// changes start with "../".
	Repository Path `json:"repository,omitempty"`
	// Review names exactly these changes.
	Review  string    `json:"review"`
	Summary Summary   `json:"summary"`
	Changes []Change  `json:"changes"`
	Skipped []Skipped `json:"skipped,omitempty"`
}

// Diff compares the stage with the real folder, at the paths or else
// everywhere, and notes the result as reviewed.
func (s *Stage) Diff(ctx context.Context, paths []Path) (Diff, error) {
	all, err := s.openParts()
	if err != nil {
		return Diff{}, err
	}
	defer all.close()
	found, skipped, err := all.scan(ctx)
	if err != nil {
		return Diff{}, err
	}
	chosen, err := s.choose(found, paths)
	if err != nil {
		return Diff{}, err
	}
	changes, _ := split(found, chosen.withFolders(found))
	room := maxShown
	for _, risky := range []bool{true, false} { // bulk must not crowd those out
		for i := range changes {
			if c := &changes[i]; (c.Risk != "") == risky {
				c.GitData = c.GitData && len(paths) == 0
				if err := errors.Join(ctx.Err(), failure(c.Path, c.show(all, &room))); err != nil {
					return Diff{}, err
				}
			}
		}
	}
	return Diff{s.ID(), s.Owner, s.Repository, reviewID(changes), summarize(changes), changes, skipped}, s.noteReview(chosen, changes)
}

// show fills in the patch, or says why there is none.
func (c *Change) show(all parts, room *int) error {
	if c.Action == Mode || c.GitData || c.from.Type != File && c.to.Type != File {
		return nil
	}
	const sniffed = 8000 // as git does
	large, limit := max(c.from.Size, c.to.Size) > maxShownFile, int64(maxShownFile)
	if large || *room <= 0 {
		limit = sniffed
	}
	var before, after []byte
	read := func(at side, into *[]byte) error {
		return at(c.Path, func(dir *folder, name string) (err error) {
			*into, err = dir.read(name, limit)
			c.Binary = c.Binary || bytes.IndexByte((*into)[:min(len(*into), sniffed)], 0) >= 0
			return err
		})
	}
	if c.from.Type == File && !c.secret {
		if err := read(all.real, &before); errors.Is(err, fs.ErrPermission) {
			c.Notes = append(c.Notes, "the host's file cannot be read")
		} else if err != nil {
			return err
		}
	}
	if c.to.Type == File {
		if err := read(all.staged, &after); err != nil {
			return err
		}
	}
	switch {
	// A shell runs a script with a NUL in it, so that must not hide the lines.
	case c.Binary && !isText(before) && !bytes.HasPrefix(after, []byte("#!")):
	case large:
		c.Notes = append(c.Notes, fmt.Sprintf("not shown: it is over %d MiB", maxShownFile>>20))
	case *room <= 0:
		c.Notes = append(c.Notes, fmt.Sprintf("not shown: the diff is over %d MiB; name this path to see it", maxShown>>20))
	default:
		// This algorithm takes O(n log n) time on any input.
		if _, hunks, ok := bytes.Cut(diff.Diff("a", before, "b", after), []byte("+++ b\n")); ok {
			c.Patch = string(hunks)
			*room -= len(hunks)
		}
	}
	return nil
}

func isText(data []byte) bool { return len(data) > 0 && bytes.IndexByte(data, 0) < 0 }

// reviewed is a change that a diff has shown.
type reviewed struct {
	Path        Path   `json:"path"`
	Fingerprint string `json:"fingerprint"`
}

func reviewID(changes []Change) string {
	var all []byte
	for i := range changes {
		all = append(all, changes[i].fingerprint()...)
	}
	return digest(string(all))[:16]
}

// noteReview replaces what is on record for the chosen paths.
func (s *Stage) noteReview(chosen choice, shown []Change) error {
	var list []reviewed
	if load(s, reviewName, &list) != nil {
		list = nil
	}
	list = slices.DeleteFunc(list, func(r reviewed) bool { return chosen.has(r.Path) })
	for i := range shown {
		list = append(list, reviewed{shown[i].Path, shown[i].fingerprint()})
	}
	return s.storeReview(list)
}

// narrowReview forgets all but the changes that stay staged.
func (s *Stage) narrowReview(paths []Path) error {
	if len(paths) == 0 {
		return s.remove(reviewName)
	}
	var list []reviewed
	if load(s, reviewName, &list) != nil {
		return nil
	}
	kept := choice{}
	for _, p := range paths {
		kept[p] = true
	}
	if list = slices.DeleteFunc(list, func(r reviewed) bool { return !kept[r.Path] }); len(list) == 0 {
		list = []reviewed{} // what is left has still not been reviewed
	}
	return store(s, reviewName, list, false)
}

func (s *Stage) storeReview(list []reviewed) error {
	if len(list) == 0 {
		return s.remove(reviewName)
	}
	return store(s, reviewName, list, false)
}

// checkReview refuses changes that differ from the review with the given id or,
// without one, from the last diff. If there was no diff, there is no review.
func (s *Stage) checkReview(id string, chosen choice, changes []Change) error {
	const hint = "\nhint: look at them again with: supervisor workspace diff"
	if id != "" {
		if id != reviewID(changes) {
			return RefusedError("the staged changes have changed since the review, so nothing was applied" + hint)
		}
		return nil
	}
	var list []reviewed
	if err := load(s, reviewName, &list); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if ignore(err, errDamaged) != nil {
		return err
	}
	seen := map[Path]string{}
	for _, r := range list {
		seen[r.Path] = r.Fingerprint
	}
	var differing []string
	for i := range changes {
		if seen[changes[i].Path] != changes[i].fingerprint() {
			differing = append(differing, changes[i].Path.String())
		}
		delete(seen, changes[i].Path)
	}
	for _, r := range list {
		if seen[r.Path] != "" && chosen.has(r.Path) {
			differing = append(differing, r.Path.String())
		}
	}
	if len(differing) > 0 {
		return RefusedError("these have changed since the review, so nothing was applied:" + listed(differing) + hint)
	}
	return nil
}
