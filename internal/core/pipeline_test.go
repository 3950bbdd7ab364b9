package core

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/who"
)

func TestMain(m *testing.M) {
	Init()
	os.Exit(m.Run())
}

type memoryLog struct {
	mu      sync.Mutex
	records []audit.Record
	err     error
}

func (l *memoryLog) Append(r audit.Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.err == nil && r.Event != audit.EventDegraded {
		l.records = append(l.records, r)
	}
	return l.err
}

func (l *memoryLog) AppendAhead(r audit.Record) (func() error, error) {
	return func() error { return nil }, l.Append(r)
}

func (l *memoryLog) AppendUnsynced(r audit.Record) error { return l.Append(r) }

func (l *memoryLog) events() (events []audit.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range l.records {
		events = append(events, r.Event)
	}
	return events
}

type rig struct {
	*Pipeline
	t   *testing.T
	dir string
	log memoryLog
}

func newRig(t *testing.T, settings string) *rig {
	r := &rig{t: t, dir: t.TempDir()}
	r.Pipeline = New(r.config(settings, "ask"), Options{Log: &r.log, Redact: strings.NewReplacer("hunter2-hunter2", "[redacted]").Replace})
	t.Cleanup(func() {
		if err := r.Close(); err != nil {
			t.Error(err)
		}
	})
	return r
}

// config gives echo the decision, for the agents default and other.
func (r *rig) config(settings, decision string) *config.Config {
	path := filepath.Join(r.dir, "supervisor.toml")
	cfg, err := config.Restore(path, map[string][]byte{
		path:                           []byte("state_dir = 'state'\nagents.default.policy = 'p.toml'\nagents.other.policy = 'p.toml'\n" + settings),
		filepath.Join(r.dir, "p.toml"): []byte("version = 1\n[[rule]]\nid = 'echo'\nprogram = 'echo'\ndecision = '" + decision + "'"),
	})
	if err != nil {
		r.t.Fatal(err)
	}
	return cfg
}

func (r *rig) exec(c who.Caller, line string, approve approval.Func) (Result, string) {
	var out strings.Builder
	return r.Exec(r.t.Context(), Request{Caller: c, Line: line, Approver: approve, Stdout: &out}), out.String()
}

func answer(choice approval.Choice) approval.Func {
	return func(context.Context, approval.Request) approval.Answer {
		return approval.Answer{Choice: choice, By: "test"}
	}
}

func TestADenialIsNeverOffered(t *testing.T) {
	r := newRig(t, "")
	for line, layer := range map[string]audit.Layer{"rm x": audit.LayerPolicy, "echo a; echo b": audit.LayerParser} {
		result, _ := r.exec(who.Caller{}, line, func(context.Context, approval.Request) approval.Answer {
			t.Error("asked about", line)
			return approval.Answer{Choice: approval.Once}
		})
		if last := r.log.records[len(r.log.records)-1]; result.Status != StatusDenied || last.Layer != layer || last.Command != line {
			t.Errorf("%s: %+v, recorded as %+v", line, result, last)
		}
	}
}

func TestNoRecordNoRun(t *testing.T) {
	r := newRig(t, "")
	if result, out := r.exec(who.Caller{}, "echo hi", answer(approval.Once)); out != "hi\n" || !slices.Equal(r.log.events(), []audit.Event{audit.EventApproval, audit.EventApproval, audit.EventStarted, audit.EventResult}) {
		t.Fatalf("%+v, output %q, events %v", result, out, r.log.events())
	}
	r.Reload(r.config("", "allow"))
	r.log.err = errors.New("disk full")
	if result, out := r.exec(who.Caller{}, "echo hi", answer(approval.Once)); out != "" || result.ExitCode != ExitFailure {
		t.Errorf("%+v, output %q", result, out)
	}
}

