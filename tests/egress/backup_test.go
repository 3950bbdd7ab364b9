package egress

import (
	"os"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestAGrantAndAnUndoSurviveARestore(t *testing.T) {
	t.Parallel()
	in := harness.NewUser(t)
	file := in.Write("workspace/file", "old\n")
	wantFile := func(want string) {
		t.Helper()
		if got, err := os.ReadFile(file); string(got) != want {
			t.Fatalf("the file holds %q, want %q: %v", got, want, err)
		}
	}
	startSite(t, in, "access = 'staged'\nlimits.timeout = '1m'", "decision = 'ask'")
	service := in.Serve()
	fetch := []string{"exec", "--", "curl", "-fsS", "-o", "file", "http://site.test/"}
	first := in.Start(fetch...)
	id := theQuestion(t, in).ID
	in.Run("approvals", "approve", id, "--for", "1h").WantCode(t, 0)
	first.Wait().WantCode(t, 0)
	in.Run("workspace", "apply", "--yes").WantCode(t, 0)
	in.Run("backup", "all.tar.gz").WantCode(t, 0)
	service.Stop().WantCode(t, 0)

	harness.Check(t, os.Rename(in.State, in.Path("lost")))
	in.Run("restore", "all.tar.gz").WantCode(t, 0)
	wantFile("hello\n")
	in.Run("workspace", "undo").WantCode(t, 0)
	wantFile("old\n")

	// With no service and no terminal, only a grant can open the host.
	in.Run(fetch...).WantCode(t, 0)
	in.Run("grants", "revoke", id).WantCode(t, 0)
	in.Run(fetch...).WantError(t, "403")
}
