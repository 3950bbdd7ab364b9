package tests

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

func statusesOf(records []audit.Record) (statuses []string) {
	for _, r := range records {
		statuses = append(statuses, r.Status)
	}
	return statuses
}

func TestATaskLeavesItsStory(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, start func(*harness.Install)) {
		first, last := fake.Shell("cat note"), fake.Say("It says\nmilk\x1b[2J.")
		first.PromptTokens, first.CompletionTokens, last.PromptTokens, last.CompletionTokens = 500, 11, 600, 7
		in, _ := withModel(t, "[audit]\nkeep_prompts = true\n"+inspectAgent, first, fake.Shell("rm note"), last)
		in.Write("workspace/note", "buy milk\n")
		start(in)
		in.Run("ask", "--yes", "What does the note say? GH_TOKEN=hunter22").WantCode(t, 0)
		in.Run("exec", "--yes", "-c", "pwd").WantCode(t, 0)

		told := auditRecords(t, in, "list", "--event", "task")
		if got := statusesOf(told); !slices.Equal(got, []string{"started", "model_call", "model_call", "model_call", "answered"}) {
			t.Fatalf("the task's records are %v", got)
		}
		id := told[0].ID
		if end := told[4]; end.InputTokens != 1100 || end.OutputTokens != 18 || end.Model != fake.Name || told[1].OutputTokens != 11 {
			t.Errorf("the records are %+v", told)
		}
		for _, r := range auditRecords(t, in, "list") {
			if r.Command != "" && (r.Task == id) == (r.Command == "pwd") {
				t.Errorf("%q has the task %q", r.Command, r.Task)
			}
		}
		story := in.Run("audit", "show", id).WantCode(t, 0).Stdout
		rest := story
		for _, part := range []string{
			"model " + fake.Name, "1100 tokens in and 18 out", "> What does the note say? GH_TOKEN=[redacted]", "500 tokens in and 11 out",
			"cat note", "exit 0", "> buy milk", "rm note", "denied", "model call 3", "> It says\n", "> milk",
		} {
			var found bool
			if _, rest, found = strings.Cut(rest, part); !found {
				t.Fatalf("%q is not in its place in\n%s", part, story)
			}
		}
		if strings.Contains(story, "\x1b") || strings.Contains(story, "pwd") {
			t.Errorf("the story is\n%q", story)
		}
	})
}

func TestATaskWithNoToolOrNoEndIsRecordedToo(t *testing.T) {
	hold := make(chan struct{})
	defer close(hold)
	in, model := withModel(t, inspectAgent, fake.Say("Paris."), fake.Fail(http.StatusUnauthorized, "no key"), fake.Reply{Hold: hold})
	service := in.Serve()
	in.Run("ask", "The capital of France?").Want(t, 0, "Paris.\n")
	in.Run("ask", "And of Peru?").WantError(t)
	asking := in.Start("ask", "And of Chad?")
	harness.WaitFor(t, "the third request", func() bool { return len(model.Requests()) == 3 })
	service.Kill()
	asking.Wait()
	in.Serve()

	told := auditRecords(t, in, "list", "--event", "task")
	want := []string{"started", "model_call", "answered", "started", "model_call", "failed", "started", "interrupted"}
	if got := statusesOf(told); !slices.Equal(got, want) {
		t.Fatalf("the records are %v", got)
	}
	for i, text := range map[int]string{0: "The capital of France?", 2: "Paris."} {
		if r := told[i]; r.Prompt+r.Answer != "" || r.TextBytes != int64(len(text)) || r.TextHash != fmt.Sprintf("%x", sha256.Sum256([]byte(text))) {
			t.Errorf("without keep_prompts, %q left %+v", text, r)
		}
	}
	harness.WantAll(t, in.Run("audit", "show", told[0].ID).Stdout, "the prompt is not kept: 22 bytes", "answered")
}
