package workspace

import (
	"slices"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func wantNone(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Fatalf("want no %q in:\n%s", part, text)
		}
	}
}

func TestADiffShowsAMoveAsAMove(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure(stagedAgent)
		onHost(t, in, in.Workspace, `umask 022; mkdir -p a/deep one
			for f in a/quiet a/deep/quiet a/tool a/raced a/dropped one/only loose script over old; do echo "text of $f" >$f; done
			: >a/empty; ln -s quiet a/link; seq 20 >a/edited; echo canary >.env`)
		sh(t, in, `mv a b; sed -i s/^9/nine/ b/edited; chmod 755 b/tool; rm b/dropped; mv one two; echo more >>two/only
			mv loose b/loose; mv script .envrc; mv over old; echo canary >guess; rm -f .env || :`)
		onHost(t, in, in.Workspace, "touch a/raced")
		text := in.Run("workspace", "diff").WantCode(t, 0).Stdout
		harness.WantAll(t, text, "moved a -> b (folder, 7 files)\n", "deleted a/dropped", "moved loose -> b/loose (file, mode 0644)\n",
			"--- a/a/edited\n+++ b/b/edited\n@@ -6,7 +6,7 @@\n 6\n 7\n 8\n-9\n+nine\n", "moved a/tool -> b/tool (file, mode 0644 -> file, mode 0755)",
			"moved one -> two (folder, 1 file)\n", " text of one/only\n+more\n", "CONFLICT a/raced", "RISKY .envrc", "+text of script",
			"moved over -> old", "-text of old", "added guess", "11 moved")
		wantNone(t, text, "quiet", "empty", "\n+20\n")
		d := diffOf(t, in, "b/quiet")
		want := []change{{Path: "a/quiet", Action: "deleted", MovedTo: "b/quiet"}, {Path: "b", Action: "added"}, {Path: "b/quiet", Action: "added", MovedFrom: "a/quiet"}}
		if !slices.Equal(d.Changes, want) || d.Summary["moved"] != 1 {
			t.Errorf("got %+v", d)
		}
		harness.WantAll(t, in.Run("workspace", "diff", "b/quiet").Stdout, "moved a/quiet -> b/quiet")
	})
}

func TestOneSideOfAMoveTakesTheOther(t *testing.T) {
	in := harness.New(t)
	in.Configure(stagedAgent)
	onHost(t, in, in.Workspace, `mkdir a c e; for f in a/f c/f e/f file script; do echo $f >$f; done`)
	sh(t, in, "mv a b; mv c d; mv e .vscode; mv file renamed; mv script .envrc")
	in.Run("workspace", "apply", "--yes", "a", "file").WantCode(t, 0)
	wantFile(t, in, "b/f", "a/f\n")
	wantFile(t, in, "renamed", "file\n")
	wantFile(t, in, "file", "")

	in.Run("workspace", "discard", "d/f").WantError(t, "c/f was deleted or moved with its folder")
	in.Run("workspace", "discard", "d").WantCode(t, 0)
	in.Run("workspace", "apply", "--yes", "script").WantCode(t, 0)
	harness.WantAll(t, in.Run("workspace", "apply", "--yes").WantCode(t, 0).Stdout, "held back script: it was moved to .envrc")
	for _, name := range []string{"c/f", "e/f", "script"} {
		wantFile(t, in, name, name+"\n")
	}
	wantFile(t, in, ".envrc", "")
	in.Run("workspace", "apply", "--yes", ".envrc").WantCode(t, 0)
	wantFile(t, in, ".envrc", "script\n")
	wantFile(t, in, "script", "")
}
