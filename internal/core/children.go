package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/policy"
)

// EarlierApproval is the approver of a child whose words were approved above it.
const EarlierApproval = "earlier approval"

// maxUnanswered ends the questions of a command that has a timeout, since each
// one stops its clock.
const maxUnanswered = 3

// maxInherited bounds the approvals that a child keeps from those above it. One
// that is dropped is asked about again.
const maxInherited = 32

// children takes each program that a running command starts through the rest of
// the pipeline: policy → approval → record → sandbox → record.
type children struct {
	command   *attempt
	firsts    int  // how many of the execs are the command's own programs
	shell     bool // its program is the shell of a line
	longLived bool

	asking     chan struct{} // holds a token during a question
	unanswered atomic.Int32

	mu       sync.Mutex
	rules    *childRules
	pending  map[int]*child
	running  map[int]startedChild
	overRate int64  // execs refused for the rate
	refusal  string // the latest
}

// childRules is what children are decided by under one configuration.
type childRules struct {
	gen   *generation
	agent *config.Agent
	env   policy.Environment
	// line is what was approved with the command. It serves first commands alone.
	line []string
	// approved holds, by exec, what a yes to it or above it covers among the
	// programs that it starts. children.mu guards it.
	approved map[int][]string
}

// A child is one exec on its way.
type child struct {
	attempt
	exec     runner.Exec
	first    bool // one of the command's own programs, or of its line
	rules    *childRules
	decision policy.Verdict
}

type startedChild struct {
	record audit.Record
	at     time.Time
	// asked is kept only beneath a long-lived command, for a reload to decide again.
	asked    *policy.Child
	decision policy.Decision
}

// stillAllowed reports whether an agent decides the child no more strictly than it was.
func (c startedChild) stillAllowed(agent *config.Agent, env policy.Environment) bool {
	return c.asked == nil || agent.Policy.DecideChild(*c.asked, env).Decision >= c.decision
}

// stillAllowed is that of each child that runs.
func (cs *children) stillAllowed(agent *config.Agent) bool {
	if cs == nil {
		return true
	}
	cs.mu.Lock()
	running := slices.Collect(maps.Values(cs.running))
	cs.mu.Unlock()
	env := Environment(agent).Cached()
	return !slices.ContainsFunc(running, func(c startedChild) bool { return !c.stillAllowed(agent, env) })
}

func (a *attempt) newChildren(agent *config.Agent, verdict policy.Verdict, longLived bool) *children {
	return &children{
		command: a, firsts: len(launched(verdict)), shell: verdict.Shell != nil, longLived: longLived,
		asking: make(chan struct{}, 1), pending: map[int]*child{}, running: map[int]startedChild{},
		rules: &childRules{a.session.builtUnder, agent, Environment(agent).Cached(), verdict.Questions, map[int][]string{}},
	}
}

