package tests

import (
	"context"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/tests/internal/harness"
)

// wantStory checks the events, statuses and places of a command's records.
func wantStory(t *testing.T, in *harness.Install, command string, want ...string) {
	t.Helper()
	var story []string
	for _, r := range harness.JSONLines[audit.Record](t, in.Run("audit", "list", "--json").Stdout) {
		if r.Command != command {
			continue
		}
		story = append(story, strings.Join(strings.Fields(string(r.Event)+" "+r.Status+" "+r.Detail["via"]+" "+r.Detail["scope"]), " "))
		if r.Event == audit.EventApproval && (r.ID == "" || r.Rule == "" || r.Denial() || (r.Approver == "") != (r.Detail["via"] == "")) {
			t.Errorf("%+v", r)
		}
	}
	if !slices.Equal(story, want) {
		t.Errorf("%s: got %q, want %q", command, story, want)
	}
}

func TestAWaitAndItsAnswerAreRecorded(t *testing.T) {
	in := mixed(t, patient())
	s := in.Serve()
	term := in.Terminal("exec", "--session", "s", "-c", "echo always")
	term.Expect(prompt)
	wantStory(t, in, "echo always", "approval waiting")
	term.Type("a\n")
	term.Wait().WantCode(t, 0)
	in.Run("exec", "--session", "s", "-c", "echo always").WantCode(t, 0)
	wantStory(t, in, "echo always", "approval waiting", "approval approved terminal session", "started", "result exited", "started", "result exited")

	in.Run("exec", "--yes", "-c", "echo ahead").WantCode(t, 0)
	wantStory(t, in, "echo ahead", "started", "result exited")

	queued := post(t.Context(), s, harness.Request{Command: "echo queued"})
	in.Run("approvals", "deny", waitingApprovals(t, in, 1)[0].ID).WantCode(t, 0)
	<-queued
	wantStory(t, in, "echo queued", "approval waiting", "approval denied socket", "declined declined")

	ctx, hangUp := context.WithCancel(t.Context())
	post(ctx, s, harness.Request{Command: "echo gone"})
	waitingApprovals(t, in, 1)
	hangUp()
	harness.WaitFor(t, "the withdrawal", func() bool { return len(eventsNamed(in, "declined")) == 2 })
	wantStory(t, in, "echo gone", "approval waiting", "approval unanswered", "declined declined")

	if denials := in.Run("audit", "denials", "--json").Stdout; strings.Count(denials, "\n") != 2 {
		t.Errorf("denials: %s", denials)
	}
	if events := in.Run("audit", "export", "--format", "ocsf", "--event", "approval").Stdout; events == "" || strings.Contains(events, "action_id") {
		t.Errorf("a question is exported as allowed or denied: %s", events)
	}
}

func TestAnExpiredWaitIsRecorded(t *testing.T) {
	in := mixed(t, unattended)
	in.Run("exec", "-c", "echo alone").WantCode(t, 126)
	wantStory(t, in, "echo alone", "declined declined")
	in.Serve().Exec(harness.Request{Command: "echo late"})
	wantStory(t, in, "echo late", "approval waiting", "approval expired", "declined declined")
}

func TestACommandThatOnlyWaitedWasNotInterrupted(t *testing.T) {
	in := mixed(t, patient())
	s := in.Serve()
	post(t.Context(), s, harness.Request{Command: "echo lost"})
	waitingApprovals(t, in, 1)
	s.Kill()
	in.Serve()
	wantStory(t, in, "echo lost", "approval waiting")
}