func TestStandingApprovalCoversOnlyItsCommandAndSession(t *testing.T) {
	r := newRig(t, "")
	mine := who.Caller{Agent: "default", Channel: "socket", Sender: "1", Session: "s", Trust: who.HostTrust}
	r.exec(mine, "echo a", answer(approval.Always))
	if result, _ := r.exec(mine, "echo  'a'", answer(approval.No)); result.Status != StatusExited {
		t.Fatalf("the same command: %+v", result)
	}
	for name, change := range map[string]func(*who.Caller, *string){
		"arguments": func(_ *who.Caller, line *string) { *line = "echo a b" },
		"agent":     func(c *who.Caller, _ *string) { c.Agent = "other" },
		"session":   func(c *who.Caller, _ *string) { c.Session = "t" },
		"sender":    func(c *who.Caller, _ *string) { c.Sender = "2" },
		"channel":   func(c *who.Caller, _ *string) { c.Channel = "http" },
		"trust":     func(c *who.Caller, _ *string) { c.Trust = who.SandboxTrust },
		"reload":    func(*who.Caller, *string) {},
	} {
		c, line := mine, "echo a"
		r.exec(mine, line, answer(approval.Always))
		if change(&c, &line); name == "reload" {
			r.Reload(r.config("", "ask"))
		}
		if result, _ := r.exec(c, line, answer(approval.No)); result.Status != StatusDeclined || !result.ByPerson {
			t.Errorf("another %s: %+v", name, result)
		}
	}
}

func TestTheDecisionIsMadeAgainAtLaunch(t *testing.T) {
	for _, c := range []struct {
		settings, decision string
		want               Status
	}{
		{"", "ask", StatusExited},
		{"", "deny", StatusDenied},
		{"agents.default.workspace = '" + t.TempDir() + "'", "ask", StatusDenied},
	} {
		r := newRig(t, "")
		result, _ := r.exec(who.Caller{}, "echo hi", func(context.Context, approval.Request) approval.Answer {
			r.Reload(r.config(c.settings, c.decision))
			return approval.Answer{Choice: approval.Once}
		})
		if result.Status != c.want {
			t.Errorf("after a reload to %+v: %+v", c, result)
		}
	}
}

func TestSessionLimit(t *testing.T) {
	r := newRig(t, "service.max_sessions = 1")
	held, release, err := r.Hold(who.Caller{})
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	if result, _ := r.exec(who.Caller{}, "echo hi", answer(approval.Once)); result.Status != StatusError || !strings.Contains(result.Reason, "service.max_sessions") {
		t.Errorf("a second session: %+v", result)
	}
	if result, _ := r.exec(held, "echo hi", answer(approval.Once)); result.Status != StatusExited {
		t.Errorf("the held session: %+v", result)
	}
}

func TestAnExcerptDoesNotEndInHalfASecret(t *testing.T) {
	r := newRig(t, "")
	r.exec(who.Caller{}, "echo "+strings.Repeat("x", excerptSize-8)+"hunter2-hunter2", answer(approval.Once))
	if last := r.log.records[len(r.log.records)-1]; !strings.HasSuffix(last.Excerpt, "x[reda…") || !last.ExcerptCut {
		t.Errorf("excerpt %q", last.Excerpt)
	}
}

func TestAttachmentsStayInTheirSession(t *testing.T) {
	r := newRig(t, "")
	mine := who.Caller{Session: "mine"}
	for _, want := range []string{"/inbox/passwd", "/inbox/2-passwd"} {
		if path, err := r.Attach(t.Context(), mine, "../../etc/passwd", []byte("canary")); path != want || err != nil {
			t.Fatalf("attached at %q, %v; want %q", path, err, want)
		}
	}
	if data, _, result := r.ReadFile(t.Context(), mine, "/inbox/passwd", 0, 100); string(data) != "canary" {
		t.Errorf("its own session read %q: %+v", data, result)
	}
	if data, _, result := r.ReadFile(t.Context(), who.Caller{Session: "other"}, "/inbox/passwd", 0, 100); result.ExitCode == 0 {
		t.Errorf("another session read %q", data)
	}
}
