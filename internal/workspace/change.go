package workspace

import (
	"fmt"
	"strings"
)

// Action says what a change does to its path.
type Action string

// The actions.
const (
	Added   Action = "added"
	Changed Action = "changed" // the content, the target or the type
	Deleted Action = "deleted"
	Mode    Action = "mode" // the permissions alone
)

// A Change is the difference between the real folder and the stage at one path.
type Change struct {
	Path   Path   `json:"path"`
	Action Action `json:"action"`
	Old    *Entry `json:"old,omitempty"`
	New    *Entry `json:"new,omitempty"`
	Binary bool   `json:"binary,omitempty"`
	// Risk says how the change could run code on the host later.
	Risk string `json:"risk,omitempty"`
	// GitData marks git's own record of ordinary work, which has no Patch.
	GitData bool `json:"git_data,omitempty"`
	// Conflict says why the host's side is not what the session started from.
	Conflict string `json:"conflict,omitempty"`
	// Notes say what is not shown, or not carried over.
	Notes []string `json:"notes,omitempty"`
	// Patch holds the hunks of a unified diff.
	Patch string `json:"patch,omitempty"`
	// MovedTo is set on the deletion that is one side of a move, and MovedFrom on the
	// other side.
	MovedFrom Path `json:"moved_from,omitempty"`
	MovedTo   Path `json:"moved_to,omitempty"`
	// Edited says that the content is not that of MovedFrom, and MovePatch how.
	Edited    bool   `json:"edited,omitempty"`
	MovePatch string `json:"move_patch,omitempty"`

	place    int  // in the list of all changes
	git      Path // the innermost git folder that holds it, or ""
	from, to stamp
	sum      string // of the new content
	secret   bool   // the host's side is hidden from the session
}

// An Entry is one side of a change.
type Entry struct {
	Type   Type   `json:"type"`
	Mode   string `json:"mode,omitempty"`
	Size   int64  `json:"size,omitempty"`
	Target Path   `json:"target,omitempty"`
}

// Skipped is something that the session did and that is never applied.
type Skipped struct {
	Path   Path   `json:"path"`
	Reason string `json:"reason"`
}

// Summary counts changes. The first three add up to all but the changes of
// mode alone; the rest overlap with them.
type Summary struct {
	Added     int `json:"added"`
	Changed   int `json:"changed"`
	Deleted   int `json:"deleted"`
	Modes     int `json:"modes"`
	Links     int `json:"links"`
	Binary    int `json:"binary"`
	Risky     int `json:"risky"`
	Conflicts int `json:"conflicts"`
	// Moved counts, in a diff, the files and links that are both deleted and added.
	Moved int `json:"moved,omitempty"`
}

func summarize(changes []Change) (s Summary) {
	count := func(n *int, is bool) {
		if is {
			*n++
		}
	}
	for _, c := range changes {
		count(&s.Added, c.Action == Added)
		count(&s.Changed, c.Action == Changed)
		count(&s.Deleted, c.Action == Deleted)
		count(&s.Modes, c.from.Type == c.to.Type && c.from.Mode != c.to.Mode)
		count(&s.Links, c.from.Type == Link || c.to.Type == Link)
		count(&s.Binary, c.Binary)
		count(&s.Risky, c.Risk != "")
		count(&s.Conflicts, c.Conflict != "")
	}
	return s
}

func (s Summary) String() string {
	parts := []string{fmt.Sprintf("%d added, %d changed, %d deleted", s.Added, s.Changed, s.Deleted)}
	for _, part := range []struct {
		n         int
		one, many string
	}{
		{s.Moved, "moved", "moved"}, {s.Modes, "mode", "modes"}, {s.Links, "link", "links"}, {s.Binary, "binary file", "binary files"},
		{s.Risky, "risky", "risky"}, {s.Conflicts, "conflict", "conflicts"},
	} {
		if part.n == 1 {
			parts = append(parts, "1 "+part.one)
		} else if part.n > 1 {
			parts = append(parts, fmt.Sprint(part.n, " ", part.many))
		}
	}
	return strings.Join(parts, ", ")
}

func actionOf(from, to Type, sameContent bool) Action {
	switch {
	case from == absent:
		return Added
	case to == absent:
		return Deleted
	case from == to && sameContent:
		return Mode
	}
	return Changed
}

// removesFolder reports whether the change needs all beneath it to be deleted.
func (c *Change) removesFolder() bool { return c.from.Type == Folder && c.to.Type != Folder }

// makesFolder reports whether all beneath the change needs it.
func (c *Change) makesFolder() bool { return c.from.Type != Folder && c.to.Type == Folder }

// fingerprint differs if anything differs that a reviewer saw.
func (c *Change) fingerprint() string {
	from := fmt.Sprint(c.from.Type, c.from.Mode, c.from.Size, c.from.Mtime)
	if c.Conflict == "" && c.from.Type != absent { // the base vouches for it
		from = string(c.from.Type)
	}
	return digest(fmt.Sprintf("%q %s %s %o %s", string(c.Path), from, c.to.Type, c.to.Mode, c.sum))[:32]
}

// unsettle marks a change that a running process altered between two readings. What
// a reviewer would see is not what was summed, so no apply may match its fingerprint.
func (c *Change) unsettle() {
	c.sum, c.Notes = "unsettled", append(c.Notes, NotShown+errMoving.Error())
}

// listed words the first few of some problems, a line each.
func listed(problems []string) string {
	const most = 10
	if len(problems) > most {
		problems = append(problems[:most:most], fmt.Sprintf("and %d more", len(problems)-most))
	}
	return "\n" + strings.Join(problems, "\n")
}
