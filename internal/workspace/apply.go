package workspace

import (
	"context"
	"fmt"

	"agent-supervisor/internal/fault"
)

// Options says what to apply, undo or discard.
type Options struct {
	// Paths narrows an apply or a discard. A risky change is applied if it is
	// named here itself.
	Paths []Path `json:"paths,omitempty"`
	// Review, if set, is that of the Diff of the same paths.
	Review string `json:"review,omitempty"`
	// Risky applies every risky change.
	Risky bool `json:"risky,omitempty"`
	// Overwrite replaces what the host has changed.
	Overwrite bool `json:"overwrite,omitempty"`
}

// An Outcome is what an apply, undo or discard does.
type Outcome struct {
	// ID is the stage's.
	ID      string  `json:"id"`
	State   string  `json:"state"`
	Summary Summary `json:"summary"`
	Paths   []Path  `json:"paths"`
	// Held lists the risky changes that stay staged.
	Held    []Skipped `json:"held,omitempty"`
	Skipped []Skipped `json:"skipped,omitempty"`
	// Remaining counts the changes that stay staged.
	Remaining int `json:"remaining"`
}

// An Announce is called before anything is changed. Its error stops that.
type Announce func(Outcome) error

// Apply writes staged changes to the real folder, all of them or none. No
// sandbox may have the stage mounted.
func (s *Stage) Apply(ctx context.Context, options Options, announce Announce) (Outcome, error) {
	all, err := s.openParts()
	if err != nil {
		return Outcome{}, err
	}
	defer all.close()
	found, skipped, err := all.scan(ctx)
	if err != nil {
		return Outcome{}, err
	}
	named, err := s.choose(found, options.Paths)
	if err != nil {
		return Outcome{}, err
	}
	chosen := named.withMoves(found)
	isChosen := chosen.withFolders(found)
	asked, _ := split(found, isChosen)
	isHeld, held := holdRisky(asked, named, options.Risky)
	taken, left := split(found, func(c *Change) bool { return isChosen(c) && !isHeld(c) })
	if err := refuseConflicts(taken); err != nil && !options.Overwrite {
		return Outcome{}, err
	}
	if err := s.checkReview(options.Review, chosen, asked); err != nil {
		return Outcome{}, err
	}
	outcome := Outcome{s.ID(), "applied", summarize(taken), pathsOf(taken), held, skipped, len(left)}
	if err := announce(outcome); err != nil {
		return Outcome{}, err
	}
	if len(taken) == 0 { // the last apply can still be undone
		return outcome, all.keepOnly(pathsOf(left))
	}
	jobs := make([]job, len(all))
	for i, p := range all {
		jobs[i] = job{p, &journal{Action: applying, Keep: all.within(p, pathsOf(left))}, func(scratch *folder, name string, st *step) error {
			return st.fromStage(p.trees, scratch, name)
		}}
		for _, c := range taken {
			if in, name := all.of(c.Path); in == p {
				jobs[i].Steps = append(jobs[i].Steps, step{Path: name, Old: c.from, New: c.to, Sum: c.sum})
			}
		}
	}
	jobs[0].Keep = pathsOf(left)
	return outcome, transact(ctx, jobs)
}

// holdRisky tells which changes wait for an explicit word: the risky ones, the
// removal of the folders that hold them, and what lies in a folder that one of
// them would make. What was moved to one of those stays where it is until then.
func holdRisky(changes []Change, named choice, allowed bool) (func(*Change) bool, []Skipped) {
	var held []Skipped
	var paths []Path
	risky := choice{}
	for _, c := range changes {
		if c.Risk != "" && !allowed && !named[c.Path] {
			held, paths = append(held, Skipped{c.Path, c.Risk}), append(paths, c.Path)
			risky[c.Path] = c.makesFolder() || c.removesFolder()
		}
	}
	for _, c := range changes {
		_, already := risky[c.Path]
		if _, waits := risky[c.MovedTo]; c.MovedTo != "" && !already && (waits || risky.has(c.MovedTo)) {
			held, paths = append(held, Skipped{c.Path, fmt.Sprintf("it was moved to %v, which is held back", c.MovedTo)}), append(paths, c.Path)
			risky[c.Path] = false
		}
	}
	above := withParents(paths)
	return func(c *Change) bool {
		_, is := risky[c.Path]
		return is || risky.has(c.Path) || above[c.Path] && c.removesFolder()
	}, held
}

func refuseConflicts(changes []Change) error {
	var conflicts []string
	for _, c := range changes {
		if c.Conflict != "" {
			conflicts = append(conflicts, fmt.Sprintf("%v: %s", c.Path, c.Conflict))
		}
	}
	if len(conflicts) == 0 {
		return nil
	}
	return fault.Conflict.Of(fault.New("the staged changes conflict with the real folder, so nothing was applied:" + listed(conflicts)).
		Hint("keep the host's version with `supervisor workspace discard PATH`, or take the session's with `supervisor workspace apply --overwrite`"))
}
