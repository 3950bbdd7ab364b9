package workspace

import (
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

const commit = "git -c user.name=Ana -c user.email=ana@example.com commit -q"

// trackHiddenNames has a session make a repository that tracks hidden names, and applies it.
func trackHiddenNames(t *testing.T, in *harness.Install) {
	harness.NeedProgram(t, "git")
	sh(t, in, "git init -q --template=; mkdir .docker; for f in code .env.example .npmrc .docker/file; do echo public >$f; done; git add .; "+commit+" -m one")
	in.Run("workspace", "apply", "--yes", "--risky").WantCode(t, 0)
}

func TestTrackedHiddenNamesAreOrdinaryFiles(t *testing.T) {
	eachWay(t, func(t *testing.T, in *harness.Install) {
		trackHiddenNames(t, in)
		in.Write("workspace/.docker/key", "canary\n")
		if out := sh(t, in, "git status --porcelain; echo edited >.npmrc; "+commit+" -am two; git show --format= --name-status; rm -r .docker"); out != "M\t.npmrc\n" {
			t.Errorf("git says %q", out)
		}
		text := in.Run("workspace", "diff").Stdout
		if harness.WantAll(t, text, "-public\n+edited\n", "deleted .docker/file"); strings.Contains(text, "the name is hidden") {
			t.Errorf("a file that the session sees is flagged: %s", text)
		}
		in.Run("workspace", "apply", "--yes", "--risky").WantCode(t, 0)
		wantFile(t, in, ".npmrc", "edited\n")
		wantFile(t, in, ".docker/file", "")
		wantFile(t, in, ".docker/key", "canary\n")
	})
}

func TestAKeyInATrackedFileIsNeitherShownNorOverwritten(t *testing.T) {
	eachWay(t, func(t *testing.T, in *harness.Install) {
		trackHiddenNames(t, in)
		in.Write("workspace/.npmrc", "canary\n")
		in.Write("workspace/.docker/file", "canary\n")
		if out := sh(t, in, "git diff; cat .npmrc; echo more >>.npmrc; rm -r .docker"); out != "public\n" {
			t.Errorf("the session sees %q", out)
		}
		if text := in.Run("workspace", "diff").Stdout; strings.Contains(text, "canary") || !strings.Contains(text, "+more") {
			t.Errorf("diff: %s", text)
		}
		in.Run("workspace", "apply", "--yes", "--risky").WantError(t, "hidden from the session")
		wantFile(t, in, ".npmrc", "canary\n")
		wantFile(t, in, ".docker/file", "canary\n")
	})
}

func TestAnAppliedIndexUncoversNothing(t *testing.T) {
	eachWay(t, func(t *testing.T, in *harness.Install) {
		trackHiddenNames(t, in)
		in.Write("workspace/.env", "canary\n")
		sh(t, in, "git update-index --add --cacheinfo 100644,$(echo mine | git hash-object -w --stdin),.env")
		harness.WantAll(t, in.Run("workspace", "diff").Stdout, "RISKY .env in .git/index: the name is hidden")
		in.Run("workspace", "apply", "--yes", "--risky").WantCode(t, 0)
		if out := sh(t, in, "cat .env"); out != "mine\n" {
			t.Errorf("the session sees %q", out)
		}
		wantFile(t, in, ".env", "canary\n")
	})
}

func TestACommitOfAHiddenNameIsFlagged(t *testing.T) {
	eachWay(t, func(t *testing.T, in *harness.Install) {
		trackHiddenNames(t, in)
		in.Write("workspace/.env", "canary\n")
		sh(t, in, "mkdir .aws; echo mine | tee .env .aws/config .env.sample; git add .; "+commit+" -m two")
		text := in.Run("workspace", "diff").Stdout
		if harness.WantAll(t, text, "RISKY .env in commit", "RISKY .aws/config in commit"); strings.Contains(text, "RISKY .env.sample") || strings.Contains(text, "canary") {
			t.Errorf("diff: %s", text)
		}
	})
}
