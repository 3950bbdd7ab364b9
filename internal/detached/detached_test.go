package detached

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"agent-supervisor/internal/core"
)

func TestTheDraftOfAProcessThatHasGoneIsRemoved(t *testing.T) {
	s := New(t.TempDir())
	s.live.Store("running", new(core.Process))
	err := errors.Join(os.Mkdir(s.dir, 0o700), os.WriteFile(s.dir+"/gone.new", nil, 0o600), os.WriteFile(s.dir+"/running.new", nil, 0o600))
	s.prune()
	if left, _ := filepath.Glob(s.dir + "/*"); err != nil || len(left) != 1 || filepath.Base(left[0]) != "running.new" {
		t.Errorf("there are %q: %v", left, err)
	}
}
