package operator

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/workspace"
)

// What a page gets of a diff. The rest is for a terminal.
const (
	maxChanges = 5000
	maxPatches = 2 << 20
)

func (a *API) writtenStages(r *http.Request, _ calls.None) (stages []calls.Stage, _ error) {
	v := a.viewerOf(r)
	for _, s := range a.Pipeline.Stages() {
		if s.Pending && !s.Scratch() && v.sees(s.Caller) {
			stages = append(stages, calls.Stage{ID: s.ID(), Owner: s.Caller, Workspace: s.Workspace, Driven: v.Role.May(diffRoute) && v.drives(s.Caller)})
		}
	}
	return stages, nil
}

// inNamedStage is inStage for the stage whose id a call of the console's gives.
func inNamedStage[T any](a *API, r *http.Request, options workspace.Options, use core.StageUse, do stageWork[T]) (none T, _ error) {
	id := r.PathValue("id")
	if _, ok := a.Pipeline.StageNamed(id); !ok {
		return none, noStage(fmt.Sprintf("%.64s", id))
	}
	return inStage(a, r, WorkspaceRequest{Session: id, Options: options}, use, do)
}

// peekAtStage leaves the stage's note of the last review alone. A page that is merely
// open must not make `workspace apply` take what nobody has read.
func (a *API) peekAtStage(r *http.Request, summaryOnly bool) (workspace.Diff, error) {
	return inNamedStage(a, r, workspace.Options{}, core.ReadStage, func(stage *core.Stage, loan core.Loan, _ workspace.Options) (workspace.Diff, error) {
		diff, err := stage.Peek(r.Context(), nil)
		if err = cmp.Or(err, loan.Confirm(r.Context())); err != nil || summaryOnly || len(diff.Changes) == 0 {
			return outline(diff), err
		}
		record := stageRecord(r, stage, "reviewed", diff.Summary.String())
		record.Detail["review"] = diff.Review
		if len(diff.Changes) > maxChanges {
			return diff, fault.TooLarge.Of(fault.Errorf("there are %d changes, and a page shows %d", len(diff.Changes), maxChanges).
				Hint("see them with: supervisor workspace diff --session " + diff.ID))
		}
		trimPatches(diff.Changes)
		diff.Skipped = diff.Skipped[:min(len(diff.Skipped), maxChanges)]
		return diff, a.Pipeline.Record(stage.Caller, record)
	})
}

// outline has no content and no review, so nothing can be applied by it.
func outline(diff workspace.Diff) workspace.Diff {
	const most = 50
	brief := workspace.Diff{ID: diff.ID, Owner: diff.Owner, Summary: diff.Summary}
	for _, c := range diff.Changes {
		if !c.GitData && len(brief.Changes) < most {
			brief.Changes = append(brief.Changes, workspace.Change{Path: c.Path, Action: c.Action, Risk: c.Risk, Old: c.Old, New: c.New})
		}
	}
	return brief
}

// trimPatches gives the room to the risky changes first.
func trimPatches(changes []workspace.Change) {
	room := maxPatches
	for _, risky := range []bool{true, false} {
		for i := range changes {
			switch c := &changes[i]; {
			case risky != (c.Risk != ""):
			case len(c.Patch)+len(c.MovePatch) <= room:
				room -= len(c.Patch) + len(c.MovePatch)
			default:
				c.Patch, c.MovePatch = "", ""
				c.Notes = append(c.Notes, fmt.Sprintf("%sa page shows %d MiB of a diff; see it with supervisor workspace diff", workspace.NotShown, maxPatches>>20))
			}
		}
	}
}

func (a *API) applyShown(r *http.Request, chosen calls.Chosen) (workspace.Outcome, error) {
	return a.settleShown(r, chosen, core.WriteStage, (*core.Stage).Apply)
}

func (a *API) discardShown(r *http.Request, chosen calls.Chosen) (workspace.Outcome, error) {
	return a.settleShown(r, chosen, core.DropStage, (*core.Stage).Discard)
}

// settleShown makes a change only if the stage is as the page showed it, and then only
// to the paths that were chosen.
func (a *API) settleShown(r *http.Request, chosen calls.Chosen, use core.StageUse, change stageChange) (workspace.Outcome, error) {
	if chosen.Review == "" || len(chosen.Paths) == 0 || len(chosen.Paths) > maxChanges {
		return workspace.Outcome{}, fault.Invalid.Of(fault.New("no changes of a diff are named").Hintf("give its review, and 1 to %d of its paths", maxChanges))
	}
	bound := func(stage *core.Stage, ctx context.Context, options workspace.Options, announce workspace.Announce) (workspace.Outcome, error) {
		// In this order, what differs from the page at either look fails the second or the change.
		part, partErr := stage.Peek(ctx, options.Paths)
		whole, err := stage.Peek(ctx, nil)
		if err == nil && whole.Review != chosen.Review {
			err = fault.Conflict.Of(fault.New("the staged changes are no longer those that were shown, so nothing was done").Hint("look at them again"))
		}
		if err := cmp.Or(err, partErr); err != nil {
			return workspace.Outcome{}, err
		}
		options.Review = part.Review
		return change(stage, ctx, options, func(planned workspace.Outcome) error {
			if err := onlyChosen(planned.Paths, chosen.Paths, whole.Changes); err != nil {
				return err
			}
			return announce(planned)
		})
	}
	return inNamedStage(a, r, workspace.Options{Paths: chosen.Paths}, use, a.recorded(r, bound))
}

// onlyChosen refuses a plan that reaches further than was asked, as a folder's name or
// one side of a move does. A new folder that a chosen path needs is no further.
func onlyChosen(planned, chosen []workspace.Path, changes []workspace.Change) error {
	allowed, above := map[workspace.Path]bool{}, map[workspace.Path]bool{}
	for _, p := range chosen {
		allowed[p] = true
		for dir := path.Dir(string(p)); !above[workspace.Path(dir)]; dir = path.Dir(dir) {
			above[workspace.Path(dir)] = true
		}
	}
	for _, c := range changes {
		if above[c.Path] && c.Action == workspace.Added {
			allowed[c.Path] = true
		}
	}
	if i := slices.IndexFunc(planned, func(p workspace.Path) bool { return !allowed[p] }); i >= 0 {
		return fault.Conflict.Of(fault.Errorf("that would take %v with it, so nothing was done", planned[i]).Hint("choose it too"))
	}
	return nil
}
