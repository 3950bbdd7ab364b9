package workspace

import (
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
	"agent-supervisor/tests/internal/tree"
)

func TestDiffApplyUndo(t *testing.T) {
	eachWay(t, func(t *testing.T, in *harness.Install) {
		for _, name := range []string{"edited", "gone", "tool", "same"} {
			in.Write("workspace/"+name, "one\ntwo\n")
		}
		before := tree.Read(t, in.Workspace)
		sh(t, in, `sed -i s/two/2/ edited; rm gone; chmod 755 tool; touch same
			printf 'a\033[2J\n' >added; printf 'a\0b' >binary; ln -s edited link`)
		before.Want(t, in.Workspace, "while staged")

		text := in.Run("workspace", "diff").WantCode(t, 0).Stdout
		harness.WantAll(t, text, "--- a/edited\n+++ b/edited\n@@ -1,2 +1,2 @@\n one\n-two\n+2\n", "deleted gone", "mode 0600 -> file, mode 0755", "link to edited")
		if strings.Contains(text, "\x1b") || strings.Contains(text, "same") {
			t.Errorf("diff: %q", text)
		}
		want := map[string]int{"added": 3, "changed": 1, "deleted": 1, "modes": 1, "links": 1, "binary": 1, "risky": 0, "conflicts": 0}
		if got := diffOf(t, in).Summary; !maps.Equal(got, want) {
			t.Errorf("summary: %v", got)
		}

		in.Run("workspace", "apply").WantError(t, "--yes")
		in.Run("workspace", "apply", "--yes").WantCode(t, 0)
		wantFile(t, in, "edited", "one\n2\n")
		wantFile(t, in, "gone", "")
		in.Run("workspace", "diff").Want(t, 0, "no changes are staged\n")
		in.Run("workspace", "undo").WantCode(t, 0)
		before.Want(t, in.Workspace, "after undo")
		in.Run("workspace", "undo").WantError(t, "nothing to undo")

		sh(t, in, "rm edited")
		in.Run("workspace", "discard").WantCode(t, 0)
		in.Exec("-c", "cat edited").Want(t, "one\ntwo\n")
		for _, verb := range []string{"diff", "apply", "undo", "discard"} {
			if !slices.ContainsFunc(in.Audit(), func(r harness.Record) bool { return r.Command == "workspace "+verb && r.Session == "main" }) {
				t.Errorf("%s was not recorded", verb)
			}
		}
	})
}

func TestApplyAsksAndIsBoundToWhatItShowed(t *testing.T) {
	in := harness.New(t)
	in.Configure(stagedAgent)
	sh(t, in, "echo shown >f")
	answer := func(keys string, meanwhile func()) harness.Output {
		term := in.Terminal("workspace", "apply")
		term.Expect("\x1b[32m+")
		term.Expect("Apply to")
		meanwhile()
		term.Type(keys)
		return term.Wait()
	}
	answer("n\n", func() {}).WantCode(t, 1)
	harness.WantAll(t, answer("y\n", func() { sh(t, in, "echo later >f") }).WantCode(t, 1).Stdout, "since the review")
	wantFile(t, in, "f", "")
	answer("y\n", func() {}).WantCode(t, 0)
	wantFile(t, in, "f", "later\n")
}

func TestApplyRefusesWhatChangedMeanwhile(t *testing.T) {
	eachWay(t, func(t *testing.T, in *harness.Install) {
		in.Write("workspace/both", "base\n")
		sh(t, in, "echo session >both; echo a >other")
		diffOf(t, in)
		sh(t, in, "echo b >other")
		in.Run("workspace", "apply", "--yes").WantError(t, "since the review", "other")

		in.Write("workspace/both", "host\n")
		diffOf(t, in)
		in.Run("workspace", "apply", "--yes").WantError(t, "both: changed on the host")
		wantFile(t, in, "other", "")
		in.Run("workspace", "apply", "--yes", "other").WantCode(t, 0)
		wantFile(t, in, "other", "b\n")
		wantFile(t, in, "both", "host\n")
		in.Run("workspace", "apply", "--yes", "--overwrite").WantCode(t, 0)
		wantFile(t, in, "both", "session\n")

		in.Write("workspace/both", "host again\n")
		in.Run("workspace", "undo").WantError(t, "both: changed since the apply")
		in.Run("workspace", "undo", "--overwrite").WantCode(t, 0)
		wantFile(t, in, "both", "host\n")
	})
}

