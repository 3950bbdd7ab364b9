package core

import (
	"context"
	"errors"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/who"
	"agent-supervisor/policy"
)

// checkedRig has a policy of shell lines that asks about id, and about nice.
func checkedRig(t *testing.T) *rig {
	r := newRig(t, "")
	path := filepath.Join(r.dir, "supervisor.toml")
	cfg, err := config.Restore(path, map[string][]byte{
		path: []byte("state_dir = 'state'\nagents.default.policy = 'p.toml'\n"),
		filepath.Join(r.dir, "p.toml"): []byte(`version = 1
			children = "checked"
			shell = true
			unlisted_children = "allow"
			rule = [{ program = "env", decision = "allow" }, { program = "id", decision = "ask" }, { program = "nice", decision = "ask" }]`),
	})
	if err != nil {
		t.Fatal(err)
	}
	r.Reload(cfg)
	return r
}

func TestHowOftenChildrenAsk(t *testing.T) {
	r := checkedRig(t)
	for _, c := range []struct {
		line      string
		answer    approval.Answer
		questions int
		output    string
	}{
		{"id -u", approval.Answer{Choice: approval.Once, By: "test"}, 1, "1000\n"},
		{"id -u && id -g", approval.Answer{Choice: approval.Once, By: "test"}, 1, "1000\n1000\n"},
		{"nice id -u", approval.Answer{Choice: approval.Once, By: "test"}, 2, "1000\n"},
		{"env id -u; env id -u", approval.Answer{Choice: approval.Once, By: "test"}, 2, "1000\n1000\n"},
		{"env id -u; env id -u", approval.Answer{Choice: approval.Always, By: "test"}, 1, "1000\n1000\n"},
		{"for i in 1 2 3 4 5; do env id; done", approval.Answer{By: "test"}, 5, ""},
		{"for i in 1 2 3 4 5; do env id; done", approval.Expiry(time.Second), maxUnanswered, ""},
		// A yes to a line's command is no yes to what its other commands start.
		{"id -u; env id -u", approval.Answer{Choice: approval.Once, By: "test"}, 2, "1000\n1000\n"},
		{"x=-u; id $x; env id -g", approval.Answer{Choice: approval.Once, By: "test"}, 2, "1000\n1000\n"},
		// What a line starts is a first command, even if that shows only when it runs.
		{"p=uname; $p; env $p", approval.Answer{}, 0, "Linux\n"},
	} {
		questions := 0
		result, out := r.exec(who.Caller{}, c.line, func(context.Context, approval.Request) approval.Answer {
			questions++
			return c.answer
		})
		if questions != c.questions || out != c.output {
			t.Errorf("%s, %+v: %d questions, output %q, %+v", c.line, c.answer, questions, out, result)
		}
	}
	if result, _ := r.exec(who.Caller{}, "env id 2>/dev/null; :", answer(approval.No)); !strings.Contains(result.Warning, "did not run id") {
		t.Errorf("a reason that the command threw away: %+v", result)
	}
}

func TestAChainOfApprovalsStaysSmall(t *testing.T) {
	cs, rules := &children{}, &childRules{approved: map[int][]string{}}
	for id := 1; id <= 1000; id++ {
		cs.passDown(&child{rules: rules, exec: runner.Exec{ID: id, Parent: id - 1}, decision: policy.Verdict{Questions: []string{strconv.Itoa(id)}}})
	}
	if kept := rules.approved[1000]; len(kept) != maxInherited+1 || kept[0] != "1000" || kept[1] != "999" {
		t.Errorf("the last of a chain keeps %q", kept)
	}
}

func TestAQuestionShowsAllWordsThatRun(t *testing.T) {
	r := checkedRig(t)
	for line, want := range map[string]string{
		`env bash -c 'exec -a other id -u'`:                                       "runs as    other -u\n",
		`printf '#!/usr/bin/id -u\n' >/tmp/s; env chmod +x /tmp/s; env /tmp/s`:    "runs as    /usr/bin/id -u /tmp/s\n",
		`env cp /usr/bin/true /tmp/id; env bash -c 'exec -a /usr/bin/id /tmp/id'`: "command    /tmp/id\n",
	} {
		shown := ""
		r.exec(who.Caller{}, line, func(_ context.Context, request approval.Request) approval.Answer {
			shown += request.Describe()
			return approval.Answer{By: "test"}
		})
		if !strings.Contains(shown, want) {
			t.Errorf("%s: no %q in\n%s", line, want, shown)
		}
	}
}

type onWrite func()

func (f onWrite) Write(p []byte) (int, error) { f(); return len(p), nil }

func TestNoRecordNoChild(t *testing.T) {
	r := checkedRig(t)
	var stderr strings.Builder
	result := r.Exec(t.Context(), Request{
		Line: "echo; while env true; do :; done; exit 7", Stderr: &stderr,
		Stdout: onWrite(func() {
			r.log.mu.Lock()
			defer r.log.mu.Unlock()
			r.log.err = errors.New("the disk is full")
		}),
	})
	if result.ExitCode != 7 || !strings.Contains(stderr.String(), "the disk is full") {
		t.Errorf("%+v, %q", result, &stderr)
	}
}

func TestAnExecLoopIsBounded(t *testing.T) {
	var rate childRate
	now, small := time.Now(), &audit.Record{Command: "true"}
	admitted := func(r *audit.Record) (n int) {
		for rate.admits(r, now) {
			n++
		}
		return n
	}
	if n := admitted(small); n != childBurst {
		t.Errorf("a burst of %d", n)
	}
	if now = now.Add(time.Second); admitted(small) != childrenPerSecond {
		t.Error("the rate is not as stated")
	}

	r := checkedRig(t)
	var stderr strings.Builder
	caller, release, err := r.Hold(who.Caller{})
	if err != nil {
		t.Fatal(err)
	}
	defer release()
	for _, s := range r.sessions {
		s.childRate.rested = time.Now().Add(time.Hour + childBurst*time.Second/childrenPerSecond)
	}
	r.Exec(t.Context(), Request{Caller: caller, Line: "for i in 1 2 3 4 5; do env true; done", Stderr: &stderr})
	var counts []int64
	for _, record := range r.log.records {
		if record.Layer == audit.LayerLimit {
			counts = append(counts, record.Count)
		}
	}
	if len(counts) != 2 || counts[1] != 4 || strings.Count(stderr.String(), "a second") != 5 {
		t.Errorf("records with the counts %v, and %q", counts, &stderr)
	}
	if result, out := r.exec(who.Caller{}, "env echo other", nil); out != "other\n" {
		t.Errorf("another session: %+v", result)
	}
}
