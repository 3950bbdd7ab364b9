package core

import (
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/who"
	"agent-supervisor/policy"
)

// hookedLog calls before ahead of each durable record.
type hookedLog struct {
	*memoryLog
	before func(audit.Record)
}

func (l hookedLog) Append(r audit.Record) error {
	l.before(r)
	return l.memoryLog.Append(r)
}

func TestARevocationIsSeenUpToTheStart(t *testing.T) {
	const lowered = "[[routes]]\nwhen = { channel = 'socket' }\ntools = []"
	for _, c := range []struct {
		name, moment, settings, decision string
		reason                           string
		started                          bool
	}{
		{"nothing", "turn", "", "allow", "", true},
		{"the route, in the turn", "turn", lowered, "allow", "took away", false},
		{"the rule, in the turn", "turn", "", "deny", "echo", false},
		{"the route, during the record", "record", lowered, "allow", "took away", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newRig(t, "")
			ctx, pass, err := r.Admit(t.Context(), Claim{Caller: who.Caller{Channel: config.ChannelSocket}})
			if err != nil {
				t.Fatal(err)
			}
			defer pass.Close()
			at := func(moment string) {
				if moment == c.moment {
					r.Reload(r.config(c.settings, c.decision))
				}
			}
			r.options.Log = hookedLog{&r.log, func(audit.Record) { at("record") }}
			r.Reload(r.config("", "allow"))
			decisions, acted := 0, false
			a := &attempt{p: r.Pipeline, decide: func(agent *config.Agent) (policy.Verdict, error) {
				// A reload during the first decision forces a second, in the turn.
				if decisions++; decisions == 1 {
					r.Reload(r.config("", "allow"))
				} else if decisions == 2 {
					at("turn")
				}
				return agent.Policy.DecideLine("echo hi", Environment(agent)), nil
			}}
			result := a.perform(ctx, func(*config.Agent, policy.Verdict, *liveBox) Result {
				acted = true
				return Result{}
			})
			if acted != (c.reason == "") || !strings.Contains(result.Reason, c.reason) || slices.Contains(r.log.events(), audit.EventStarted) != c.started {
				t.Errorf("acted %v, %+v, events %v", acted, result, r.log.events())
			}
		})
	}
}

// A grant that widens, and narrows again, never falls below the pass. So the
// request must not get to use the wider one.
func TestAPassKeepsTheGrantThatIsWatched(t *testing.T) {
	const route = "[[routes]]\nwhen = { channel = 'socket' }\ntools = "
	r := newRig(t, route+"['read_file']")
	ctx, pass, err := r.Admit(t.Context(), Claim{Caller: who.Caller{Channel: config.ChannelSocket}})
	if err != nil {
		t.Fatal(err)
	}
	defer pass.Close()
	r.Reload(r.config(route+"['read_file', 'shell']", "allow"))
	if pass.Grant.Has(config.ToolShell) || !pass.Grant.Has(config.ToolReadFile) || ctx.Err() != nil {
		t.Errorf("admitted with %v, %v", pass.Grant.Tools, ctx.Err())
	}
}
