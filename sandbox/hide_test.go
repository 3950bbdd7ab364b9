package sandbox

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/secrets"
)

func usualSecrets() []string { return []string{".env", ".env.*", ".npmrc", ".docker", ".config/gh"} }

const gitAsAna = "export GIT_AUTHOR_NAME=Ana GIT_AUTHOR_EMAIL=a@example.com GIT_COMMITTER_NAME=Ana GIT_COMMITTER_EMAIL=a@example.com\n"

func onHostRun(t *testing.T, dir, text string) {
	t.Helper()
	if _, err := exec.LookPath("git"); err != nil {
		t.Skip("git is not installed")
	}
	cmd := exec.Command("sh", "-ec", gitAsAna+text)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH")}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", text, err, out)
	}
}

func TestHidingIsNoChangeToGit(t *testing.T) {
	dir := folder(t, map[string]string{
		".npmrc": "public\n", ".docker/a/file": "public\n", "code": "", "in/.npmrc": "inner\n",
		".env": "canary", ".docker/a/key": "canary", ".docker/b/key": "canary", ".env.local": "canary", ".env.local.example": "template\n",
	})
	onHostRun(t, dir, `git init -q; ln -s code .env.link; git add .npmrc .docker/a/file code .env.link; git commit -qm one; git gc -q
		git worktree add -q tree; cd in; git init -q; git add .`)
	s := start(t, Spec{Workspace: dir, Stage: t.TempDir(), Hide: usualSecrets()})
	const look = "git status --porcelain -uno; grep -rl canary .; cat .npmrc .docker/a/file tree/.npmrc in/.npmrc .env.local.example; readlink .env.link"
	const seen = "public\npublic\npublic\ninner\ntemplate\ncode"
	want(t, s, look, seen)

	onHostRun(t, dir, "for f in .npmrc .docker/a/file .docker/a/new tree/.npmrc in/.npmrc; do echo canary >>$f; done; ln -sf canary .env.link")
	want(t, s, look, seen)
	want(t, s, gitAsAna+"echo x >code; git commit -qam two; git show --format= --name-status", "M\tcode")

	// The host's index counts, and the session's does not.
	want(t, s, "git update-index --add --cacheinfo 100644,$(printf canary | git hash-object -w --stdin),.env", "")
	onHostRun(t, dir, "echo newer >.npmrc; git add .npmrc; git rm -qrf --cached .docker")
	want(t, s, "cat .npmrc; test ! -e .env -a ! -e .docker", "newer")
	if warning := s.HideWarning(); warning != "" {
		t.Error(warning)
	}

	// An index that names the secret's own hash uncovers nothing.
	onHostRun(t, dir, "git update-index --add --info-only .env.local")
	want(t, s, "test ! -e .env.local", "")
	if warning := s.HideWarning(); !strings.Contains(warning, `".env.local" (the object`) {
		t.Errorf("the warning is %q", warning)
	}
}

func TestTrackedFilesStayHiddenWithTheirHistory(t *testing.T) {
	dir := folder(t, map[string]string{"main/.npmrc": "public"})
	onHostRun(t, dir+"/main", "git init -q; git add .; git commit -qm one; git worktree add -q ../tree")
	history := []Mount{{dir + "/main/.git", "/history"}}
	want(t, start(t, Spec{Workspace: dir + "/tree", Hide: usualSecrets(), Mounts: history}), "cat .npmrc", "public")
	want(t, start(t, Spec{Workspace: dir + "/tree", Hide: usualSecrets()}), "ls -A", ".git")
	want(t, start(t, Spec{Workspace: dir + "/main", Hide: []string{".npmrc", ".git"}}), "ls -A", "")
}

func TestUnsearchedMounts(t *testing.T) {
	dir := folder(t, map[string]string{".npmrc": ""})
	s := start(t, Spec{Mounts: []Mount{{dir, "/tools"}, {dir, "/data"}}, Hide: usualSecrets(), Unsearched: []string{"/tools/"}})
	want(t, s, "find /data /tools -type f", "/tools/.npmrc")
}

