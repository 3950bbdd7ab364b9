package console

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/workspace"
)

type stage struct {
	ID string `json:"id"`
	owner
	Workspace string `json:"workspace"`
	Driven    bool   `json:"driven"`
}

func stages(v visit) ([]stage, error) {
	found, err := ask(v, calls.Stages, calls.None{})
	all := []stage{}
	for _, s := range found {
		all = append(all, stage{s.ID, ownerOf(s.Owner), s.Workspace.String(), s.Driven})
	}
	return all, err
}

type diff struct {
	stage
	Review  string            `json:"review"`
	Summary string            `json:"summary"`
	Counts  workspace.Summary `json:"counts"`
	Files   []file            `json:"files"`
	Skipped facts             `json:"skipped"`
	Git     []gitLine         `json:"git"`
}

type file struct {
	// Path goes back to choose the file, and is never shown. Name is what is.
	Path   workspace.Path   `json:"path"`
	Name   string           `json:"name"`
	Action workspace.Action `json:"action"`
	// Parent and Twin are the places in the list of the nearest folder above the file, and
	// of the other side of its move, or -1.
	Parent   int      `json:"parent"`
	Twin     int      `json:"twin"`
	Risk     string   `json:"risk"`
	Conflict string   `json:"conflict"`
	Notes    []string `json:"notes"`
	// Unseen says that there is content that the page does not show.
	Unseen  bool   `json:"unseen"`
	GitData bool   `json:"git_data"`
	Folder  bool   `json:"folder"`
	Patch   string `json:"patch"`
}

// A gitLine tells of a reference, a commit, or a file in one that differs from the folder's.
type gitLine struct {
	Text  string `json:"text"`
	Risk  string `json:"risk"`
	Patch string `json:"patch"`
}

func changes(v visit) (diff, error) {
	d, err := ask(v, calls.Changes, v.URL.Query().Has("summary"))
	result := diff{stage{d.ID, ownerOf(d.Caller), d.Workspace.String(), true}, d.Review, d.Summary.String(), d.Summary, []file{}, facts{}, gitLines(d.Git)}
	places := map[workspace.Path]int{}
	for i, c := range d.Changes {
		places[c.Path] = i
	}
	for _, c := range d.Changes {
		result.Files = append(result.Files, newFile(c, places))
	}
	for _, s := range d.Skipped {
		result.Skipped.add(s.Path.String(), s.Reason)
	}
	return result, err
}

func newFile(c workspace.Change, places map[workspace.Path]int) file {
	f := file{
		Path: c.Path, Name: c.Path.String(), Action: c.Action, Parent: -1, Twin: -1, Risk: escape.Line(c.Risk), Conflict: escape.Line(c.Conflict),
		GitData: c.GitData, Patch: visibleLines(c.Patch), Notes: lines(slices.Concat(describe(c), c.Notes)),
		Unseen: slices.ContainsFunc(c.Notes, func(note string) bool { return strings.HasPrefix(note, workspace.NotShown) }),
		Folder: (c.Old == nil || c.Old.Type == workspace.Folder) && (c.New == nil || c.New.Type == workspace.Folder),
	}
	for above := c.Path; f.Parent < 0 && strings.Contains(string(above), "/"); {
		above = above[:strings.LastIndexByte(string(above), '/')]
		if i, ok := places[above]; ok {
			f.Parent = i
		}
	}
	for _, other := range []workspace.Path{c.MovedFrom, c.MovedTo} {
		if i, ok := places[other]; ok {
			f.Twin = i
		}
	}
	return f
}

// describe says what a patch does not.
func describe(c workspace.Change) (notes []string) {
	if c.MovedFrom != "" {
		notes = append(notes, "moved from "+c.MovedFrom.String())
	}
	if c.MovedTo != "" {
		notes = append(notes, "moved to "+c.MovedTo.String())
	}
	switch old, next := c.Old, c.New; {
	case old != nil && next != nil && old.Type != next.Type:
		notes = append(notes, fmt.Sprintf("a %s, which was a %s", next.Type, old.Type))
	case old != nil && next != nil && old.Mode != next.Mode:
		notes = append(notes, fmt.Sprintf("mode %s, which was %s", next.Mode, old.Mode))
	case old == nil && next != nil && next.Type == workspace.File && !strings.HasSuffix(next.Mode, "644"):
		notes = append(notes, "mode "+next.Mode)
	}
	if c.Old != nil && c.Old.Type == workspace.Link {
		notes = append(notes, "was a link to "+c.Old.Target.String())
	}
	if c.New != nil && c.New.Type == workspace.Link {
		notes = append(notes, "a link to "+c.New.Target.String())
	}
	if c.Binary && c.New != nil {
		notes = append(notes, fmt.Sprintf("binary, %d bytes", c.New.Size))
	}
	return notes
}

func gitLines(histories []workspace.History) []gitLine {
	all := []gitLine{}
	add := func(text, risk, patch string) {
		all = append(all, gitLine{escape.Line(text), escape.Line(risk), visibleLines(patch)})
	}
	addFiles := func(files []workspace.GitFile) {
		for _, f := range files {
			text := fmt.Sprintf("    %s %v", f.Action, f.Path)
			if f.NewMode != "" && f.NewMode != cmp.Or(f.OldMode, "100644") {
				text += " (mode " + f.NewMode + ")"
			}
			if f.Unseen {
				f.Risk = cmp.Or(f.Risk, "it is unlike the work tree, and a checkout would write it")
			}
			add(strings.Join(slices.Concat([]string{text}, f.Notes), "; "), f.Risk, f.Patch)
		}
	}
	for _, h := range histories {
		for _, ref := range h.Refs {
			add(strings.TrimSpace(fmt.Sprintf("%v: %v %s %.12s %s", h.Path, ref.Name, ref.Action, ref.New, string(ref.NewBranch))), ref.Risk, "")
		}
		for _, commit := range h.Commits {
			add(strings.Join(slices.Concat([]string{fmt.Sprintf("commit %.12s by %s: %s", commit.ID, commit.Author, commit.Subject)}, commit.Notes), "; "), "", "")
			addFiles(commit.Files)
		}
		for _, index := range h.Indexes {
			add(fmt.Sprintf("in the index %v", index.Path), "", "")
			addFiles(index.Files)
		}
		for _, why := range h.Unread {
			add("not read", why, "")
		}
	}
	return all
}

type outcome struct {
	Summary string `json:"summary"`
	Held    facts  `json:"held"`
}

func settle(m link.Method[calls.Visiting[calls.Chosen], calls.None, workspace.Outcome]) pageHandler {
	return withBody(func(v visit, chosen calls.Chosen) (outcome, error) {
		done, err := ask(v, m, chosen)
		result := outcome{done.State + ": " + done.Summary.String(), facts{}}
		for _, held := range done.Held {
			result.Held.add(held.Path.String(), held.Reason)
		}
		return result, err
	})
}
