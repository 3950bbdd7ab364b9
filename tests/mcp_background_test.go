package tests

import (
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"agent-supervisor/tests/internal/harness"
)

func TestMCPBackgroundProcessesAreOptInAndTheSessionsOwn(t *testing.T) {
	in, ctx := harness.New(t), t.Context()
	tool := func(name string, pairs ...string) *sdk.CallToolParams {
		arguments := map[string]string{}
		for pair := range slices.Chunk(pairs, 2) {
			arguments[pair[0]] = pair[1]
		}
		return &sdk.CallToolParams{Name: name, Arguments: arguments}
	}
	server := tool("start_process", "command", `sh -c 'echo listening; until test -e /tmp/request; do sleep 0.02; done; echo served; exec sleep 600'`)
	in.Configure(harness.DefaultAgent)
	session := connectMCP(t, in, "", nil)
	harness.WantAll(t, callMCP(ctx, session, server), "failed: unknown tool")
	harness.Check(t, session.Close())

	in.Configure(`host_tools = ["start_process", "list_processes", "process_output", "stop_process"]` + "\n" + harness.DefaultAgent)
	in.Serve()
	theirs := detach(t, in, "other", "echo private; exec sleep 600")
	session = connectMCP(t, in, "", nil)
	id := strings.TrimPrefix(callMCP(ctx, session, server), "ok: started; its id is ")
	harness.WantAll(t, callMCP(ctx, session, tool("process_output", "id", id, "wait", "60")), "running; continue with offset 10\nlistening")
	harness.WantAll(t, callMCP(ctx, session, shellCall("touch /tmp/request")), "ok: ")
	harness.WantAll(t, callMCP(ctx, session, tool("process_output", "id", id, "offset", "10", "wait", "60")), "offset 17\nserved")
	harness.WantAll(t, callMCP(ctx, session, tool("list_processes")), "1 processes\n"+id+" running")
	for _, name := range []string{"process_output", "stop_process"} {
		harness.WantAll(t, callMCP(ctx, session, tool(name, "id", theirs)), "failed: ", "no process")
	}
	harness.WantAll(t, callMCP(ctx, session, tool("start_process", "command", "no-such-program")), "failed: not_found")
	harness.WantAll(t, callMCP(ctx, session, tool("stop_process", "id", id)), "ok: stopped")
	harness.WantAll(t, callMCP(ctx, session, tool("process_output", "id", id)), "exited with code 143", "served")
}
