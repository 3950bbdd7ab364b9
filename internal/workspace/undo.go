package workspace

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"

	"agent-supervisor/internal/fault"
)

// Undo reverts the last apply, all of it or none. No sandbox may have the stage
// mounted.
func (s *Stage) Undo(ctx context.Context, options Options, announce Announce) (Outcome, error) {
	var last journal
	if err := load(s, lastName, &last); errors.Is(err, fs.ErrNotExist) {
		return Outcome{}, fault.Conflict.Of(fault.New("there is nothing to undo").
			Hint("only a session's last apply can be undone, once; check --agent and --session"))
	} else if err != nil {
		return Outcome{}, err
	}
	all, err := s.openParts()
	if err != nil {
		return Outcome{}, err
	}
	defer all.close()
	var jobs []job
	var changes []Change
	var conflicts []string
	var skipped []Skipped
	for _, p := range all {
		var applied journal
		if err := load(p.Stage, lastName, &applied); ignore(err, fs.ErrNotExist) != nil {
			return Outcome{}, err
		} else if applied.ID != last.ID { // the repository had no stage at the time
			applied.Steps = nil
		}
		saved, err := p.stage.sub(savedPrefix + last.ID)
		if err != nil {
			return Outcome{}, err
		}
		defer saved.close()
		u := undoer{root: p.root, overwrite: options.Overwrite, going: map[Path]bool{}, sources: map[Path]string{}}
		for i, st := range slices.Backward(applied.Steps) {
			u.sources[st.Path] = strconv.Itoa(i)
			if err := u.reverse(p.host, st); err != nil {
				return Outcome{}, fault.Errorf("cannot check %v: %w", p.root.join(string(st.Path)), err).Hint("put that right and try again")
			}
		}
		slices.Reverse(u.steps)
		for _, st := range u.steps {
			changes = append(changes, Change{
				Path: p.root.join(string(st.Path)), Action: actionOf(st.Old.Type, st.New.Type, st.Old.Type == Folder), from: st.Old, to: st.New,
			})
		}
		conflicts, skipped = append(conflicts, u.conflicts...), append(skipped, u.skipped...)
		jobs = append(jobs, job{p, &journal{Action: undoing, Steps: u.steps}, func(scratch *folder, name string, st *step) error {
			return duplicate(saved, u.sources[st.Path], scratch, name)
		}})
	}
	if len(conflicts) > 0 {
		return Outcome{}, fault.Conflict.Of(fault.New("the real folder has changed since the apply, so nothing was undone:" + listed(conflicts)).
			Hint("move those out of the folder, or lose the later changes to files with: supervisor workspace undo --overwrite"))
	}
	outcome := Outcome{ID: s.ID(), State: "undone", Summary: summarize(changes), Paths: pathsOf(changes), Skipped: skipped}
	if err := announce(outcome); err != nil {
		return Outcome{}, err
	}
	return outcome, transact(ctx, jobs)
}

// An undoer turns the steps of an apply around, deepest first.
type undoer struct {
	root      Path
	overwrite bool
	steps     []step
	going     map[Path]bool   // the paths that the steps remove
	sources   map[Path]string // where each path's earlier version is saved
	conflicts []string
	skipped   []Skipped
}

func (u *undoer) reverse(host *folder, applied step) error {
	p, shown := applied.Path, u.root.join(string(applied.Path))
	back := step{Path: p, Old: applied.New, New: applied.Old}
	intact, strangers := true, false
	err := host.at(p, func(dir *folder, name string) error {
		now, err := dir.stat(name)
		if err != nil {
			return err
		}
		back.Old, intact = now, applied.stillThere(dir, now)
		if now.Type != Folder || back.New.Type == Folder {
			return nil
		}
		names, err := dir.namesIn(name)
		strangers = slices.ContainsFunc(names, func(name string) bool { return !u.going[p.join(name)] })
		return err
	})
	// What the apply made unreadable is checked once it has been moved.
	switch {
	case ignore(err, fs.ErrPermission) != nil:
		return err
	case strangers && back.New.Type == absent:
		u.skipped = append(u.skipped, Skipped{shown, "it holds newer files, so it stays"})
	case strangers:
		u.conflicts = append(u.conflicts, fmt.Sprintf("%v: holds newer files", shown))
	case back.Old.Type == absent && back.New.Type == absent:
	case back.Old.Type == absent && applied.modeOnly():
	case !intact && back.Old.Type != absent && (!u.overwrite || applied.modeOnly()):
		u.conflicts = append(u.conflicts, fmt.Sprintf("%v: changed since the apply", shown))
	default:
		u.steps, u.going[p] = append(u.steps, back), back.New.Type == absent
	}
	return nil
}

// stillThere reports whether the host has what the step put there.
func (st step) stillThere(dir *folder, now stamp) bool {
	switch {
	case now.Type != st.New.Type:
		return false
	case now.Type == Folder || now.Type == absent:
		return true
	case st.Index != "" && st.Index == indexDigest(dir, st.Path):
		return true
	}
	sum, err := dir.sum(st.Path.name(), now.Type)
	if err != nil {
		return now.same(st.New)
	}
	return sum == st.Sum && now.Mode == st.New.Mode
}
