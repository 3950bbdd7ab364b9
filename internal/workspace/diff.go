package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"agent-supervisor/internal/fault"

	"github.com/rogpeppe/go-internal/diff"
)

// Limits on what a diff shows line by line.
const (
	maxShownFile = 2 << 20
	maxShown     = 32 << 20
)

// NotShown starts a note that says why there is no patch.
const NotShown = "not shown: "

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
	// Git tells what the changes to git's data amount to.
	Git []History `json:"git,omitempty"`
}

// Diff compares the stage with the real folder, at the paths or else
// everywhere, and notes the result as reviewed.
func (s *Stage) Diff(ctx context.Context, paths []Path) (Diff, error) {
	return s.diff(ctx, paths, s.noteReview)
}

// Peek is Diff that notes nothing, so that an apply which names no review still
// goes by the last Diff.
func (s *Stage) Peek(ctx context.Context, paths []Path) (Diff, error) {
	return s.diff(ctx, paths, func(choice, []Change) error { return nil })
}

func (s *Stage) diff(ctx context.Context, paths []Path, note func(choice, []Change) error) (Diff, error) {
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
	chosen = chosen.withMoves(found)
	changes, _ := split(found, chosen.withFolders(found))
	dropHalfMoves(changes)
	if err := all.showAll(ctx, changes, len(paths) > 0); err != nil {
		return Diff{}, err
	}
	git, err := all.histories(ctx, changes)
	if err != nil {
		return Diff{}, err
	}
	summary := summarize(changes)
	summary.Moved = countMoves(changes)
	return Diff{s.ID(), s.Owner, s.Repository, reviewID(changes), summary, changes, skipped, git}, note(chosen, changes)
}

func (all parts) showAll(ctx context.Context, changes []Change, gitDataToo bool) error {
	host, upper := all.cursors()
	defer host.close()
	defer upper.close()
	room := maxShown
	for turn := range 3 {
		for i := range changes {
			if c := &changes[i]; c.turn() == turn {
				c.GitData = c.GitData && !gitDataToo
				if err := errors.Join(ctx.Err(), failure(c.Path, c.show(host.at, upper.at, &room))); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// turn orders the patches, so that bulk does not crowd out what is risky, nor what
// was only moved anything else.
func (c *Change) turn() int {
	switch {
	case c.Risk != "":
		return 0
	case c.MovedTo != "" || c.MovedFrom != "" && c.Action == Added && !c.Edited:
		return 2
	}
	return 1
}

// sniffed is how far git looks for a NUL.
const sniffed = 8000

// show fills in the patches, or says why there are none.
func (c *Change) show(host, upper side, room *int) error {
	if c.Action == Mode || c.GitData || c.from.Type != File && c.to.Type != File {
		return nil
	}
	size := max(c.from.Size, c.to.Size)
	if c.Edited {
		size = max(size, host.find(c.MovedFrom).Size)
	}
	large, limit := size > maxShownFile, int64(maxShownFile)
	if large || *room <= 0 {
		limit = sniffed
	}
	var before, after, origin []byte
	var err error
	switch {
	case c.Edited && c.Action == Added:
		origin, err = host.read(c.MovedFrom, limit)
	case c.from.Type == File && !c.secret:
		before, err = host.read(c.Path, limit)
	}
	if errors.Is(err, fs.ErrPermission) {
		c.Notes = append(c.Notes, "the host's file cannot be read")
	} else if err != nil {
		return err
	}
	if c.to.Type == File {
		if after, err = upper.read(c.Path, limit); err != nil {
			return err
		}
		if (limit == maxShownFile || int64(len(after)) < limit) && digest(string(after)) != c.sum {
			c.unsettle()
			return nil
		}
	}
	switch c.Binary = isBinary(before) || isBinary(after); {
	case c.Binary && !readAsText(before, after) && !isText(origin):
	case large:
		c.Notes = append(c.Notes, fmt.Sprintf("%sit is over %d MiB", NotShown, maxShownFile>>20))
	case *room <= 0:
		c.Notes = append(c.Notes, fmt.Sprintf("%sthe diff is over %d MiB; name this path to see it", NotShown, maxShown>>20))
	default:
		if c.Patch = hunks(before, after); c.Edited && c.Action == Added {
			c.MovePatch = hunks(origin, after)
		}
		*room -= len(c.Patch) + len(c.MovePatch)
	}
	return nil
}

// hunks takes O(n log n) time on any input.
func hunks(before, after []byte) string {
	_, text, _ := bytes.Cut(diff.Diff("a", before, "b", after), []byte("+++ b\n"))
	return string(text)
}

func isBinary(data []byte) bool { return bytes.IndexByte(data[:min(len(data), sniffed)], 0) >= 0 }
func isText(data []byte) bool   { return len(data) > 0 && bytes.IndexByte(data, 0) < 0 }

// readAsText reports whether to show the lines in spite of a NUL: a shell runs a
// script with one in it.
func readAsText(before, after []byte) bool {
	return isText(before) || bytes.HasPrefix(after, []byte("#!"))
}

// reviewed is a change that a diff has shown.
type reviewed struct {
	Path        Path   `json:"path"`
	Fingerprint string `json:"fingerprint"`
}

// A command chooses what is digested, so an id must be too long for it to find two sets
// of changes that share one. The first release gave out only the beginning.
const reviewLength, firstReviewLength = 32, 16

func reviewID(changes []Change) string {
	var all []byte
	for i := range changes {
		all = append(all, changes[i].fingerprint()...)
	}
	return digest(string(all))[:reviewLength]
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
	const again = "look at them again with: supervisor workspace diff"
	if id != "" {
		if now := reviewID(changes); id != now && id != now[:firstReviewLength] {
			return fault.Conflict.Of(fault.New("the staged changes have changed since the review, so nothing was applied").Hint(again))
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
		return fault.Conflict.Of(fault.New("these have changed since the review, so nothing was applied:" + listed(differing)).Hint(again))
	}
	return nil
}
