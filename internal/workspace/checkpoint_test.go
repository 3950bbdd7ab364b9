package workspace

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

func shelfOf(s *Stage) Shelf { return Shelf(s.path("shelf")) } // where contents does not look

func take(t *testing.T, s *Stage) {
	_, err := s.Checkpoint(t.Context(), shelfOf(s), Checkpoint{Name: "one"}, 1<<30, func(Checkpoint) error { return nil })
	check(t, err)
}

func restore(t *testing.T, s *Stage) {
	check(t, s.Restore(t.Context(), shelfOf(s), CheckpointID("main", "one"), false, func() error { return nil }))
}

func moveOn(t *testing.T, s *Stage) {
	check(t, s.Begin())
	sh(t, s.Dir, `rm -r upper/added upper/gone; echo later | tee upper/edited upper/later repository/upper/refs/main`)
	check(t, s.End())
}

// changes describes what a stage would apply, conflicts included.
func changes(t *testing.T, s *Stage) map[Path]string {
	all, err := s.openParts()
	check(t, err)
	defer all.close()
	found, _, err := all.scan(t.Context())
	check(t, err)
	described := map[Path]string{}
	for _, c := range found {
		described[c.Path] = fmt.Sprint(c.Action, c.to.Mode, c.sum, c.Conflict)
	}
	return described
}

func leftovers(t *testing.T, s *Stage) []string {
	var left []string
	for _, pattern := range []string{"trash-*", "restore-*", "*/trash-*"} {
		found, err := filepath.Glob(s.path(pattern))
		check(t, err)
		left = append(left, found...)
	}
	return left
}

func TestACrashAtAnyStepLeavesAWholeCheckpointOrNone(t *testing.T) {
	s := staged(t)
	want := changes(t, s)
	var none, whole int
	for n, crashed := 0, true; crashed; n++ {
		s, crashed = crashes(t, s, n, take)
		list, err := shelfOf(s).List()
		check(t, err)
		if got := changes(t, s); !maps.Equal(got, want) {
			t.Fatalf("a crash at step %d changed the stage to %q", n, got)
		}
		if len(list) == 0 {
			none++
			continue
		}
		whole++
		moveOn(t, s)
		if restore(t, s); !maps.Equal(changes(t, s), want) {
			t.Fatalf("after a crash at step %d it holds %q, want %q", n, changes(t, s), want)
		}
		check(t, shelfOf(s).Forget(t.Context(), list[0].ID, func() error { return nil }))
	}
	if left := leftovers(t, s); none < 10 || whole < 2 || len(left) > 0 {
		t.Errorf("%d crashes left none and %d a whole one; %q is left", none, whole, left)
	}
}

func TestACrashAtAnyStepOfARestoreLeavesOneStateOrTheOther(t *testing.T) {
	s := staged(t)
	take(t, s)
	saved := changes(t, s)
	moveOn(t, s)
	later := changes(t, s)
	var kept, completed int
	for n, crashed := 0, true; crashed; n++ {
		s, crashed = crashes(t, s, n, restore)
		if s.Interrupted() && s.Begin() == nil {
			t.Fatalf("a command could start after a crash at step %d", n)
		}
		s = settle(t, s)
		s.step = nil
		switch got := changes(t, s); {
		case maps.Equal(got, later):
			kept++
		case maps.Equal(got, saved):
			completed++
			moveOn(t, s)
		default:
			t.Fatalf("after a crash at step %d: %q", n, got)
		}
	}
	if left := leftovers(t, s); kept < 10 || completed < 10 || len(left) > 0 {
		t.Errorf("%d crashes kept the changes and %d were completed; %q is left", kept, completed, left)
	}
}

func TestWhatIsNotAnnouncedOrDoesNotFitIsNotDone(t *testing.T) {
	s, refusal := staged(t), errors.New("no record")
	_, unrecorded := s.Checkpoint(t.Context(), shelfOf(s), Checkpoint{Name: "one"}, 1<<30, func(Checkpoint) error { return refusal })
	_, tooLarge := s.Checkpoint(t.Context(), shelfOf(s), Checkpoint{Name: "one"}, 2048, func(Checkpoint) error { return nil })
	if list, _ := shelfOf(s).List(); !errors.Is(unrecorded, refusal) || tooLarge == nil || len(list) > 0 {
		t.Fatalf("%v, %v, %v", unrecorded, tooLarge, list)
	}
	take(t, s)
	moveOn(t, s)
	later := changes(t, s)
	err := s.Restore(t.Context(), shelfOf(s), CheckpointID("main", "one"), false, func() error { return refusal })
	if !errors.Is(err, refusal) || !maps.Equal(changes(t, s), later) || len(leftovers(t, s)) > 0 {
		t.Errorf("%v: %q, and %q is left", err, changes(t, s), leftovers(t, s))
	}
	for i := 1; i < MaxCheckpoints; i++ {
		check(t, os.Mkdir(shelfOf(s).stage(fmt.Sprint(i)).Dir, 0o700))
	}
	if _, err := s.Checkpoint(t.Context(), shelfOf(s), Checkpoint{Name: "more"}, 1<<30, func(Checkpoint) error { return nil }); err == nil {
		t.Error("a full shelf took another")
	}
}

// testdata/checkpoints.v1 has one checkpoint, with a file of mode 000.
func TestACheckpointOfFormat1Opens(t *testing.T) {
	s := staged(t)
	check(t, os.CopyFS(string(shelfOf(s)), os.DirFS("testdata/checkpoints.v1")))
	saved := shelfOf(s).stage(CheckpointID("main", "one"))
	sh(t, saved.Dir, fmt.Sprintf(`sed -i 's|/project|%s|' checkpoint.json`, s.Workspace))
	restore(t, s)
	info, err := os.Stat(s.path(upperName + "/shut"))
	check(t, err)
	if got := slices.Collect(maps.Keys(changes(t, s))); !slices.Equal(got, []Path{"shut"}) || info.Mode() != 0 {
		t.Errorf("got %q, with mode %v", got, info.Mode())
	}
}

// A file that is touched between its names is copied anew for each.
func TestACheckpointCountsWhatItCopiedOfAMovingFile(t *testing.T) {
	for _, moving := range []bool{false, true} {
		s := staged(t)
		sh(t, s.path(upperName), `yes | head -c 1048576 >big; for i in 1 2 3 4 5 6 7 8; do ln big big$i; touch big$i.gap; done`)
		s.step = func() {
			gaps, err := filepath.Glob(string(shelfOf(s)) + "/*/upper/*.gap")
			if check(t, err); moving {
				check(t, os.Chtimes(s.path(upperName+"/big"), time.Time{}, time.Unix(int64(len(gaps)), 0)))
			}
		}
		c, err := s.Checkpoint(t.Context(), shelfOf(s), Checkpoint{Name: "one"}, 4<<20, func(Checkpoint) error { return nil })
		if (err != nil) != moving || moving && !strings.Contains(err.Error(), "would take over") {
			t.Errorf("moving %v: counted %d bytes: %v", moving, c.Size, err)
		}
	}
}
