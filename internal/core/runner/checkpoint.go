package runner

import (
	"context"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/workspace"
)

// CheckpointWork is a request about one checkpoint.
type CheckpointWork struct {
	Shelf      workspace.Shelf
	Checkpoint workspace.Checkpoint
	Stage      Stage
	// Mounted says that a sandbox of the caller's holds the stage's lock. It is for taking one.
	Mounted bool
	// Most is the size that the shelf may reach.
	Most int64
	// Fresh refuses to restore a stage that has changes.
	Fresh bool
}

// stage has the repository that it has now, which its first command may have given it
// while the request waited.
func (w CheckpointWork) stage() Stage {
	if found, err := workspace.Find(w.Stage.Dir); err == nil {
		w.Stage.Repository = found.Repository
	}
	return w.Stage
}

// A CheckpointChange announces the checkpoint before it changes anything.
type CheckpointChange = Chore[CheckpointWork, workspace.Checkpoint, workspace.Checkpoint]

// ListCheckpoints is workspace.Shelf.List.
var ListCheckpoints = chore("checkpoint.list", func(_ context.Context, shelf workspace.Shelf) ([]workspace.Checkpoint, error) {
	return shelf.List()
})

// TakeCheckpoint is workspace.Stage.Checkpoint.
var TakeCheckpoint = announcedChore("checkpoint.take", func(ctx context.Context, w CheckpointWork, announce func(workspace.Checkpoint) error) (workspace.Checkpoint, error) {
	take := func(stage *workspace.Stage) (workspace.Checkpoint, error) {
		if err := stage.Claim(); err != nil { // it may be new
			return w.Checkpoint, err
		}
		return stage.Checkpoint(ctx, w.Shelf, w.Checkpoint, w.Most, announce)
	}
	if w.Mounted {
		defer w.Stage.open().Enter()()
		return w.stage().open().Checkpoint(ctx, w.Shelf, w.Checkpoint, w.Most, announce)
	}
	return whileLocked(w.stage(), take)
})

// RestoreCheckpoint is workspace.Stage.Restore.
var RestoreCheckpoint = announcedChore("checkpoint.restore", func(ctx context.Context, w CheckpointWork, announce func(workspace.Checkpoint) error) (workspace.Checkpoint, error) {
	return whileLocked(w.stage(), func(stage *workspace.Stage) (workspace.Checkpoint, error) {
		if w.Fresh && stage.Pending() {
			return w.Checkpoint, fault.Conflict.Of(fault.Errorf("the session %q has changes already", stage.Session).
				Hint("choose another name, or drop them with: supervisor workspace discard --session NAME"))
		}
		return w.Checkpoint, stage.Restore(ctx, w.Shelf, w.Checkpoint.ID, w.Stage.Scratch(), func() error { return announce(w.Checkpoint) })
	})
})

// ForgetCheckpoint is workspace.Shelf.Forget.
var ForgetCheckpoint = announcedChore("checkpoint.forget", func(ctx context.Context, w CheckpointWork, announce func(workspace.Checkpoint) error) (workspace.Checkpoint, error) {
	return w.Checkpoint, w.Shelf.Forget(ctx, w.Checkpoint.ID, func() error { return announce(w.Checkpoint) })
})
