package tests

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"agent-supervisor/tests/internal/harness"
)

// connectMCP starts `supervisor mcp` under the SDK's client. An empty protocol
// is the newest.
func connectMCP(t *testing.T, in *harness.Install, protocol string, options *sdk.ClientOptions) *sdk.ClientSession {
	t.Helper()
	client := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, options)
	session, err := client.Connect(t.Context(), &sdk.CommandTransport{Command: harness.Watch(t, in.Command("mcp"))}, &sdk.ClientSessionOptions{ProtocolVersion: protocol})
	harness.Check(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func shellCall(command string) *sdk.CallToolParams {
	return &sdk.CallToolParams{Name: "shell", Arguments: map[string]string{"command": command, "approve": "true"}}
}

// callMCP returns a result's text after "ok: " or "failed: ".
func callMCP(ctx context.Context, session *sdk.ClientSession, call *sdk.CallToolParams) string {
	result, err := session.CallTool(ctx, call)
	if err != nil {
		return "protocol error: " + err.Error()
	}
	text := map[bool]string{false: "ok: ", true: "failed: "}[result.IsError]
	for _, content := range result.Content {
		text += content.(*sdk.TextContent).Text
	}
	return text
}

var explicitYes = map[string]any{"approve": "yes"}

// eliciting is a client whose user has chosen "yes", and then takes the action that answer returns.
func eliciting(answer func(message string) string) *sdk.ClientOptions {
	return &sdk.ClientOptions{ElicitationHandler: func(_ context.Context, req *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
		return &sdk.ElicitResult{Action: answer(req.Params.Message), Content: explicitYes}, nil
	}}
}

func TestMCPServesTheTools(t *testing.T) {
	in, ctx := harness.New(t), t.Context()
	in.Serve()
	session := connectMCP(t, in, "", nil)
	list, err := session.ListTools(ctx, nil)
	harness.Check(t, err)
	var names []string
	for _, tool := range list.Tools {
		names = append(names, tool.Name)
	}
	if !slices.Equal(names, []string{"host_status", "list_files", "read_file", "remember", "shell"}) {
		t.Errorf("tools: %v", names)
	}
	harness.WantAll(t, callMCP(ctx, session, shellCall("touch /tmp/mark")), "ok: exit code: 0")
	harness.WantAll(t, callMCP(ctx, session, &sdk.CallToolParams{Name: "list_files", Arguments: map[string]string{"path": "/tmp"}}), "ok: ", "mark")
	harness.WantAll(t, callMCP(ctx, session, shellCall("ls; id")), "failed: denied")
	harness.WantAll(t, callMCP(ctx, session, &sdk.CallToolParams{Name: "shell"}), "failed: ", "needs the argument")
	harness.WantAll(t, callMCP(ctx, session, &sdk.CallToolParams{Name: "write_file"}), "failed: unknown tool")

	other := connectMCP(t, in, "", nil)
	harness.WantAll(t, callMCP(ctx, other, shellCall("ls /tmp/mark")), "failed: exit code: 2")
	if records := append(eventsNamed(in, "denied"), eventsNamed(in, "started")...); len(records) != 5 ||
		slices.ContainsFunc(records, func(r harness.Record) bool { return r.Channel != "mcp" }) {
		t.Errorf("records: %+v", records)
	}
	in.Run("mcp", "--agent", "nobody").Want(t, 1, "").WantError(t, "no agent")
}

func TestMCPElicitsApproval(t *testing.T) {
	for _, protocol := range []string{"", "2025-06-18"} {
		in := harness.New(t)
		in.Configure(inspectAgent)
		session := connectMCP(t, in, protocol, eliciting(func(message string) string {
			harness.WantAll(t, message, "/echo", "inspect/echo", "default")
			return message[strings.LastIndex(message, " ")+1 : len(message)-1]
		}))
		harness.WantAll(t, callMCP(t.Context(), session, shellCall("echo accept")), "ok: ", "stdout:\naccept")
		harness.WantAll(t, callMCP(t.Context(), session, shellCall("echo decline")), "failed: ", "declined")
		harness.WantAll(t, callMCP(t.Context(), session, shellCall("echo cancel")), "failed: ", "declined")
		harness.WantAll(t, callMCP(t.Context(), session, shellCall("rm accept")), "failed: denied")
		harness.WantAll(t, in.Run("audit", "list", "--event", "approval").Stdout, "approved by ", "denied by ", " via mcp")
		if ran := eventsNamed(in, "started"); len(ran) != 1 {
			t.Errorf("ran %+v", ran)
		}
	}
}

func TestMCPApprovalIsNothingThatAClientFillsIn(t *testing.T) {
	type field struct {
		Enum    []string
		Default *string
	}
	clients := map[string]func(name string, f field) map[string]any{
		"no content":    func(string, field) map[string]any { return nil },
		"an empty form": func(string, field) map[string]any { return map[string]any{} }, // Codex, with full access
		"the first":     func(name string, f field) map[string]any { return map[string]any{name: f.Enum[0]} },
		"true":          func(name string, _ field) map[string]any { return map[string]any{name: true} },
	}
	in := harness.New(t)
	in.Configure(inspectAgent)
	for _, protocol := range []string{"", "2025-06-18"} {
		fills := make(chan func(string, field) map[string]any, 1)
		session := connectMCP(t, in, protocol, &sdk.ClientOptions{ElicitationHandler: func(_ context.Context, req *sdk.ElicitRequest) (*sdk.ElicitResult, error) {
			var form struct {
				Required   []string
				Properties map[string]field
			}
			schema, _ := json.Marshal(req.Params.RequestedSchema)
			if err := json.Unmarshal(schema, &form); err != nil || len(form.Required) != 1 || form.Properties[form.Required[0]].Default != nil {
				t.Errorf("want one required field with no default: %s", schema)
				return &sdk.ElicitResult{Action: "cancel"}, nil
			}
			return &sdk.ElicitResult{Action: "accept", Content: (<-fills)(form.Required[0], form.Properties[form.Required[0]])}, nil
		}})
		for name, fill := range clients {
			fills <- fill
			if text := callMCP(t.Context(), session, shellCall("echo hello")); strings.HasPrefix(text, "ok") {
				t.Errorf("%s: %s", name, text)
			}
		}
		fills <- func(string, field) map[string]any { return explicitYes }
		harness.WantAll(t, callMCP(t.Context(), session, shellCall("echo hello")), "ok: ")
	}
	if ran := eventsNamed(in, "started"); len(ran) != 2 {
		t.Errorf("ran %+v", ran)
	}
}

func TestMCPAnswerCountsOnceForWhatWasShown(t *testing.T) {
	in, ctx := harness.New(t), t.Context()
	in.Configure(inspectAgent)
	options := eliciting(nil)
	options.MultiRoundTrip = &sdk.MultiRoundTripOptions{Disabled: true}
	session := connectMCP(t, in, "", options)
	yes := shellCall("echo other")
	yes.InputResponses = sdk.InputResponseMap{"approval": &sdk.ElicitResult{Action: "accept", Content: explicitYes}}
	if unasked, err := session.CallTool(ctx, yes); err != nil || !unasked.NeedsInput() {
		t.Fatalf("an answer to no question: %+v, %v", unasked, err)
	}
	question, err := session.CallTool(ctx, shellCall("echo shown"))
	harness.Check(t, err)
	yes.RequestState = question.RequestState
	harness.WantAll(t, callMCP(ctx, session, yes), "ok: ", "shown")
	harness.WantAll(t, callMCP(ctx, session, yes), "failed: declined")

	in.Configure(inspectAgent + unattended)
	_, err = connectMCP(t, in, "", options).CallTool(ctx, shellCall("echo forgotten"))
	harness.Check(t, err)
	harness.WaitFor(t, "the question to expire", func() bool { return len(eventsNamed(in, "declined")) == 1 })
}

func TestMCPWithoutElicitationUsesTheQueue(t *testing.T) {
	in := harness.New(t)
	in.Configure(inspectAgent)
	harness.WantAll(t, callMCP(t.Context(), connectMCP(t, in, "", nil), shellCall("pwd")), "failed: ", "declined", "supervisor serve")

	in.Serve()
	session, result := connectMCP(t, in, "", nil), make(chan string, 1)
	go func() { result <- callMCP(t.Context(), session, shellCall("pwd")) }()
	in.Run("approvals", "approve", waitingApprovals(t, in, 1)[0].ID).WantCode(t, 0)
	harness.WantAll(t, <-result, "ok: ", "/workspace")
}

func TestMCPCancellationKillsTheCommand(t *testing.T) {
	in := harness.New(t)
	in.Configure(harness.DefaultAgent + "limits = { timeout = \"10m\" }\n")
	s := in.Serve()
	session := connectMCP(t, in, "", nil)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go callMCP(ctx, session, shellCall("sleep 600"))
	pids := waitForProgram(t, s, "sleep")
	cancel()
	waitGone(t, pids)
	harness.WantAll(t, callMCP(t.Context(), session, shellCall("true")), "ok: ")
}
