package workspace

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// A stage holds a move as a deletion and an addition. A mover pairs them again,
// in a time that grows with their number and depth and no faster.
type mover struct {
	changes []Change
	at      map[Path]*Change
	// sums holds the digests of the deleted content that may have been moved.
	sums map[*Change]string
}

type pair struct{ from, to *Change }

// leaves and arrives tell whether a change is free to be one side of a move. What
// is hidden never is, and is not read.
func (c *Change) leaves() bool {
	return c != nil && c.Action == Deleted && c.from.Type != Special && !c.secret && c.MovedTo == ""
}

func (c *Change) arrives() bool {
	return c != nil && (c.Action == Added || c.Action == Changed && c.from.Type == c.to.Type) && !c.secret && c.MovedFrom == ""
}

// markMoves sets MovedFrom, MovedTo and Edited.
func (all parts) markMoves(ctx context.Context, changes []Change) error {
	type size struct {
		Type
		bytes int64
	}
	if !slices.ContainsFunc(changes, func(c Change) bool { return c.leaves() }) {
		return nil
	}
	m, sizes := mover{changes, byPath(changes), map[*Change]string{}}, map[size]bool{}
	for i := range changes {
		if c := &changes[i]; c.arrives() && c.to.Type != Folder {
			sizes[size{c.to.Type, c.to.Size}] = true
		}
	}
	host, _ := all.cursors()
	defer host.close()
	for i := range changes {
		if c := &changes[i]; c.leaves() && sizes[size{c.from.Type, c.from.Size}] && ctx.Err() == nil {
			_ = host.at(c.Path, func(dir *folder, name string) error { // what cannot be read equals nothing
				sum, err := dir.sum(name, c.from.Type)
				if err == nil {
					m.sums[c] = sum
				}
				return err
			})
		}
	}
	tried := map[*Change]bool{}
	for _, p := range append(m.likelyFolders(), m.foldersWithEqualNames()...) {
		if !tried[p.from] && p.from.leaves() && p.to.arrives() {
			tried[p.from] = true
			m.joinFolders(p)
		}
	}
	for _, p := range m.identical() {
		m.join(p)
	}
	return ctx.Err()
}

func byPath(changes []Change) map[Path]*Change {
	at := make(map[Path]*Change, len(changes))
	for i := range changes {
		at[changes[i].Path] = &changes[i]
	}
	return at
}

func (m mover) join(p pair) {
	p.from.MovedTo, p.to.MovedFrom = p.to.Path, p.from.Path
	p.to.Edited = p.to.to.Type != Folder && m.sums[p.from] != p.to.sum
}

// identical matches free files and links by their content, and among equals by
// the ends of their paths. An empty file is like too many, and git's data is only
// moved with its folder.
func (m mover) identical() (pairs []pair) {
	type key struct {
		Type
		sum, end string
	}
	taken := map[*Change]bool{}
	for _, names := range []int{8, 4, 2, 1, 0} {
		waiting := map[key][]*Change{}
		for i := range m.changes {
			if c := &m.changes[i]; m.sums[c] != "" && c.leaves() && c.from.Size > 0 && c.git == "" && !taken[c] {
				k := key{c.from.Type, m.sums[c], lastNames(c.Path, names)}
				waiting[k] = append(waiting[k], c)
			}
		}
		for i := range m.changes {
			c := &m.changes[i]
			if k := (key{c.to.Type, c.sum, lastNames(c.Path, names)}); len(waiting[k]) > 0 && c.arrives() && c.git == "" && !taken[c] {
				pairs, taken[c], taken[waiting[k][0]] = append(pairs, pair{waiting[k][0], c}), true, true
				waiting[k] = waiting[k][1:]
			}
		}
	}
	return pairs
}

func lastNames(p Path, n int) string {
	at := len(p)
	for ; n > 0 && at > 0; n-- {
		at = max(strings.LastIndexByte(string(p[:at]), '/'), 0)
	}
	return strings.TrimPrefix(string(p[at:]), "/")
}

