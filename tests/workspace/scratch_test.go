package workspace

import (
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

const (
	scratchAgent = harness.DefaultAgent + "access = \"scratch\"\n"
	emptyScratch = "[agents.default]\npolicy = \"$DIR/allow-all.toml\"\naccess = \"scratch\"\n"
)

func stageFolders(t *testing.T, in *harness.Install) []string {
	found, err := filepath.Glob(in.Path("state/stages/*"))
	harness.Check(t, err)
	return found
}

func TestAScratchFolderIsKeptAndNeverApplied(t *testing.T) {
	for name, agent := range map[string]string{"workspace": scratchAgent, "empty": emptyScratch} {
		t.Run(name, func(t *testing.T) {
			harness.EachWay(t, func(t *testing.T, start func(*harness.Install)) {
				harness.EachUser(t, func(t *testing.T, in *harness.Install) {
					in.Write("workspace/old", "old\n")
					in.Configure(agent + "limits = { stage = \"1MiB\" }\n")
					start(in)
					fresh := map[string]string{"workspace": "old\n"}[name]
					sh(t, in, "mkdir made; echo new | tee old made/new")
					in.Exec("--", "cat", "old", "made/new").Want(t, "new\nnew\n")
					in.Exec("--session", "other", "--", "ls", "-A").Want(t, fresh)
					harness.WantAll(t, in.Run("workspace", "diff").Stdout, "made/new")
					in.Run("workspace", "apply", "--yes").WantError(t, "never applied")
					wantFile(t, in, "old", "old\n")
					if out := in.Run("status").WantCode(t, 0).Stdout; strings.Contains(out, "workspace diff") {
						t.Errorf("it waits for a person: %s", out)
					}
					if got := in.Exec("--session", "other", "--", "sh", "-c", "head -c 4M /dev/zero >big; sleep 9"); got.ExitCode != 137 {
						t.Errorf("past limits.stage: %+v", got)
					}
					in.Run("workspace", "discard", "--session", "other").WantCode(t, 0)
					in.Run("session", "reset", "main").WantCode(t, 0)
					if left := stageFolders(t, in); len(left) > 0 {
						t.Errorf("%q is left", left)
					}
					in.Exec("--", "ls", "-A").Want(t, fresh)
				})
			})
		})
	}
}

func TestAChangeOfAccessTurnsNoStageIntoTheOtherKind(t *testing.T) {
	in := harness.New(t)
	in.Configure(stagedAgent)
	sh(t, in, "echo staged >staged")
	in.Configure(scratchAgent)
	sh(t, in, "test ! -e staged; echo scratch >scratch")
	in.Configure(stagedAgent)
	id := filepath.Base(stageFolders(t, in)[1])
	in.Run("workspace", "apply", "--yes", "--session", id).WantError(t, "never applied")
	in.Run("session", "reset", "main").WantCode(t, 0)
	in.Run("workspace", "apply", "--yes").WantCode(t, 0)
	wantFile(t, in, "staged", "staged\n")
	wantFile(t, in, "scratch", "")
}

func TestAnAbandonedScratchFolderExpires(t *testing.T) {
	in := harness.New(t)
	agents := emptyScratch + strings.Replace(stagedAgent, "default", "staged", 1)
	in.Configure(agents)
	sh(t, in, "echo kept >file")
	in.Exec("--agent", "staged", "--", "touch", "file").Want(t, "")
	in.Exec("--", "cat", "file").Want(t, "kept\n")
	in.Run("workspace", "diff", "--session", "unused").WantCode(t, 0)
	in.Configure("service = { scratch_timeout = \"1s\" }\n" + agents)
	harness.WaitFor(t, "the removal", func() bool {
		in.Run("status").WantCode(t, 0)
		return len(stageFolders(t, in)) == 1
	})
	in.Exec("--agent", "staged", "--", "ls").Want(t, "file\n")
	if !strings.Contains(in.Run("audit", "list", "--json").Stdout, `"expired"`) {
		t.Error("it was not recorded")
	}
}
