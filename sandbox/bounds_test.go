package sandbox

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// A hole, which counts in full, stands in for what many stopped commands have left.
func TestAStageFarPastItsLimitTakesNoCommand(t *testing.T) {
	stage := t.TempDir()
	s := start(t, Spec{Workspace: folder(t, nil), Stage: stage, Limits: Limits{Stage: 1 << 20}})
	grow := func(size int64) {
		t.Helper()
		cmd := script("touch big; echo ready; sleep 600")
		cmd.Stdout = writerFunc(func([]byte) error { return os.Truncate(filepath.Join(stage, "upper/big"), size) })
		if result, err := s.Run(t.Context(), cmd); err != nil || result.Limit != "stage" {
			t.Fatalf("a file of %d bytes: %+v, %v", size, result, err)
		}
	}
	grow(1000 << 20)
	want(t, s, "ls", "big")
	grow(1100 << 20)
	if _, err := s.Run(t.Context(), script("true")); err == nil || !strings.Contains(err.Error(), "far past") {
		t.Fatalf("got %v", err)
	}
	check(t, os.Truncate(filepath.Join(stage, "upper/big"), 0))
	eventually(t, "it takes commands again", func() bool {
		_, err := s.Run(t.Context(), script("true"))
		return err == nil
	})
}

// Each part of a pattern adds to a path that init holds, so they must end where a path does.
func TestAGlobLongerThanAnyPathCostsInitNothing(t *testing.T) {
	s := start(t, Spec{Workspace: folder(t, map[string]string{"a": ""}), Limits: Limits{Memory: 64 << 20}})
	for parts, matches := range map[int]int{1000: 1, 30_000: 0, 200_000: 0} {
		if found, err := s.Glob(t.Context(), strings.Repeat("./", parts)+"*"); err != nil || len(found) != matches {
			t.Errorf("%d parts: %d matches, %.200v", parts, len(found), err)
		}
	}
	want(t, s, "ls", "a")
}

// The cgroup's counts only grow, so each command must use up its own, however it ends.
func TestNoCommandIsBlamedForTheOneBefore(t *testing.T) {
	s := start(t, Spec{Limits: Limits{Memory: 64 << 20, Pids: 8}})
	if slices.Contains(s.Missing(), "cgroup") {
		return // and so no count; TestResourceLimits has that case
	}
	for _, excess := range []string{"dd if=/dev/zero of=/dev/null bs=200M count=1", "(for i in $(seq 9); do sleep 600 & done)"} {
		ctx, cancel := context.WithCancel(t.Context())
		cmd := script(excess + "; echo ready; exec sleep 600")
		cmd.Stdout = writerFunc(func([]byte) error { cancel(); return nil })
		_, err := s.Run(ctx, cmd)
		if cancel(); !errors.Is(err, context.Canceled) {
			t.Fatalf("%q: %v", excess, err)
		}
		if _, result := run(t, s, script("exit 1")); result.Limit != "" {
			t.Errorf("after %q: %+v", excess, result)
		}
	}
}