func TestRiskyChangesWaitForAnExplicitWord(t *testing.T) {
	eachWay(t, func(t *testing.T, in *harness.Install) {
		risky := []string{".bashrc", ".git/config", ".git/hooks/pre-commit", ".vscode/tasks.json"}
		sh(t, in, "mkdir -p .git/hooks .vscode; echo x | tee plain "+strings.Join(risky, " "))
		text := in.Run("workspace", "diff").Stdout
		in.Run("workspace", "apply", "--yes", ".").WantCode(t, 0)
		wantFile(t, in, "plain", "x\n")
		for _, name := range risky {
			harness.WantAll(t, text, "RISKY "+name)
			wantFile(t, in, name, "")
		}
		in.Run("workspace", "apply", "--yes", ".git", ".bashrc").WantCode(t, 0)
		wantFile(t, in, ".bashrc", "x\n")
		wantFile(t, in, ".git/config", "")
		in.Run("workspace", "apply", "--yes", "--risky").WantCode(t, 0)
		for _, name := range risky {
			wantFile(t, in, name, "x\n")
		}
	})
}

func TestApplyStaysInTheFolderAndDropsSpecialFiles(t *testing.T) {
	eachWay(t, func(t *testing.T, in *harness.Install) {
		// Each link has a folder of its own, or an apply that followed both would trip over itself.
		in.Write("outside/one/canary", "canary\n")
		in.Write("outside/two/canary", "canary\n")
		outside := tree.Read(t, in.Path("outside"))
		harness.Check(t, os.Symlink("../outside/one", in.Path("workspace/link")))
		harness.Check(t, os.Lchown(in.Path("workspace/link"), in.UID, in.GID))
		in.Mkdir("workspace/swapped")
		sh(t, in, "rm link; mkdir link; echo x | tee link/canary swapped/canary tool; chmod 6755 tool || chmod 755 tool; mkfifo fifo")

		harness.Check(t, os.Remove(in.Path("workspace/swapped")))
		harness.Check(t, os.Symlink("../outside/two", in.Path("workspace/swapped")))
		in.Run("workspace", "apply", "--yes").WantError(t, "swapped")
		harness.Check(t, os.Lchown(in.Path("workspace/swapped"), in.UID, in.GID))
		applied := in.Run("workspace", "apply", "--yes", "--overwrite")
		outside.Want(t, in.Path("outside"), "after apply")
		harness.WantAll(t, applied.WantCode(t, 0).Stdout, "skipped fifo")
		wantFile(t, in, "link/canary", "x\n")
		if got := tree.Read(t, in.Workspace); !strings.HasPrefix(got["tool"], "-rwxr-xr-x ") || got["fifo"] != "" {
			t.Errorf("applied: %v", got)
		}
	})
}

func TestHiddenFilesSurviveTheirFolder(t *testing.T) {
	eachWay(t, func(t *testing.T, in *harness.Install) {
		in.Write("workspace/app/.env", "canary\n")
		in.Write("workspace/app/code", "code\n")
		if out := sh(t, in, "cat app/.env 2>&1 || :; rm -rf app 2>&1 || :"); strings.Contains(out+in.Run("workspace", "diff").Stdout, "canary") {
			t.Errorf("the secret showed: %s", out)
		}
		in.Run("workspace", "apply", "--yes", "--risky").WantCode(t, 0)
		wantFile(t, in, "app/code", "")
		wantFile(t, in, "app/.env", "canary\n")
	})
}

func TestADiffHidesNothingThatWouldRun(t *testing.T) {
	harness.NeedProgram(t, "git")
	in := harness.New(t)
	in.Configure(stagedAgent)
	onHost(t, in, in.Workspace, `git init -q; mkdir ci; echo true | tee check.sh build.sh ci/pre-push; git add .
		ln -s ../../check.sh .git/hooks/pre-commit; git config core.hooksPath ci`)
	sh(t, in, `echo x | tee -a check.sh ci/pre-push; printf '#\0\necho hidden\n' >>build.sh
		mkdir .git/logs; echo tucked away >.git/logs/code; ln -s .git/logs/code code; rm -r .git/objects/??`)
	harness.WantAll(t, in.Run("workspace", "diff").Stdout, "RISKY check.sh", "RISKY ci/pre-push", "RISKY code", "RISKY .git/objects/", "+echo hidden")
	harness.WantAll(t, in.Run("workspace", "diff", ".git/logs/code").Stdout, "+tucked away")
}

func TestUndoIsNotChangedThroughAnotherLink(t *testing.T) {
	in := harness.New(t)
	in.Configure(stagedAgent)
	onHost(t, in, in.Workspace, "echo old >a; ln a b")
	sh(t, in, "echo new >a")
	in.Run("workspace", "apply", "--yes").WantCode(t, 0)
	onHost(t, in, in.Workspace, "echo later >>b")
	in.Run("workspace", "undo").WantCode(t, 0)
	wantFile(t, in, "a", "old\n")
}
