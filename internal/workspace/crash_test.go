package workspace

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/who"

	"golang.org/x/sys/unix"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func sh(t *testing.T, dir, script string) {
	t.Helper()
	if out, err := exec.Command("sh", "-ec", `umask 022; cd "$0"; `+script, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
}

// contents describes each name in the real folder and beside it.
func contents(t *testing.T, s *Stage) map[string]string {
	found := map[string]string{}
	check(t, filepath.WalkDir(filepath.Dir(string(s.Workspace)), func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if path == s.Dir {
			return fs.SkipDir
		}
		info, err := entry.Info()
		data, _ := os.ReadFile(path) // a folder has none
		target, _ := os.Readlink(path)
		found[strings.TrimPrefix(strings.TrimPrefix(path, filepath.Dir(s.Dir)), "/real")] = fmt.Sprint(info.Mode(), target, string(data))
		return err
	}))
	return found
}

// staged makes the upper folder that overlayfs would, with each kind of change.
func staged(t *testing.T) *Stage {
	dir := t.TempDir()
	s := &Stage{Dir: dir + "/stage", Repository: Path(dir + "/git"), Owner: Owner{Caller: who.Caller{Session: "main"}, Workspace: Path(dir + "/real")}}
	sh(t, dir, `mkdir -p stage/upper real/gone/deep real/to-file real/mode stage/repository/upper git/refs
		echo old >git/refs/main
		cd real; for f in edited to-folder gone/deep/f to-file/f; do echo old >$f; done`)
	check(t, s.Claim())
	time.Sleep(time.Millisecond)
	check(t, s.Begin())
	sh(t, s.path(upperName), `mkdir -p to-folder added/deep mode; chmod 700 mode; ln -s edited link
		for f in edited to-folder/f to-file added/deep/f; do echo new >$f; done`)
	sh(t, s.RepositoryDir(), `mkdir upper/refs; echo new | tee upper/refs/main upper/refs/topic`)
	check(t, unix.Mknod(s.path(upperName+"/gone"), unix.S_IFCHR, 0))
	check(t, s.End())
	return s
}

func silently(Outcome) error { return nil }

func apply(t *testing.T, s *Stage) {
	_, err := s.Apply(t.Context(), Options{}, silently)
	check(t, err)
}

func undo(t *testing.T, s *Stage) {
	_, err := s.Undo(t.Context(), Options{}, silently)
	check(t, err)
}

// crashes runs work until its nth step, and reports whether it came that far.
// It returns the stage as the next process finds it.
func crashes(t *testing.T, s *Stage, n int, work func(*testing.T, *Stage)) (next *Stage, crashed bool) {
	s.step = func() {
		if n--; n < 0 {
			panic(s)
		}
	}
	defer func() {
		if cause := recover(); cause != nil && cause != s {
			panic(cause)
		}
		var err error
		next, err = Find(s.Dir)
		check(t, err)
		crashed = n < 0
	}()
	work(t, s)
	return nil, false
}

// settle recovers, and crashes in that too until it gets through.
func settle(t *testing.T, s *Stage) *Stage {
	for n, crashed := 0, true; crashed; n++ {
		s, crashed = crashes(t, s, n, func(t *testing.T, s *Stage) {
			_, err := s.Recover()
			check(t, err)
		})
	}
	return s
}

func TestACrashAtAnyStepLosesNothing(t *testing.T) {
	reference := staged(t)
	before := contents(t, reference)
	apply(t, reference)
	after := contents(t, reference)
	want := func(s *Stage, tree map[string]string, n int) {
		t.Helper()
		if got := contents(t, s); !maps.Equal(got, tree) {
			t.Fatalf("after a crash at step %d:\n got %q\nwant %q", n, got, tree)
		}
	}
	var rolledBack, completed int
	for n, more := 0, true; more; n++ {
		s, inApply := crashes(t, staged(t), n, apply)
		if s = settle(t, s); maps.Equal(contents(t, s), before) {
			rolledBack++
			apply(t, s)
		} else if inApply {
			completed++
		}
		want(s, after, n)

		s, inUndo := crashes(t, s, n, undo)
		if s = settle(t, s); maps.Equal(contents(t, s), after) {
			undo(t, s)
		}
		want(s, before, n)
		more = inApply || inUndo
	}
	if rolledBack < 10 || completed == 0 {
		t.Errorf("%d crashes were rolled back and %d completed", rolledBack, completed)
	}
}

func TestAnEditOnTheHostDuringApplyIsKept(t *testing.T) {
	for n, more := 0, true; more; n++ {
		s, step := staged(t), 0
		s.step = func() {
			if step++; step == n+1 {
				sh(t, string(s.Workspace), "echo host >>edited")
			}
		}
		_, _ = s.Apply(t.Context(), Options{}, silently) // it may refuse, or be too far on to notice
		if more = step > n; more && !strings.Contains(contents(t, s)["/edited"], "host") {
			t.Fatalf("an edit at step %d was lost: %q", n, contents(t, s))
		}
	}
}

// testdata/v1 is a stage after one apply, with a further change staged.
func TestAStageOfFormat1Opens(t *testing.T) {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS("testdata/v1")))
	sh(t, dir, "chmod 644 real/*")
	s, err := Find(dir + "/stage")
	check(t, err)
	if s.Session != "main" || s.Agent != "default" {
		t.Errorf("its owner is %+v", s.Owner)
	}
	s.Workspace = Path(dir + "/real")
	undo(t, s)
	apply(t, s)
	if got := contents(t, s); !strings.HasSuffix(got["/applied"], "old\n") || !strings.HasSuffix(got["/pending"], "staged\n") {
		t.Errorf("got %q", got)
	}
}