// likelyFolders returns the deleted and added folders that have identical files at
// the same places, those with the most first.
func (m mover) likelyFolders() []pair {
	votes := map[pair]int{}
	for _, p := range m.identical() {
		for from, to := p.from.Path, p.to.Path; from != top && to != top && from.name() == to.name(); {
			from, to = from.parent(), to.parent()
			if a, b := m.at[from], m.at[to]; a.leaves() && b.arrives() {
				votes[pair{a, b}]++
			}
		}
	}
	return slices.SortedFunc(maps.Keys(votes), func(a, b pair) int {
		return cmp.Or(votes[b]-votes[a], cmp.Compare(a.from.Path, b.from.Path), cmp.Compare(a.to.Path, b.to.Path))
	})
}

// foldersWithEqualNames finds a moved folder in which every file was edited.
func (m mover) foldersWithEqualNames() (pairs []pair) {
	names := func(dir *Change) (sum [sha256.Size]byte, some bool) {
		hash := sha256.New()
		for _, c := range inside(m.changes, dir) {
			_, _ = fmt.Fprint(hash, string(c.Path[len(dir.Path):]), "\x00")
			some = true
		}
		return [sha256.Size]byte(hash.Sum(nil)), some
	}
	gone := map[[sha256.Size]byte][]*Change{}
	for i := range m.changes {
		if c := &m.changes[i]; c.leaves() && c.from.Type == Folder && c.git == "" {
			if sum, some := names(c); some {
				gone[sum] = append(gone[sum], c)
			}
		}
	}
	for i := range m.changes {
		if c := &m.changes[i]; len(gone) > 0 && c.arrives() && c.to.Type == Folder && c.git == "" {
			if sum, _ := names(c); len(gone[sum]) > 0 {
				pairs, gone[sum] = append(pairs, pair{gone[sum][0], c}), gone[sum][1:]
			}
		}
	}
	return pairs
}

// inside returns the changes beneath one, which a scan lists right after it.
func inside(changes []Change, dir *Change) []Change {
	rest := changes[dir.place+1:]
	n, _ := slices.BinarySearchFunc(rest, dir.Path, func(c Change, dir Path) int {
		if _, ok := c.Path.beneath(dir); ok {
			return -1
		}
		return 1
	})
	return rest[:n]
}

// joinFolders pairs two folders and what has the same name in both, if that is at
// least half of what the first held.
func (m mover) joinFolders(dirs pair) {
	pairs, held := []pair{dirs}, inside(m.changes, dirs.from)
	for i := range held {
		from := &held[i]
		to := m.at[dirs.to.Path+from.Path[len(dirs.from.Path):]]
		if from.leaves() && to.arrives() && from.from.Type == to.to.Type && (from.git == "") == (to.git == "") {
			pairs = append(pairs, pair{from, to})
		}
	}
	if 2*(len(pairs)-1) >= len(held) {
		for _, p := range pairs {
			m.join(p)
		}
	}
}

// withMoves adds the other side of each chosen move.
func (c choice) withMoves(changes []Change) choice {
	if c[top] {
		return c
	}
	both, at, seen := maps.Clone(c), byPath(changes), map[Path]bool{}
	var visit func(change *Change)
	visit = func(change *Change) {
		if seen[change.Path] {
			return
		}
		seen[change.Path] = true
		if other := at[cmp.Or(change.MovedFrom, change.MovedTo)]; other != nil && !both.has(other.Path) {
			both[other.Path] = true
			held := inside(changes, other)
			for i := range held {
				visit(&held[i])
			}
		}
	}
	for i := range changes {
		if c.has(changes[i].Path) {
			visit(&changes[i])
		}
	}
	return both
}

// dropHalfMoves unpairs a folder that is listed only because something chosen needs it.
func dropHalfMoves(changes []Change) {
	at := byPath(changes)
	for i := range changes {
		if c := &changes[i]; c.MovedFrom != "" && at[c.MovedFrom] == nil {
			c.MovedFrom = ""
		}
	}
}

func countMoves(changes []Change) (n int) {
	for i := range changes {
		if changes[i].MovedFrom != "" && changes[i].to.Type != Folder {
			n++
		}
	}
	return n
}
