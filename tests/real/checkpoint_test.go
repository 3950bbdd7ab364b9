package real

import (
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"agent-supervisor/tests/internal/harness"
)

func TestACheckpointHereHasALinkedWorktreesCommits(t *testing.T) {
	need(t, "git")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("home/.gitconfig", identity)
		onHost(t, in, "git init -q; git commit -q --allow-empty -m one; git worktree add -q ../tree")
		verb := func(args ...string) string {
			t.Helper()
			return runIn(in, "tree", append(append([]string{"workspace"}, args...), "--here")...).WantCode(t, 0).Stdout
		}
		verb("checkpoint", "untouched")
		here(in, "tree", "echo x >file; git add file; git commit -qm two").WantCode(t, 0)

		client := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, nil)
		session, err := client.Connect(t.Context(), &sdk.CommandTransport{Command: harness.Watch(t, inFolder(in, "tree", "mcp", "--here"))}, nil)
		harness.Check(t, err)
		_, err = session.CallTool(t.Context(), &sdk.CallToolParams{Name: "checkpoint", Arguments: map[string]string{"name": "two"}})
		harness.Check(t, err)
		harness.Check(t, session.Close())
		wantIn(t, verb("checkpoints"), "two")

		const log = "git fsck; git status --porcelain; git log --format=%s"
		here(in, "tree", "git rm -q file; git commit -qm three; git gc -q").WantCode(t, 0)
		verb("restore", "two")
		here(in, "tree", log).Want(t, 0, "two\none\n")
		verb("restore", "untouched")
		here(in, "tree", log).Want(t, 0, "one\n")
		verb("fork", "two", "other")
		verb("apply", "--yes", "--session", "other")
		if got := onHost(t, in, "cd ../tree; "+log); got != "two\none\n" {
			t.Errorf("after the apply: %q", got)
		}
	})
}
