package main

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/workspace"
)

// Parameters of the terminal's Select Graphic Rendition.
const (
	plain, bold      = "", "1"
	red, green, cyan = "31", "32", "36"
	alarming         = "1;33"
)

// A painter prints lines, in colour on a terminal.
type painter struct {
	*bufio.Writer
	colour bool
}

// line prints text, which must be escaped already.
func (p painter) line(style, text string) {
	if p.colour && style != plain {
		text = "\x1b[" + style + "m" + text + "\x1b[m"
	}
	fmt.Fprintln(p, text)
}

func printDiff(to io.Writer, diff workspace.Diff, terminal bool) error {
	p := painter{bufio.NewWriter(to), terminal && os.Getenv("NO_COLOR") == ""}
	var gitData int
	moves := movesOf(diff.Changes)
	for _, c := range diff.Changes {
		switch {
		case c.GitData:
			gitData++
		case c.MovedFrom != "":
			p.move(moves, c)
		case c.MovedTo == "":
			p.change(c)
		}
	}
	if gitData > 0 {
		p.line(bold, fmt.Sprintf("%d changes to git's objects, index, references and logs", gitData))
	}
	for _, h := range diff.Git {
		p.history(h)
	}
	p.skipped("skipped", diff.Skipped)
	// Those that matter most come again, where a long diff ends.
	for _, c := range diff.Changes {
		p.warnings(c)
	}
	for _, h := range diff.Git {
		p.gitWarnings(h)
	}
	if len(diff.Changes) == 0 {
		p.line(plain, "no changes are staged")
	} else {
		p.line(bold, diff.Summary.String())
	}
	return p.Flush()
}

func (p painter) change(c workspace.Change) {
	heading := fmt.Sprintf("%s %v (%s)", c.Action, c.Path, describeSides(c.Old, c.New))
	if c.Binary {
		heading += " binary"
	}
	p.line(bold, heading)
	p.warnings(c)
	p.notes(c.Notes)
	p.patch(patchName("a/", c.Path, isFile(c.Old)), patchName("b/", c.Path, isFile(c.New)), c.Patch)
}

// moves holds both sides of a diff's moves.
type moves struct {
	at map[workspace.Path]workspace.Change
	// files counts what went along with each folder, by its new name.
	files map[workspace.Path]int
}

func movesOf(changes []workspace.Change) moves {
	m := moves{map[workspace.Path]workspace.Change{}, map[workspace.Path]int{}}
	for _, c := range changes {
		if c.MovedFrom != "" || c.MovedTo != "" {
			m.at[c.Path] = c
		}
	}
	for _, c := range changes {
		if c.MovedFrom != "" && c.New.Type != workspace.Folder {
			for dir, ok := m.carrier(c); ok; dir, ok = m.carrier(dir) {
				m.files[dir.Path]++
			}
		}
	}
	return m
}

// carrier returns the moved folder that took c along, if one did.
func (m moves) carrier(c workspace.Change) (workspace.Change, bool) {
	dir := m.at[workspace.Path(path.Dir(string(c.Path)))]
	return dir, dir.MovedFrom != "" && path.Join(string(dir.MovedFrom), path.Base(string(c.Path))) == string(c.MovedFrom)
}

// move prints both sides of a move, unless its folder's line says it all.
func (p painter) move(m moves, to workspace.Change) {
	from := m.at[to.MovedFrom]
	// What is risky at its new place is shown whole, as is what it replaces.
	whole := to.Risk != "" || to.Action != workspace.Added
	notes := slices.DeleteFunc(slices.Clone(to.Notes), func(note string) bool {
		return !whole && !to.Edited && strings.HasPrefix(note, workspace.NotShown)
	})
	same := describeEntry(from.Old) == describeEntry(to.New)
	if _, carried := m.carrier(to); carried && same && !whole && !to.Edited && len(notes) == 0 && from.Risk+from.Conflict+to.Conflict == "" {
		return
	}
	details := describeSides(from.Old, to.New)
	if to.New.Type == workspace.Folder {
		if same {
			details = string(workspace.Folder)
		}
		if details += fmt.Sprintf(", %d file", m.files[to.Path]); m.files[to.Path] != 1 {
			details += "s"
		}
	}
	heading := fmt.Sprintf("moved %v -> %v (%s)", from.Path, to.Path, details)
	if to.Edited {
		heading += " and edited"
	}
	if to.Old != nil {
		heading += ", replacing a " + describeEntry(to.Old)
	}
	if to.Binary {
		heading += " binary"
	}
	p.line(bold, heading)
	p.warnings(from)
	p.warnings(to)
	p.notes(notes)
	if whole {
		p.patch(patchName("a/", to.Path, isFile(to.Old)), patchName("b/", to.Path, true), to.Patch)
	} else {
		p.patch(patchName("a/", from.Path, true), patchName("b/", to.Path, true), to.MovePatch)
	}
}

func (p painter) notes(notes []string) {
	for _, note := range notes {
		p.line(plain, "note: "+escape.Line(note))
	}
}

func (p painter) patch(from, to, hunks string) {
	if hunks == "" {
		return
	}
	p.line(bold, "--- "+from)
	p.line(bold, "+++ "+to)
	styles := map[byte]string{'+': green, '-': red, '@': cyan}
	for line := range strings.Lines(hunks) {
		p.line(styles[line[0]], escape.Text(strings.TrimSuffix(line, "\n")))
	}
}

func (p painter) warnings(c workspace.Change) {
	if c.Risk != "" {
		p.line(alarming, fmt.Sprintf("RISKY %v: %s", c.Path, c.Risk))
	}
	if c.Conflict != "" {
		p.line(alarming, fmt.Sprintf("CONFLICT %v: %s", c.Path, c.Conflict))
	}
}

func (p painter) skipped(what string, list []workspace.Skipped) {
	for _, s := range list {
		p.line(plain, fmt.Sprintf("%s %v: %s", what, s.Path, s.Reason))
	}
}

func describeEntry(e *workspace.Entry) string {
	switch {
	case e == nil:
		return ""
	case e.Type == workspace.Link:
		return "link to " + e.Target.String()
	}
	return string(e.Type) + ", mode " + e.Mode
}

func describeSides(from, to *workspace.Entry) string {
	old, now := describeEntry(from), describeEntry(to)
	if from != nil && to != nil && old != now {
		return old + " -> " + now
	}
	return cmp.Or(now, old)
}

func isFile(e *workspace.Entry) bool { return e != nil && e.Type == workspace.File }

func patchName(side string, name workspace.Path, exists bool) string {
	if !exists {
		return os.DevNull
	}
	return escape.Line(side + string(name))
}

func printOutcome(outcome workspace.Outcome) error {
	p := painter{Writer: bufio.NewWriter(os.Stdout)}
	p.line(plain, outcome.State+": "+outcome.Summary.String())
	p.skipped("skipped", outcome.Skipped)
	p.skipped("held back", outcome.Held)
	if len(outcome.Held) > 0 {
		p.line(plain, "hint: to apply a risky change, name its path or give --risky")
	}
	if outcome.Remaining > 0 {
		p.line(plain, fmt.Sprintf("still staged: %d", outcome.Remaining))
	}
	return p.Flush()
}
