package runner

import (
	"context"
	"os"
	"path/filepath"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/workspace"
)

// ErrStageBusy means that another process holds a stage.
var ErrStageBusy = workspace.ErrBusy

// A Stage names the folder of one session's changes, as workspace.Stage does.
type Stage struct {
	Dir string
	workspace.Owner
	Repository workspace.Path
	Hidden     []string
	// Pending and Interrupted are as they were when the stage was found.
	Pending, Interrupted bool
}

// ID names the stage among those of all agents and channels.
func (s Stage) ID() string { return filepath.Base(s.Dir) }

func (s Stage) open() *workspace.Stage {
	return &workspace.Stage{Dir: s.Dir, Owner: s.Owner, Repository: s.Repository, Hidden: s.Hidden}
}

// FindStage returns the stage in a folder, or an error that is fs.ErrNotExist.
var FindStage = chore("stage.find", func(_ context.Context, dir string) (Stage, error) { return findStage(dir) })

func findStage(dir string) (Stage, error) {
	s, err := workspace.Find(dir)
	if err != nil {
		return Stage{}, err
	}
	return Stage{Dir: dir, Owner: s.Owner, Repository: s.Repository, Pending: s.Pending(), Interrupted: s.Interrupted()}, nil
}

// ListStages returns the stages in a folder.
var ListStages = chore("stage.list", func(_ context.Context, dir string) (stages []Stage, _ error) {
	entries, _ := os.ReadDir(dir) // there are none before the first
	for _, entry := range entries {
		// A damaged one is reported to whoever uses its session.
		if stage, err := findStage(filepath.Join(dir, entry.Name())); err == nil {
			stages = append(stages, stage)
		}
	}
	return stages, nil
})

// A Recovery says what became of an interrupted apply or undo, if there was one.
type Recovery struct {
	Note      string
	Workspace workspace.Path
}

// SettleStage completes or rolls back what a crash interrupted in a stage that
// no sandbox has. It must come before the chores below.
var SettleStage = chore("stage.settle", func(_ context.Context, s Stage) (Recovery, error) {
	stage := s.open()
	release, err := stage.Lock()
	if err != nil {
		return Recovery{}, err
	}
	defer release()
	if !stage.Interrupted() {
		return Recovery{}, nil
	}
	stored, err := workspace.Find(s.Dir) // the agent may have another folder by now
	if err != nil {
		return Recovery{}, err
	}
	note, err := stored.Recover()
	return Recovery{note, stored.Workspace}, err
})

func whileLocked[Out any](s Stage, f func(*workspace.Stage) (Out, error)) (out Out, err error) {
	stage := s.open()
	release, err := stage.Lock()
	if err != nil {
		return out, err
	}
	defer release()
	if stage.Interrupted() {
		return out, fault.Conflict.Of(fault.New("another process has just left this staged workspace half changed").Hint("try again"))
	}
	return f(stage)
}

// ClaimStage makes a stage ready for a sandbox, which then locks it.
var ClaimStage = chore("stage.claim", func(_ context.Context, s Stage) (None, error) {
	return whileLocked(s, func(stage *workspace.Stage) (None, error) { return None{}, stage.Claim() })
})

// StageWork is a workspace verb's request.
type StageWork struct {
	Stage   Stage
	Options workspace.Options
	// Mounted says that an idle sandbox of the caller's holds the lock. Only a diff may.
	Mounted bool
	// Peek makes a diff workspace.Stage.Peek.
	Peek bool
}

// DiffStage is workspace.Stage.Diff.
var DiffStage = chore("stage.diff", func(ctx context.Context, w StageWork) (workspace.Diff, error) {
	diff := func(stage *workspace.Stage) (workspace.Diff, error) {
		if w.Peek {
			return stage.Peek(ctx, w.Options.Paths)
		}
		return stage.Diff(ctx, w.Options.Paths)
	}
	if w.Mounted {
		defer w.Stage.open().Enter()()
		return diff(w.Stage.open())
	}
	return whileLocked(w.Stage, diff)
})

// A StageChange announces its outcome before it changes anything.
type StageChange = Chore[StageWork, workspace.Outcome, workspace.Outcome]

// The changes, which are the methods of workspace.Stage.
var (
	ApplyStage   = stageChange("stage.apply", (*workspace.Stage).Apply)
	UndoStage    = stageChange("stage.undo", (*workspace.Stage).Undo)
	DiscardStage = stageChange("stage.discard", (*workspace.Stage).Discard)
)

func stageChange(name string, change func(*workspace.Stage, context.Context, workspace.Options, workspace.Announce) (workspace.Outcome, error)) StageChange {
	return announcedChore(name, func(ctx context.Context, w StageWork, announce func(workspace.Outcome) error) (workspace.Outcome, error) {
		return whileLocked(w.Stage, func(stage *workspace.Stage) (workspace.Outcome, error) {
			return change(stage, ctx, w.Options, announce)
		})
	})
}
