package workspace

import (
	"errors"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

const gitSetup = `export HOME=/nonexistent GIT_CONFIG_NOSYSTEM=1
	git() { command git -c user.name=Agent -c user.email=a@example.com -c init.defaultBranch=main -c protocol.file.allow=always "$@"; }
	`

// session makes a stage for the folder "work", and for its repository if one is
// named. It runs the script at the real paths, keeps the result as the upper
// layers, and puts the real folders back. Nothing can be deleted that way.
func session(t *testing.T, repository, setup, script string) (s *Stage, dir string) {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip(err)
	}
	dir = t.TempDir()
	s = &Stage{Dir: dir + "/stage", Owner: Owner{Caller: who.Caller{Session: "main"}, Workspace: Path(dir + "/work")}}
	layers := `keep() { mv $1 $2/next; mv $1.before $1; }; keep work stage`
	sh(t, dir, gitSetup+"mkdir stage; "+setup)
	sh(t, dir, "cp -a work work.before")
	if repository != "" {
		s.Repository = Path(dir + "/" + repository)
		sh(t, dir, "cp -a "+repository+" "+repository+".before")
		layers += "; keep " + repository + " stage/repository"
	}
	check(t, s.Claim())
	sh(t, dir+"/work", gitSetup+script)
	sh(t, dir, layers+"; sleep 0.02")
	check(t, s.Begin())
	sh(t, s.Dir, "mv next upper; test ! -d repository || mv repository/next repository/upper")
	check(t, s.End())
	s, err := Find(s.Dir)
	check(t, err)
	return s, dir
}

func diffOf(t *testing.T, s *Stage, paths ...Path) Diff {
	t.Helper()
	d, err := s.Diff(t.Context(), paths)
	check(t, err)
	return d
}

func wantRisky(t *testing.T, s *Stage, want ...Path) {
	t.Helper()
	risky, _ := split(diffOf(t, s).Changes, func(c *Change) bool { return c.Risk != "" })
	if got := pathsOf(risky); !slices.Equal(got, want) {
		t.Fatalf("risky: %q, want %q", got, want)
	}
}

const linkedWorktree = `git init -q main; cd main; echo one >f; mkdir ci; echo true >ci/pre-push; git add .; git commit -qm first
	git worktree add -q ../work; git config core.hooksPath ci`

func TestALinkedRepositoryIsStagedWithItsWorktree(t *testing.T) {
	s, dir := session(t, "main/.git", linkedWorktree, `echo two >f; git commit -qam second; git config core.pager x
		echo x | tee -a ci/pre-push ../main/.git/hooks/pre-commit ../main/.git/worktrees/work/config.worktree
		echo ../../. >../main/.git/worktrees/work/commondir`)
	before := contents(t, s)
	wantRisky(t, s, "ci/pre-push", "../main/.git/config", "../main/.git/hooks/pre-commit",
		"../main/.git/worktrees/work/commondir", "../main/.git/worktrees/work/config.worktree")
	apply(t, s)
	sh(t, dir+"/work", gitSetup+`git fsck; test "$(git log -1 --format=%s)$(git status -s)$(git config core.pager)" = second`)
	undo(t, s)
	if after := contents(t, s); !maps.Equal(before, after) {
		t.Errorf("after undo: %q", after)
	}

	_, err := s.Discard(t.Context(), Options{Paths: []Path{"ci"}}, silently)
	if check(t, err); !s.Pending() {
		t.Fatal("the repository's changes are not pending")
	}
	moved := &Stage{Dir: s.Dir, Owner: s.Owner}
	if fault.KindOf(moved.Claim()) != fault.Conflict {
		t.Error("the repository's changes were left behind")
	}
	_, err = s.Discard(t.Context(), Options{}, silently)
	if check(t, errors.Join(err, moved.Claim())); s.Pending() {
		t.Error("something is left")
	}
}

func TestTheRepositoryCanRefuseBoth(t *testing.T) {
	s, dir := session(t, "main/.git", linkedWorktree, `echo two >f; git commit -qam second`)
	refuses := func(options Options, cause string) {
		t.Helper()
		before := contents(t, s)
		if _, err := s.Apply(t.Context(), options, silently); err == nil || !strings.Contains(err.Error(), cause) || !maps.Equal(before, contents(t, s)) {
			t.Fatalf("got %v, want %q and no change", err, cause)
		}
	}
	review := diffOf(t, s).Review
	sh(t, s.RepositoryDir(), "cp upper/refs/heads/work upper/refs/heads/later")
	refuses(Options{}, "../main/.git/refs/heads/later")
	refuses(Options{Review: review}, "since the review")
	sh(t, dir+"/work", gitSetup+"git commit -q --allow-empty -m host")
	refuses(Options{}, "../main/.git/refs/heads/work: changed on the host")
}

func TestSubmodulesAndWorktreesInsideAWorkspace(t *testing.T) {
	s, dir := session(t, "", `git init -q lib; (cd lib; echo one >f; git add .; git commit -qm first)
		git init -q work; cd work; git submodule -q add ../lib libs/refs; mkdir ci; echo true >ci/pre-push; git add .; git commit -qm first
		git config core.hooksPath ci`,
		`(cd libs/refs; echo two >f; git commit -qam second; git config core.pager x); git commit -qam second
		git worktree add -q fresh; git -C fresh commit -q --allow-empty -m third
		git worktree add -q --no-checkout odd; echo "$PWD/.git" >.git/worktrees/odd/commondir
		mkdir -p .git/lfs/tmp; echo x >.git/lfs/tmp/1
		cd .git/modules/libs; mkdir objects refs/rebase-merge; echo x | tee HEAD refs/hooks/pre-commit refs/rebase-merge/git-rebase-todo`)
	wantRisky(t, s, ".git/modules/libs/refs/config", ".git/modules/libs/refs/hooks/pre-commit", ".git/modules/libs/refs/rebase-merge/git-rebase-todo",
		".git/worktrees/odd/commondir", ".git/worktrees/odd/gitdir", "fresh/.gitmodules", "fresh/ci/pre-push", "odd/.git")
	apply(t, s)
	sh(t, dir+"/work", gitSetup+`test "$(git -C libs/refs log -1 --format=%s)$(git -C libs/refs status -s)" = second
		test "$(git -C fresh log -1 --format=%s)" = third`)
}