func TestAFolderThatCannotBeListedDoesNotLeak(t *testing.T) {
	dir := folder(t, map[string]string{"enter/.env": "canary", "shut/.env": "canary", "list/in/.env": "canary", "plain": "canary"})
	for name, mode := range map[string]os.FileMode{"enter": 0o100, "shut": 0, "list": 0o400} {
		check(t, os.Chmod(dir+"/"+name, mode))
		t.Cleanup(func() { check(t, os.Chmod(dir+"/"+name, 0o700)) })
	}
	s := start(t, Spec{Workspace: dir, Stage: t.TempDir(), Hide: usualSecrets()})
	want(t, s, "chmod 700 enter shut list 2>/dev/null; grep -ls canary enter/.env shut/.env list/in/.env plain; :", "plain")
	if warning := s.HideWarning(); !isRoot() && !strings.Contains(warning, "cannot be listed") {
		t.Errorf("the warning is %q", warning)
	}
}

// inMemory returns a folder in which many names are quickly made.
func inMemory(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "search")
	if err != nil {
		return t.TempDir()
	}
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	return dir
}

func TestALargeProjectIsSearchedToItsEnd(t *testing.T) {
	dir := inMemory(t)
	check(t, os.Chmod(dir, 0o755))
	for i := range smallSource + 500 {
		at := fmt.Sprintf("%s/node_modules/%d/%d", dir, i/100, i)
		check(t, os.MkdirAll(at, 0o755))
		if i%4 == 0 {
			check(t, os.WriteFile(at+"/.env", nil, 0o644))
		}
	}
	check(t, os.WriteFile(dir+"/node_modules/99/9999/plain", nil, 0o644))
	s := start(t, Spec{Workspace: dir, Hide: usualSecrets()})
	want(t, s, "find . -type f", "./node_modules/99/9999/plain")

	onHostRun(t, dir, "mkdir -p new/a/.config/gh; touch .npmrc new/a/.config/gh/key new/a/.config/plain; rm -r node_modules/0; mv node_modules/1 moved")
	want(t, s, "test ! -e node_modules/0 -a ! -e .npmrc && find new moved -type f", "new/a/.config/plain")

	// A folder that is not watched is seen once the search is due again.
	check(t, os.WriteFile(dir+"/node_modules/99/9999/.env", nil, 0o644))
	m := s.views.list[0].mask
	m.searched = m.searched.Add(-searchLife)
	want(t, s, "ls -A node_modules/99/9999", "plain")
}

func TestASourcePastTheBoundsIsRefused(t *testing.T) {
	dir := inMemory(t)
	check(t, os.MkdirAll(dir+strings.Repeat("/d", maxSearchDepth+1), 0o755))
	check(t, os.Chmod(dir, 0o755))
	if _, err := openManager(t).Start(t.Context(), Spec{Workspace: dir, Hide: usualSecrets()}); err == nil || !strings.Contains(err.Error(), "levels of folders, too many to search for secrets\nhint: ") {
		t.Errorf("got %v", err)
	}
	for _, count := range []int64{maxFolders - 1, maxFolders} {
		s := &search{patterns: secrets.Compile(nil)}
		s.folders.Store(count)
		s.visit(unix.AT_FDCWD, &hostFolder{name: dir + strings.Repeat("/d", maxSearchDepth)}, "", 0)
		if refused := s.failure.Load() != nil; refused != (count == maxFolders) {
			t.Errorf("one more than %d folders: refused is %v", count, refused)
		}
	}
}

func TestSecretsAroundANestedMountAreHidden(t *testing.T) {
	dir := folder(t, map[string]string{
		"a/b/project/code": "", "a/.env": "canary", "a/b/.env": "canary", "a/b/other/.env": "canary", ".docker/project/code": "", ".docker/key": "canary",
	})
	spec := Spec{Workspace: dir + "/a/b/project", SamePath: true, Mounts: []Mount{{dir, dir}}, Hide: usualSecrets()}
	s := start(t, spec)
	const look = "cd ../../..; find . -type f"
	want(t, s, look, "./a/b/project/code")
	onHostRun(t, dir, "rm a/.env a/b/.env a/b/other/.env")
	want(t, s, look, "./a/b/project/code")
	put(t, dir+"/a/b/.npmrc", "canary")
	want(t, s, look, "./a/b/project/code")

	spec.Workspace = dir + "/.docker/project"
	if _, err := openManager(t).Start(t.Context(), spec); err == nil || !strings.Contains(err.Error(), `cannot hide ".docker"`) {
		t.Errorf("got %v", err)
	}
}
