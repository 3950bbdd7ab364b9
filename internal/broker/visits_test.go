package broker

import (
	"errors"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/who"
)

func TestLinksRunOutAndAreBoundedForEachSender(t *testing.T) {
	now := time.Now()
	var vs visits
	invite := func(sender string) string { return vs.invite(now, Visit{Caller: who.Caller{Sender: sender}}).token }
	another := invite("1")
	var tokens []string
	for range maxVisits + 1 {
		tokens = append(tokens, invite("2"))
	}
	signsIn := func(token string) bool { _, err := vs.begin(now, token); return err == nil }
	if signsIn(tokens[0]) || !signsIn(tokens[1]) || !signsIn(another) {
		t.Error("the sender's oldest link, and only that one, should have ended")
	}
	if signsIn(tokens[1]) || signsIn("") {
		t.Error("a link that was used, or none, signs in")
	}
	if now = now.Add(calls.LinkLifetime); signsIn(tokens[2]) {
		t.Error("a link outlived its time")
	}
	visiting := func(v Visit) bool { return v.secrets.Key != "" }
	if _, err := vs.find(now, visiting); err != nil {
		t.Error("a visit ended with its link's time")
	}
	if _, err := vs.find(now.Add(calls.VisitLifetime), visiting); err == nil {
		t.Error("a visit outlived its time")
	}
}

func TestNoReloadMakesAVisitAct(t *testing.T) {
	without, with := &config.Config{}, &config.Config{People: map[string]config.Person{}}
	root := who.Caller{Channel: config.ChannelSocket, Sender: "0"}
	for _, c := range []struct {
		name      string
		then, now *config.Config
		act, want bool
	}{
		{"no people", without, without, false, false},
		{"--act", without, without, true, true},
		{"people", with, with, false, true},
		{"people since", without, with, false, false},
		{"people no more", with, without, false, false},
	} {
		person := c.then.PersonOf(root)
		if got := (Visit{Caller: root, person: person, askedToAct: c.act, byRole: hasRoles(c.then, person)}).Acts(c.now); got != c.want {
			t.Errorf("%s: acts is %v", c.name, got)
		}
	}
}

type fullLog struct{ memoryLog }

func (*fullLog) Append(audit.Record) error { return errors.New("the disk is full") }

func TestNoRecordNoSignIn(t *testing.T) {
	l := newLiar(t)
	l.Broker.log = &fullLog{}
	secrets, err := l.console.signIn(t.Context(), l.console.visits.invite(time.Now(), Visit{}).token)
	if l.Broker.log = l.log; err == nil || secrets.Key != "" || len(l.console.visits.all) > 0 {
		t.Errorf("got %+v, %v", secrets, err)
	}
}
