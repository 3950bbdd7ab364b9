package agent_test

import (
	"context"
	"errors"
	"fmt"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"agent-supervisor/agent"
	fake "agent-supervisor/internal/fakemodel"
)

// recorder is a tool that notes its one argument.
type recorder struct {
	name, param, output string
	err                 error
	got                 []string
}

func (r *recorder) Spec() agent.Spec {
	return agent.Spec{Name: r.name, Guide: "Guide to " + r.name, Params: []agent.Param{{Name: r.param, Required: true}}}
}

func (r *recorder) Call(_ context.Context, args agent.Args) (string, error) {
	r.got = append(r.got, args[r.param])
	return r.output, r.err
}

func setUp(t *testing.T, script ...fake.Reply) (*agent.Agent, *fake.Server, *recorder) {
	model := fake.Start(t, script...)
	shell := &recorder{name: "shell", param: "command", output: "42G free"}
	return &agent.Agent{Name: "ops", Instructions: "Be brief.", Model: agent.Model{URL: model.URL}, Tools: []agent.Tool{shell}}, model, shell
}

func mustRun(t *testing.T, a *agent.Agent, task agent.Task) agent.Result {
	t.Helper()
	if task.Text == "" {
		task.Text = "How full is the disk?"
	}
	result, err := a.Run(t.Context(), task)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func TestNativeCall(t *testing.T) {
	call := fake.Shell("```sh\ndf -h\n```")
	call.Thinking, call.Text = "hmm", "Checking."
	a, model, shell := setUp(t, call, fake.Say("<think>so</think>\n\nYou have 42G.\n"))
	var said string
	var kinds []agent.EventKind
	result := mustRun(t, a, agent.Task{OnText: func(s string) { said += s }, OnEvent: func(e agent.Event) { kinds = append(kinds, e.Kind) }})
	if result.Answer != "You have 42G." || said != "Checking.\n\nYou have 42G." || !slices.Equal(shell.got, []string{"df -h"}) {
		t.Errorf("answer %q, streamed %q, ran %q", result.Answer, said, shell.got)
	}
	if fmt.Sprint(kinds) != "[waiting thinking calling waiting thinking]" {
		t.Errorf("events: %v", kinds)
	}
	if r := model.Requests()[1]; r.Last() != "42G free" || r.Model != "qwen3:8b" || r.System() != "Be brief.\n\nGuide to shell" {
		t.Errorf("second request: %s", r.Body)
	}
}

func TestAnswerStreamsBeforeItEnds(t *testing.T) {
	for protocol, start := range map[agent.Protocol]string{agent.ProtocolTools: "one ", agent.ProtocolText: "DONE: one "} {
		hold := make(chan struct{})
		a, _, _ := setUp(t, fake.Reply{Text: start, Hold: hold, More: "two"})
		a.Model.Protocol, a.Model.Timeout = protocol, 20*time.Second
		result := mustRun(t, a, agent.Task{OnText: func(s string) {
			if s == "one" {
				close(hold)
			}
		}})
		if result.Answer != "one two" {
			t.Errorf("%s: %q", protocol, result.Answer)
		}
	}
}

func TestFallsBackToText(t *testing.T) {
	a, model, shell := setUp(t, fake.Fail(400, "gemma does not support tools"),
		fake.Say("df -h\nfree"), fake.Say("`df -h`"), fake.Say(`TOOL: read_file {"path": "a b"}`), fake.Say("DONE: fine"))
	read := &recorder{name: "read_file", param: "path"}
	a.Tools = append(a.Tools, read)
	result := mustRun(t, a, agent.Task{})
	if result.Answer != "fine" || !slices.Equal(shell.got, []string{"df -h"}) || !slices.Equal(read.got, []string{"a b"}) {
		t.Errorf("answer %q, ran %q, read %q", result.Answer, shell.got, read.got)
	}
	last := model.Requests()[4]
	if len(last.Tools) > 0 || strings.Contains(last.Body, `"tool"`) || !strings.Contains(last.System(), "TOOL: read_file") {
		t.Errorf("not the text protocol: %s", last.Body)
	}
	// The same history must serve a model that has tools.
	mustRun(t, a, agent.Task{History: result.Messages})
}

func TestWithheldToolLooksUnknown(t *testing.T) {
	for protocol, script := range map[agent.Protocol][]fake.Reply{
		agent.ProtocolTools: {fake.Shell("df"), fake.Tool("teleport", "{}"), fake.Say("no")},
		agent.ProtocolText:  {fake.Say("df"), fake.Say("TOOL: teleport {}"), fake.Say("DONE: no")},
	} {
		a, model, _ := setUp(t, script...)
		a.Model.Protocol, a.Tools = protocol, []agent.Tool{&recorder{name: "read_file", param: "path"}}
		var denied []string
		mustRun(t, a, agent.Task{OnUnknownTool: func(c agent.Call) error { denied = append(denied, c.Name); return nil }})
		requests := model.Requests()
		if !slices.Equal(denied, []string{"shell", "teleport"}) || requests[1].Last() != requests[2].Last() {
			t.Errorf("%s: denied %q, replies %q and %q", protocol, denied, requests[1].Last(), requests[2].Last())
		}
		for _, r := range requests {
			if strings.Contains(r.Body, "shell") || strings.Contains(r.Body, "command") {
				t.Errorf("%s: the model hears of a shell: %s", protocol, r.Body)
			}
		}
	}
}

func TestBadCallsAndEmptyRepliesAreRecoverable(t *testing.T) {
	a, model, shell := setUp(t, fake.Tool("shell", `{"command": `), fake.Tool("shell", ""), fake.Tool("shell", `{"command": ["ls"]}`),
		fake.Reply{Thinking: "hmm"}, fake.Shell("true"), fake.Say("ok"))
	shell.output = ""
	mustRun(t, a, agent.Task{})
	for i, want := range []string{"one JSON object", `needs the argument "command"`, "type string", "empty, or called a tool that does not exist. Available tools: shell", "(no output)"} {
		if got := model.Requests()[i+1].Last(); !strings.Contains(got, want) {
			t.Errorf("reply %d is %q, want %q", i, got, want)
		}
	}
}

func TestStepLimit(t *testing.T) {
	a, _, shell := setUp(t, fake.Reply{Calls: slices.Repeat(fake.Shell("ls").Calls, 2)})
	_, err := a.Run(t.Context(), agent.Task{Text: "loop"})
	if err == nil || !strings.Contains(err.Error(), "agents.ops.max_steps") || len(shell.got) != 5 {
		t.Errorf("ran %d commands: %v", len(shell.got), err)
	}
}

func TestToolErrorEndsTheTask(t *testing.T) {
	a, model, shell := setUp(t, fake.Reply{Calls: slices.Repeat(fake.Shell("ls").Calls, 2)}, fake.Say("ok"))
	shell.err = errors.New("declined")
	result, err := a.Run(t.Context(), agent.Task{Text: "list"})
	if !errors.Is(err, shell.err) || len(shell.got) != 1 || len(model.Requests()) != 1 {
		t.Fatalf("ran %q: %v", shell.got, err)
	}
	mustRun(t, a, agent.Task{History: result.Messages})
}

func TestFailuresNameTheirRemedy(t *testing.T) {
	half := fake.Shell("rm -r /tmp/x")
	cut, long := half, half
	cut.Cut, long.Finish = true, "length"
	for want, reply := range map[string]fake.Reply{
		"ollama pull qwen3:8b":    fake.Fail(404, `model "qwen3:8b" not found, try pulling it first`),
		"ends in /v1":             {Status: 404, Raw: "404 page not found"},
		"model.api_key_file":      fake.Fail(401, "bad key sk-secret\x1b[2J"),
		"busy":                    fake.Fail(503, "queue full"),
		"model.protocol":          fake.Fail(400, "x does not support tools"),
		"remove model.reasoning":  fake.Fail(400, "x does not support thinking"),
		"ended early":             cut,
		"cut off at 4096 tokens":  long,
		"all 4096 tokens":         {Thinking: "hmm", Finish: "length"},
		"only thinking":           {Text: "<think>hmm"},
		"was empty":               {},
		"out of memory":           {Raw: "data: {\"error\":{\"message\":\"out of memory\"}}\n\n"},
		"OpenAI-compatible":       {Raw: "<html></html>\n"},
		"far more than 4096":      {Raw: "data: " + strings.Repeat("x", 9<<20)},
		"tool calls in one reply": {Calls: slices.Repeat(half.Calls, 300)},
	} {
		a, _, shell := setUp(t, reply)
		a.Model.Protocol, a.Model.APIKey = agent.ProtocolTools, "sk-secret"
		_, err := a.Run(t.Context(), agent.Task{Text: "go"})
		text := fmt.Sprint(err)
		if !strings.Contains(text, want) || !strings.Contains(text, "\nhint: ") || strings.Contains(text, "sk-secret") ||
			strings.Contains(text, "\x1b") || len(shell.got) > 0 {
			t.Errorf("want %q, got %q after running %q", want, text, shell.got)
		}
	}
}

func TestServerDownOrStalled(t *testing.T) {
	a, _, _ := setUp(t, fake.Reply{Text: "so", Hold: make(chan struct{})})
	a.Model.Timeout = 50 * time.Millisecond
	if _, err := a.Run(t.Context(), agent.Task{Text: "go"}); !strings.Contains(fmt.Sprint(err), "model.timeout") {
		t.Errorf("stall: %v", err)
	}
	a.Model.Timeout = 0
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if _, err := a.Run(ctx, agent.Task{Text: "go", OnText: func(string) { cancel() }}); !errors.Is(err, context.Canceled) {
		t.Errorf("cancelled: %v", err)
	}
	stopped := httptest.NewServer(nil)
	stopped.Close()
	a.Model.URL = stopped.URL
	if _, err := a.Run(t.Context(), agent.Task{Text: "go"}); !strings.Contains(fmt.Sprint(err), "ollama serve") {
		t.Errorf("down: %v", err)
	}
}

func TestConversationFitsTheContext(t *testing.T) {
	a, model, shell := setUp(t, fake.Say("ok"))
	a.Model.Context = 2000
	var history []agent.Message
	for i := range 200 {
		history = append(history, agent.Message{Role: agent.RoleUser, Text: fmt.Sprint("question ", i)},
			agent.Message{Role: agent.RoleAssistant, Calls: []agent.Call{{ID: "a", Name: "shell"}}},
			agent.Message{Role: agent.RoleTool, Text: strings.Repeat("x", 200)})
	}
	mustRun(t, a, agent.Task{History: history})
	if r := model.Requests()[0]; len(r.Body) > 8000 || r.Messages[1].Role != "user" || !strings.Contains(r.Body, "question 199") {
		t.Errorf("badly trimmed: %s", r.Body)
	}

	shell.output = strings.Repeat("y", 5000)
	model.Script(fake.Shell("a"), fake.Shell("b"), fake.Say("ok"))
	mustRun(t, a, agent.Task{})
	if r := model.Requests()[3]; !strings.Contains(r.Messages[3].Content, "dropped") || utf8.RuneCountInString(r.Last()) != 2000 {
		t.Errorf("the newest output should stay: %s", r.Body)
	}

	if _, err := a.Run(t.Context(), agent.Task{Text: strings.Repeat("z", 9000)}); !strings.Contains(fmt.Sprint(err), "model.context") {
		t.Errorf("oversized task: %v", err)
	}
}

func TestShorten(t *testing.T) {
	got := agent.Shorten("head"+strings.Repeat("é", 1000)+"\xfftail", 100)
	kept := strings.Count(got, "é") + len("head?tail")
	if !strings.HasPrefix(got, "headé") || !strings.HasSuffix(got, "é\uFFFDtail") || utf8.RuneCountInString(got) > 100 ||
		!strings.Contains(got, fmt.Sprint(1009-kept, " characters cut")) {
		t.Errorf("got %q", got)
	}
}
