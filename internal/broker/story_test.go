package broker

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

func TestWhatAGatewaySaysOfATaskIsBounded(t *testing.T) {
	l := newLiar(t)
	claimed := onTelegram("11")
	claimed.Task = "another"
	ticket, long := l.ticket(claimed), strings.Repeat("x", 100_000)
	called := func() error {
		call := calls.ModelCall{InputTokens: 1 << 62, OutputTokens: -5, Took: 1000 * time.Hour, Tools: long, Failure: long}
		_, err := calls.Called.Call(t.Context(), l.line, calls.For[calls.ModelCall]{Ticket: ticket, Body: call})
		return err
	}
	if err := called(); fault.KindOf(err) != fault.Forbidden {
		t.Errorf("a call outside a task gave %v", err)
	}
	_, err := calls.Begin.Call(t.Context(), l.line, calls.For[calls.Opening]{Ticket: ticket, Body: calls.Opening{Prompt: long}})
	l.check(err)
	_, err = l.exec(ticket, "echo hi")
	l.check(err)
	accepted := 0
	for accepted < 1000 && called() == nil {
		accepted++
	}
	_, err = calls.End.Call(t.Context(), l.line, calls.For[calls.Ending]{Ticket: ticket, Body: calls.Ending{Outcome: calls.Outcome{Answer: "fine"}}})
	l.check(err)

	l.log.mu.Lock()
	id := l.log.records[len(l.log.records)-1].Task
	l.log.mu.Unlock()
	for what, c := range map[string]struct {
		want  int
		match func(audit.Record) bool
	}{
		"bounded calls": {4*5 + 32, func(r audit.Record) bool {
			return r.Status == audit.TaskCall && r.InputTokens == maxTokens && r.OutputTokens == 0 && r.DurationMS < 3.6e6 &&
				len(r.Reason)+len(r.Detail["tools"]) < 1300
		}},
		"commands of the task": {1, func(r audit.Record) bool { return r.Event == audit.EventStarted && r.Task == id && len(id) == 16 }},
		"failures":             {1, func(r audit.Record) bool { return r.Status == audit.TaskFailed }},
		"refusals":             {1, func(r audit.Record) bool { return r.Rule == ruleClaim }},
		"answers":              {0, func(r audit.Record) bool { return r.Status == audit.TaskAnswered }},
	} {
		if got := l.log.count(c.match); got != c.want {
			t.Errorf("there are %d %s, want %d", got, what, c.want)
		}
	}
}

func TestATaskThatAGatewayDropsIsEndedForIt(t *testing.T) {
	l := newLiar(t)
	ctx, drop := context.WithCancel(t.Context())
	defer drop()
	pass, err := l.admit(ctx, onTelegram("11"))
	l.check(err)
	_, err = calls.Begin.Call(ctx, l.line, calls.For[calls.Opening]{Ticket: pass.Ticket, Body: calls.Opening{Prompt: "hello"}})
	l.check(err)
	drop()
	for deadline := time.Now().Add(time.Minute); l.log.count(func(r audit.Record) bool { return r.Status == audit.TaskFailed }) != 1; time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the task has no end")
		}
	}
}

func TestARevokedTaskIsStoppedAtItsNextCallOfTheModel(t *testing.T) {
	l := newLiar(t)
	ticket := l.ticket(onTelegram("11"))
	called := func() error {
		return second(calls.Called.Call(t.Context(), l.line, calls.For[calls.ModelCall]{Ticket: ticket}))
	}
	l.check(second(calls.Begin.Call(t.Context(), l.line, calls.For[calls.Opening]{Ticket: ticket})))
	l.check(called())
	l.channels.revoke(func(who.Caller) error { return errors.New("it was taken away") })
	if err := called(); err == nil || err.Error() != "it was taken away" {
		t.Errorf("the call gave %v", err)
	}
	if n := l.log.count(func(r audit.Record) bool { return r.Status == audit.TaskCall }); n != 2 {
		t.Errorf("%d calls are recorded", n)
	}
}
