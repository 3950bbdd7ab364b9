package tests

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"agent-supervisor/tests/internal/harness"
)

func TestMCPAsksAboutAConnectionAndALateYesOpensNoOther(t *testing.T) {
	t.Parallel()
	in, ctx := harness.New(t), t.Context()
	harness.NeedProgram(t, "curl")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, "hello from "+r.Host) }))
	defer server.Close()
	in.Configure(harness.DefaultAgent + fmt.Sprintf(`limits.timeout = "1m"
egress = [{ host = "*.test", port = 80, upstream = %q, paths = ["/**"], decision = "ask" }]
`, server.Listener.Addr()))
	in.Serve()
	options := eliciting(nil)
	options.MultiRoundTrip = &sdk.MultiRoundTripOptions{Disabled: true}
	session := connectMCP(t, in, "", options)
	call := shellCall("curl -sS http://first.test/ http://second.test/page")
	answer := func(action, question string) {
		t.Helper()
		result, err := session.CallTool(ctx, call)
		if harness.Check(t, err); !result.NeedsInput() {
			t.Fatalf("want a question about %s, got %+v", question, result.Content[0])
		}
		harness.WantAll(t, result.InputRequests["approval"].(*sdk.ElicitParams).Message, question, "/curl")
		call.RequestState = result.RequestState
		call.InputResponses = sdk.InputResponseMap{"approval": &sdk.ElicitResult{Action: action, Content: explicitYes}}
	}
	answer("accept", "first.test:80")

	// While the client shows that question, the answer to another settles it.
	other := in.Start("exec", "--", "curl", "-sS", "http://first.test/")
	in.Run("approvals", "approve", waitingApprovals(t, in, 1)[0].ID, "--for", "1h").WantCode(t, 0)
	other.Wait().WantCode(t, 0)
	harness.WaitFor(t, "the next question", func() bool {
		return strings.Contains(in.Run("audit", "list", "--json", "--event", "approval").Stdout, `"host":"second.test"`)
	})
	answer("decline", "GET /page")
	harness.WantAll(t, callMCP(ctx, session, call), "hello from first.test", "second.test:80 needs approval")

	call = shellCall("curl -sS http://third.test/")
	answer("accept", "third.test:80")
	harness.WantAll(t, callMCP(ctx, session, call), "ok: ", "hello from third.test")
}