// Check decides on an exec, unless that takes a person.
func (cs *children) Check(ctx context.Context, exec runner.Exec) runner.Verdict {
	own := exec.Parent == 0
	if len(exec.Chain) == 0 {
		return runner.Verdict{}
	}
	if own && cs.shell {
		return runner.Verdict{Allow: true}
	}
	a := cs.command
	c := &child{exec: exec, attempt: attempt{p: a.p, caller: a.caller, session: a.session, approver: a.approver}}
	c.first = own || cs.shell && exec.Parent == 1
	c.record = childRecord(exec, c.first)
	c.record.ID, c.record.Parent = fmt.Sprintf("%s.%d", a.record.ID, exec.ID), a.record.ID
	if exec.Parent > cs.firsts {
		c.record.Parent = fmt.Sprintf("%s.%d", a.record.ID, exec.Parent)
	}
	if !own && !a.session.childRate.admits(&c.record, time.Now()) {
		return cs.refuseForRate(c)
	}
	if exec.Refusal != "" {
		return cs.deny(c, StatusDenied, audit.LayerSandbox, exec.Refusal)
	}
	answered := cs.decide(c)
	switch decision := c.decision.Decision; {
	case decision != policy.Allow && decision != policy.Ask:
		return cs.deny(c, StatusDenied, audit.LayerPolicy, c.decision.Reason)
	case own && (decision == policy.Allow || answered): // the command's record is its own
		cs.passDown(c)
		return runner.Verdict{Allow: true}
	case decision == policy.Allow:
		return cs.start(ctx, c)
	case answered:
		c.record.Approver = EarlierApproval
		return cs.start(ctx, c)
	case len(c.record.Command)+len(strings.Join(runsAs(c.record), "")) > maxRecordedLine:
		return cs.deny(c, StatusDeclined, audit.LayerApproval, "it needs approval, and is too long to show")
	case c.approver == nil || !approval.Waits(c.approver):
		return cs.ask(ctx, c)
	case cs.asksNoMore(): // here too, since the timeout stands still in Await
		return cs.declineUnasked(c)
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.pending[exec.ID] = c
	return runner.Verdict{Pending: true}
}

// decide applies the configuration in force. It reports whether all that the
// rules ask about was approved further up.
func (cs *children) decide(c *child) (answered bool) {
	cs.mu.Lock()
	if gen := c.p.current.Load(); gen != cs.rules.gen {
		cs.rules = &childRules{gen: gen, approved: map[int][]string{}}
		if agent, err := gen.config.AgentOf(c.caller); err == nil {
			cs.rules.agent, cs.rules.env = agent, Environment(agent).Cached()
		}
	}
	c.rules = cs.rules
	approved := c.rules.approved[c.exec.Parent]
	if c.first {
		approved = c.rules.line
	}
	cs.mu.Unlock()

	c.decision = policy.Verdict{Reason: "the configuration no longer has this agent"}
	if c.rules.agent != nil {
		c.decision = c.rules.agent.Policy.DecideChild(ChildOf(c.record), c.rules.env)
	}
	c.record.Policy = c.p.rulesOf(c.rules.gen, c.caller)
	c.record.Decision, c.record.Rule, c.record.Reason = c.decision.Decision.String(), c.decision.Rule, c.decision.Reason
	return c.decision.AnsweredBy(approved)
}

// Await asks a person about one child at a time.
func (cs *children) Await(ctx context.Context, id int) runner.Verdict {
	cs.mu.Lock()
	c := cs.pending[id]
	delete(cs.pending, id)
	cs.mu.Unlock()
	if c == nil {
		return runner.Verdict{}
	}
	select {
	case cs.asking <- struct{}{}:
		defer func() { <-cs.asking }()
	case <-ctx.Done():
		return cs.deny(c, StatusDeclined, audit.LayerApproval, "the request was withdrawn before anybody answered")
	}
	if cs.asksNoMore() {
		return cs.declineUnasked(c)
	}
	return cs.ask(ctx, c)
}

func (cs *children) asksNoMore() bool { return cs.unanswered.Load() >= maxUnanswered && !cs.longLived }

func (cs *children) declineUnasked(c *child) runner.Verdict {
	return cs.deny(c, StatusDeclined, audit.LayerApproval, fmt.Sprintf("%d of this command's questions have had no answer", maxUnanswered))
}

func (cs *children) ask(ctx context.Context, c *child) runner.Verdict {
	shown, under := c.decision, c.rules
	answer, err := c.approve(ctx, under.gen, under.agent)
	if err != nil {
		return cs.refused(c, err.Error())
	}
	if c.record.Approver = answer.By; answer.Choice == approval.No {
		if answer.By == "" && c.approver != nil && approval.Waits(c.approver) {
			cs.unanswered.Add(1)
		}
		return cs.deny(c, StatusDeclined, audit.LayerApproval, cmp.Or(answer.Reason, "a person said no"))
	}
	if c.p.current.Load() != under.gen {
		if cs.decide(c); c.decision.Decision != policy.Allow && !c.decision.AnsweredBy(shown.Questions) {
			return cs.deny(c, StatusDenied, audit.LayerPolicy, "the configuration changed while the program waited; start it again")
		}
	}
	verdict := cs.start(ctx, c)
	if !verdict.Allow {
		return verdict
	}
	if err := verdict.Confirm(); err != nil { // now, since ctx ends with the question
		cs.Ended(runner.ExecEnd{ID: c.exec.ID, How: runner.EndFailed})
		return runner.Verdict{Message: err.Error()}
	}
	return runner.Verdict{Allow: true}
}

// start lets a child run once its record is on disk. The kernel loads the program
// meanwhile, and the sandbox holds it before its first instruction.
func (cs *children) start(ctx context.Context, c *child) runner.Verdict {
	r := c.record
	r.Event = audit.EventStarted
	sync, err := c.p.options.Log.AppendAhead(c.caller.Stamp(r))
	if err != nil {
		return cs.refused(c, unrecorded(err).Error())
	}
	started := startedChild{record: audit.Record{ID: r.ID, Parent: r.Parent, Command: c.brief(), Decision: r.Decision, Rule: r.Rule}, at: time.Now()}
	if started.record.Policy = r.Policy; cs.longLived {
		started.asked, started.decision = new(ChildOf(r)), c.decision.Decision
	}
	cs.mu.Lock()
	cs.running[c.exec.ID] = started
	cs.mu.Unlock()
	cs.passDown(c)
	return runner.Verdict{Allow: true, Confirm: func() error {
		if err := sync(); err != nil {
			return errors.New(cs.refused(c, unrecorded(err).Error()).Message)
		}
		revoked := ctx.Err() != nil // while the record went to disk
		if now := c.p.current.Load(); now != c.rules.gen && !revoked {
			agent, err := now.config.AgentOf(c.caller)
			revoked = err != nil || agent.Policy.DecideChild(ChildOf(r), Environment(agent)).Decision < c.decision.Decision
		}
		if revoked {
			return errRevokedChild
		}
		return nil
	}}
}

var errRevokedChild = errors.New("supervisor: did not run the program, since it was revoked while it was recorded")

// passDown leaves what was approved for a child, or above it, to the programs that it starts.
func (cs *children) passDown(c *child) {
	cs.mu.Lock()
	defer cs.mu.Unlock()
	approved := c.rules.approved[c.exec.Parent]
	if own := c.decision.Below(); len(own) > 0 {
		approved = slices.Concat(own, approved[:min(len(approved), maxInherited)])
	}
	if len(approved) > 0 {
		c.rules.approved[c.exec.ID] = approved
	}
}

// Ended records how a child ended.
func (cs *children) Ended(end runner.ExecEnd) {
	a := cs.command
	cs.mu.Lock()
	started, recorded := cs.running[end.ID]
	delete(cs.running, end.ID)
	cs.mu.Unlock()
	r := started.record
	switch {
	case recorded:
		r.Event, r.DurationMS = audit.EventResult, float64(time.Since(started.at).Microseconds())/1000
	case end.How == runner.EndChanged: // one of the command's own programs
		r = audit.Record{Event: audit.EventDenied, ID: a.record.ID, Command: a.record.Command, Policy: a.record.Policy}
	default:
		return
	}
	switch end.How {
	case runner.EndExited:
		r.Status, r.ExitCode = string(StatusExited), &end.ExitCode
	case runner.EndReplaced:
		r.Status = statusReplaced
	case runner.EndFailed:
		r.Status, r.Reason = string(StatusError), "it did not start"
	case runner.EndChanged:
		r.Status, r.Decision, r.Layer = string(StatusKilled), policy.Deny.String(), audit.LayerSandbox
		r.Reason = "the program or its words changed while it was checked"
	default:
		r.Status = statusEnded
	}
	// If the log fails here, it fails for the command's result too, which says so.
	_ = a.p.options.Log.AppendUnsynced(a.caller.Stamp(r))
}

func (cs *children) deny(c *child, status Status, layer audit.Layer, reason string) runner.Verdict {
	return cs.refused(c, c.refuse(status, layer, reason).Reason)
}

// refused words a denial for the standard error of the process that is denied.
func (cs *children) refused(c *child, reason string) runner.Verdict {
	cause, remedy := fault.Split(reason)
	if c.record.Rule != "" {
		cause += " [" + c.record.Rule + "]"
	}
	message := escape.Line("did not run " + c.brief() + ": " + cause)
	if remedy != "" {
		message = fault.Join(message, escape.Line(remedy))
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	cs.refusal = message
	return runner.Verdict{Message: "supervisor: " + message}
}

// refuseForRate records the first such refusal at once, and leaves the rest to
// finish, which counts them.
func (cs *children) refuseForRate(c *child) runner.Verdict {
	cs.mu.Lock()
	cs.overRate++
	first := cs.overRate == 1
	cs.mu.Unlock()
	if c.record.Rule = childRateRule; first {
		return cs.deny(c, StatusDenied, audit.LayerLimit, childRateReason())
	}
	return cs.refused(c, childRateReason())
}

// finish follows the command's end. It returns the latest refusal, or "".
func (cs *children) finish() string {
	if cs == nil {
		return ""
	}
	cs.mu.Lock()
	defer cs.mu.Unlock()
	if a := cs.command; cs.overRate > 1 {
		_ = a.p.options.Log.AppendUnsynced(a.caller.Stamp(audit.Record{ // as in Ended
			Event: audit.EventDenied, ID: a.record.ID, Command: a.record.Command, Decision: policy.Deny.String(),
			Layer: audit.LayerLimit, Rule: childRateRule, Count: cs.overRate - 1, Reason: childRateReason(), Policy: a.record.Policy,
		}))
	}
	return cs.refusal
}

// brief returns the start of the child's command, of which its first record has all.
func (c *child) brief() string {
	const most = 200
	command := c.p.options.Redact(c.record.Command)
	if len(command) > most {
		return strings.ToValidUTF8(command[:most], "") + "…"
	}
	return command
}
