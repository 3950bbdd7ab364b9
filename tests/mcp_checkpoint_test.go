package tests

import (
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"agent-supervisor/tests/internal/harness"
)

func TestMCPCheckpointsAreOptInAndFollowTheWriteKey(t *testing.T) {
	in, ctx := harness.New(t), t.Context()
	const agent = "[agents.default]\npolicy = \"$DIR/writing.toml\"\naccess = \"scratch\"\n"
	const optIn = "host_tools = [\"checkpoint\", \"list_checkpoints\", \"restore_checkpoint\"]\n"
	writing := func(decision string) {
		in.Write("writing.toml", "version = 1\nwrite = \""+decision+"\"\n[[rule]]\nid = \"touch\"\nprogram = \"touch\"\ndecision = \"allow\"\n")
	}
	named := func(tool, name string) *sdk.CallToolParams {
		return &sdk.CallToolParams{Name: tool, Arguments: map[string]string{"name": name}}
	}
	files := &sdk.CallToolParams{Name: "list_files"}

	writing("deny")
	in.Configure(agent)
	session := connectMCP(t, in, "", nil)
	harness.WantAll(t, callMCP(ctx, session, named("checkpoint", "one")), "failed: unknown tool")
	harness.Check(t, session.Close())

	in.Configure(optIn + agent)
	in.Run("workspace", "checkpoint", "--session", "other", "theirs").WantCode(t, 0)
	theirs := harness.JSONLines[struct{ ID string }](t, in.Run("workspace", "checkpoints", "--all", "--json").Stdout)[0].ID
	session = connectMCP(t, in, "", nil)
	harness.WantAll(t, callMCP(ctx, session, shellCall("touch early")), "ok: ")
	harness.WantAll(t, callMCP(ctx, session, named("checkpoint", "one")), "ok: Saved")
	harness.WantAll(t, callMCP(ctx, session, named("checkpoint", "one")), "failed: ", "already")
	harness.WantAll(t, callMCP(ctx, session, shellCall("touch late")), "ok: ")
	harness.WantAll(t, callMCP(ctx, session, &sdk.CallToolParams{Name: "list_checkpoints"}), "ok: 1 checkpoints\none (")
	harness.WantAll(t, callMCP(ctx, session, named("restore_checkpoint", theirs)), "failed: ", "no checkpoint")
	harness.WantAll(t, callMCP(ctx, session, named("restore_checkpoint", "one")), "failed: denied")
	harness.Check(t, session.Close())

	writing("ask")
	answers := make(chan string, 2)
	answers <- "decline"
	answers <- "accept"
	session = connectMCP(t, in, "", eliciting(func(string) string { return <-answers }))
	harness.WantAll(t, callMCP(ctx, session, named("restore_checkpoint", "one")), "failed: ", "declined")
	harness.WantAll(t, callMCP(ctx, session, files), "ok: 2 entries")
	harness.WantAll(t, callMCP(ctx, session, named("restore_checkpoint", "one")), "ok: Restored")
	harness.WantAll(t, callMCP(ctx, session, files), "ok: 1 entries", "early")
}
