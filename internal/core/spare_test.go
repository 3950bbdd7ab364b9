package core

import (
	"testing"

	"agent-supervisor/internal/who"
)

const scratch = "agents.default.access = 'scratch'\nagents.default.limits.memory = '100MiB'\nagents.other.access = 'scratch'\n"

// withSpares gives a caller one sandbox, and then all the spares that it may have.
func withSpares(t *testing.T, settings string) (*rig, who.Caller) {
	r, c := newRig(t, scratch+settings), who.Caller{Agent: "default", Channel: "socket", Sender: "7", Session: "first"}
	r.options.Pooled = true
	if err := r.Prepare(t.Context(), c); err != nil {
		t.Fatal(err)
	}
	r.BuildSpares(c, newID)
	r.spares.builders.Wait()
	return r, c
}

func TestSparesStayWithinTheLimits(t *testing.T) {
	for settings, want := range map[string]int{
		"people.ana = { uid = 7 }":                                2,
		"people.ana = { uid = 7, quota = { sessions = 1 } }":      0,
		"people.ana = { uid = 7, quota = { sessions = 2 } }":      1,
		"people.ana = { uid = 7, quota = { memory = '250MiB' } }": 1,
		"service.max_sessions = 1":                                1,
	} {
		if r, _ := withSpares(t, settings); len(r.spares.ready) != want {
			t.Errorf("%s: %d spares, want %d", settings, len(r.spares.ready), want)
		}
	}
}

func TestASpareIsOnlyForItsOwnSession(t *testing.T) {
	r, c := withSpares(t, "")
	if r.SpareSession(who.Caller{Channel: c.Channel, Sender: "8"}, "")+r.SpareSession(c, "other") != "" {
		t.Error("another sender or agent was told of a spare")
	}
	gets := func(c who.Caller, one *spare) bool {
		if err := r.Prepare(t.Context(), c); err != nil {
			t.Fatal(err)
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.sessions[keyOf(c)].box.Box == one.box
	}
	first, second := r.spares.ready[0], r.spares.ready[1]
	c.Session = r.SpareSession(c, "")
	for name, change := range map[string]func(*who.Caller){
		"agent":   func(c *who.Caller) { c.Agent = "other" },
		"sender":  func(c *who.Caller) { c.Sender = "8" },
		"channel": func(c *who.Caller) { c.Channel = "http" },
		"trust":   func(c *who.Caller) { c.Trust = who.HostTrust },
	} {
		other := c
		if change(&other); gets(other, first) {
			t.Errorf("another %s got the spare", name)
		}
	}
	if !gets(c, first) {
		t.Error("its own session did not get it")
	}
	c.Session = r.SpareSession(c, "")
	if r.Reload(r.config(scratch, "deny")); gets(c, second) || second.box.Alive() {
		t.Error("a spare outlasted its configuration")
	}
}
