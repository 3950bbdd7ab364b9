package runner

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"agent-supervisor/internal/workspace"
)

// ScratchPrefix starts the id of a stage that is never applied. So a change of an
// agent's access turns neither kind of stage into the other.
const ScratchPrefix = "scratch-"

// Scratch reports whether the stage is a scratch folder.
func (s Stage) Scratch() bool { return strings.HasPrefix(s.ID(), ScratchPrefix) }

// RemoveStage removes a stage that no sandbox has, if it is there.
var RemoveStage = chore("stage.remove", func(_ context.Context, dir string) (None, error) {
	return None{}, workspace.Remove(dir)
})

// An Expiry asks for the scratch folders in Dir that were last used before a time.
type Expiry struct {
	Dir    string
	Before time.Time
}

// AbandonedScratch returns those, and clears away what a crash left of a removal.
var AbandonedScratch = chore("scratch.abandoned", func(_ context.Context, e Expiry) (stages []Stage, _ error) {
	entries, _ := os.ReadDir(e.Dir) // there are none before the first
	for _, entry := range entries {
		dir := filepath.Join(e.Dir, entry.Name())
		if workspace.IsTrash(dir) {
			_ = workspace.RemoveAll(dir) // another process may be at it
		} else if strings.HasPrefix(entry.Name(), ScratchPrefix) && workspace.UnusedSince(dir, e.Before) {
			if stage, err := findStage(dir); err == nil {
				stages = append(stages, stage)
			} else if errors.Is(err, fs.ErrNotExist) { // only a diff has been there
				_ = workspace.Remove(dir)
			}
		}
	}
	return stages, nil
})
