package real

import (
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestHintsLeadToTheStageOfHere(t *testing.T) {
	in := harness.New(t)
	unconfigured(in)
	const project = "home/project"
	in.Write(project+"/file", "old\n")
	in.Mkdir("home/configured")
	runIn(in, "home/configured", "init", "--preset", "coding-agent").WantCode(t, 0)
	if out := runIn(in, project, "workspace", "diff").WantCode(t, 0); out.Stderr != "" {
		t.Errorf("with no stage anywhere, diff said %q", out.Stderr)
	}
	here(in, project, "echo staged >file").WantCode(t, 0)
	wantIn(t, runIn(in, project, "workspace", "diff").Want(t, 0, "no changes are staged\n").Stderr, "add --here")
	runIn(in, project, "workspace", "apply", "--here", "--session", "plan b").WantError(t, "`supervisor workspace diff --here --session 'plan b'`")
	in.Write(project+"/file", "changed on the host\n")
	runIn(in, project, "workspace", "apply", "--here", "--yes").WantError(t, "`supervisor workspace discard --here PATH`")
}

func TestHintsOfExecNameItsAgent(t *testing.T) {
	in := harness.New(t)
	in.Configure(harness.DefaultAgent + "[agents.other]\nworkspace = '$DIR/workspace'\npolicy = 'inspect'\n")
	in.Serve()
	for _, in.Binary = range []string{in.Binary, harness.Client(t)} {
		wantIn(t, in.Run("exec", "--agent", "other", "--", "sleep", "1").WantCode(t, 126).Stderr, "supervisor policy show --agent other")
	}
}
