package main

import (
	"cmp"
	"fmt"
	"strings"

	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/workspace"
)

// history prints what a session did in one repository.
func (p painter) history(h workspace.History) {
	p.line(bold, fmt.Sprintf("repository %v", h.Path))
	for _, ref := range h.Refs {
		old, now := describeRef(ref.OldBranch, ref.Old), describeRef(ref.NewBranch, ref.New)
		if old != "" && now != "" {
			now = old + " -> " + now
		}
		p.line(plain, fmt.Sprintf("ref %v %s: %s", ref.Name, ref.Action, cmp.Or(now, old)))
	}
	for _, c := range h.Commits {
		p.line(bold, fmt.Sprintf("commit %.12s %s: %s", c.ID, escape.Line(c.Author), escape.Line(c.Subject)))
		p.notes(c.Notes)
		p.gitFiles(c.Files)
	}
	for _, index := range h.Indexes {
		p.line(bold, fmt.Sprintf("index %v, compared with HEAD", index.Path))
		p.gitFiles(index.Files)
	}
}

func describeRef(branch workspace.Path, id string) string {
	if id = fmt.Sprintf("%.12s", id); branch == "" {
		return id
	}
	return strings.TrimSpace(branch.String() + " " + id)
}

func (p painter) gitFiles(files []workspace.GitFile) {
	for _, f := range files {
		style, text := plain, fmt.Sprintf("  %s %v", f.Action, f.Path)
		if f.OldMode != "" && f.NewMode != "" && f.OldMode != f.NewMode {
			text += fmt.Sprintf(" (mode %s -> %s)", f.OldMode, f.NewMode)
		} else if f.Action == workspace.Added && f.NewMode != "100644" {
			text += fmt.Sprintf(" (mode %s)", f.NewMode)
		}
		if f.Binary {
			text += " binary"
		}
		if f.Unseen {
			style, text = alarming, text+", unlike the work tree"
		}
		p.line(style, text)
		p.notes(f.Notes)
		p.patch(patchName("a/", f.Path, f.OldMode != ""), patchName("b/", f.Path, true), f.Patch)
	}
}

func (p painter) gitWarnings(h workspace.History) {
	var unseen int
	warn := func(files []workspace.GitFile, where string) {
		for _, f := range files {
			if f.Unseen {
				unseen++
			}
			if f.Risk != "" {
				p.line(alarming, fmt.Sprintf("RISKY %v in %s: %s", f.Path, where, f.Risk))
			}
		}
	}
	for _, ref := range h.Refs {
		if ref.Risk != "" {
			p.line(alarming, fmt.Sprintf("RISKY %v in %v: %s", ref.Name, h.Path, ref.Risk))
		}
	}
	for _, c := range h.Commits {
		warn(c.Files, fmt.Sprintf("commit %.12s", c.ID))
	}
	for _, index := range h.Indexes {
		warn(index.Files, index.Path.String())
	}
	if unseen > 0 {
		p.line(alarming, fmt.Sprintf("ONLY IN GIT %v: its commits and index differ from the work tree in %d of their changes, which a checkout can write", h.Path, unseen))
	}
	for _, what := range h.Unread {
		p.line(alarming, fmt.Sprintf("NOT READ in %v: %s", h.Path, escape.Line(what)))
	}
}
