package workspace

import (
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestStagesAreSeparateAndSurviveRestarts(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure(stagedAgent)
		sh(t, in, "echo alone >f")
		s := in.Serve()
		in.Exec("-c", "cat f").Want(t, "alone\n")
		in.Exec("--session", "other", "-c", "ls").Want(t, "")
		sh(t, in, "echo served >>f")
		harness.WantAll(t, in.Run("status").Stdout, "supervisor workspace diff --session ")
		s.Kill()
		harness.WaitFor(t, "the stage to be free", func() bool { return in.Exec("-c", "cat f").Stdout == "alone\nserved\n" })
		if d := diffOf(t, in, "--session", "other"); len(d.Changes) > 0 {
			t.Errorf("another session has %+v", d.Changes)
		}
		wantFile(t, in, "f", "")
	})
}

func TestOneProcessHoldsAStage(t *testing.T) {
	in := harness.New(t)
	in.Configure(stagedAgent)
	in.Start("exec", "--", "sh", "-c", "echo x >f; echo ready; sleep 600").Expect("ready")
	in.Run("exec", "-c", "true").WantCode(t, 125).WantError(t, "in use")
	in.Run("workspace", "apply", "--yes").WantError(t, "in use")
	in.Exec("--session", "other", "-c", "true").Want(t, "")
}

func TestStageLimitStopsTheCommand(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure(stagedAgent + "limits = { stage = \"8MiB\" }\n")
		sh(t, in, "head -c 4M /dev/zero >fits")
		r := in.Exec("--", "sh", "-c", "for i in $(seq 500); do head -c 1M /dev/zero >>big; sleep 0.01; done")
		if r.Status != "killed" || !strings.Contains(r.Reason, "limits.stage") {
			t.Fatalf("past the limit: %+v", r)
		}
		sh(t, in, "rm big")
		in.Exec("-c", "ls").Want(t, "fits\n")
	})
}
