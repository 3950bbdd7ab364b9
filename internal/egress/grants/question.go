package grants

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

// The limits on one command's questions, and on one sender's grants.
const (
	maxWaiting  = 16
	maxSubjects = 256
	// maxUnanswered ends the questions of a command that has a timeout, since each
	// one stops its clock.
	maxUnanswered = 3
	// silenceLasts is how long a host is not asked about again after no answer.
	silenceLasts = time.Minute
	maxGrants    = 256
)

var errNotRecorded = errors.New("the audit log or the database cannot be written")

// A Question is about a connection that is held.
type Question struct {
	approval.Connection
	Method, Path string
	// Rule names the rule that asks, or is "" if no rule names the host.
	Rule string
	// Programs returns the files of those that hold the connection.
	Programs func() []string
}

// A subject is what one answer covers.
type subject struct {
	host, upstream string
	port           int
	listed         bool
}

func subjectOf(g Grant) subject { return subject{g.Host, g.Upstream, g.Port, g.Listed} }

// A history is what one command has been told. Book.mu guards it.
type history struct {
	refusals            map[subject]refusal
	waiting, unanswered int
}

// A refusal stands until a time or, if that is zero, until the command ends.
type refusal struct {
	why   error
	until time.Time
}

// Obtain returns a grant that covers a command's connection, and asks a person if
// there is none. Its error is for the sandbox to read.
func (b *Book) Obtain(ctx context.Context, command core.EgressCommand, q Question) (Grant, error) {
	want := Grant{
		ID: strings.ToLower(rand.Text()[:16]), Caller: command.Caller.Owner(), Command: command.ID,
		Host: q.Host, Port: q.Port, Upstream: q.Upstream, Listed: q.Rule != "",
	}
	want.Person = command.Caller.Person
	if !b.stands(want) {
		return Grant{}, fault.Forbidden.Of(errors.New("the configuration does not ask about it"))
	}
	all, err := b.List(ctx)
	if found, ok := covering(all, want, command); ok {
		return found, nil
	}
	switch {
	case err != nil:
		return Grant{}, errNotRecorded
	case !approval.Waits(command.Approver):
		return Grant{}, fault.New("there is nobody to ask").
			Hint("run it from a terminal, or answer with `supervisor approvals` under the service; --yes does not open the network")
	case len(slices.DeleteFunc(all, func(g Grant) bool { return senderOf(g.Caller) != senderOf(want.Caller) })) >= maxGrants:
		return Grant{}, fault.Errorf("there are already %d grants", maxGrants).Hint("revoke some, or turn them into rules: supervisor policy suggest")
	}
	settle, err := b.begin(command, subjectOf(want))
	if err != nil {
		return Grant{}, err
	}
	grant, answer, err := b.ask(ctx, command, want, q)
	if err == nil && grant.ID == "" {
		err = errors.New(cmp.Or(answer.Reason, "a person said no"))
	}
	settle(answer, err)
	return grant, err
}

// senderOf is a caller whatever their session. MCP shares the socket's.
func senderOf(c who.Caller) who.Caller {
	if c.Channel == core.ChannelMCP {
		c.Channel = config.ChannelSocket
	}
	return who.Caller{Agent: c.Agent, Channel: c.Channel, Sender: c.Sender, Trust: c.Trust}
}

func covering(all []Grant, want Grant, command core.EgressCommand) (Grant, bool) {
	for _, g := range all {
		if subjectOf(g) == subjectOf(want) && command.Counts(g.Approver) && (g.Scope == store.ScopeCommand && g.Command == want.Command ||
			g.Scope == store.ScopeSession && core.InSession(g.Caller)(want.Caller) ||
			g.Scope == store.ScopeTime && senderOf(g.Caller) == senderOf(want.Caller)) {
			return g, true
		}
	}
	return Grant{}, false
}

// begin counts a question, unless the command has had its answer, or too many.
func (b *Book) begin(command core.EgressCommand, s subject) (settle func(approval.Answer, error), _ error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	h := b.histories[command.ID]
	if h == nil {
		h = &history{refusals: map[subject]refusal{}}
		b.histories[command.ID] = h
		go b.followCommand(command)
	}
	earlier, known := h.refusals[s]
	switch {
	case known && (earlier.until.IsZero() || time.Now().Before(earlier.until)):
		return nil, earlier.why
	case h.waiting >= maxWaiting:
		return nil, fault.Errorf("%d of this command's connections already wait for an answer", maxWaiting).Hint("try again once those are answered")
	case h.unanswered >= maxUnanswered && !command.Lasting:
		return nil, fmt.Errorf("%d of this command's questions have had no answer", maxUnanswered)
	case !known && len(h.refusals) >= maxSubjects:
		return nil, fmt.Errorf("this command has been refused %d hosts", maxSubjects)
	}
	h.waiting++
	h.refusals[s] = refusal{why: errors.New("a question about it already waits")}
	return func(answer approval.Answer, why error) {
		b.mu.Lock()
		defer b.mu.Unlock()
		h.waiting--
		switch {
		case why != nil && answer.By != "":
			h.refusals[s] = refusal{why: why}
		case why != nil:
			h.unanswered++
			h.refusals[s] = refusal{why, time.Now().Add(silenceLasts)}
		default:
			delete(h.refusals, s)
		}
	}, nil
}

// followCommand drops what was a command's own when that ends.
func (b *Book) followCommand(command core.EgressCommand) {
	<-command.Ended
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.histories, command.ID)
	b.brief = slices.DeleteFunc(b.brief, func(g Grant) bool { return g.Command == command.ID })
}

// ask puts a question between a record of the wait and one of its end. The grant
// is zero unless the answer is yes, to this question or to one that covers it.
func (b *Book) ask(ctx context.Context, command core.EgressCommand, want Grant, q Question) (Grant, approval.Answer, error) {
	request := approval.Request{
		ID: want.ID, Caller: want.Caller, Command: command.Command, Parent: command.ID, Programs: q.Programs(), Connection: q.Connection,
		Method: q.Method, Path: q.Path, Rule: "egress/ask", Reason: "no rule names this host; a yes opens it to any request",
	}
	if want.Listed {
		request.Rule, request.Reason = q.Rule, "a yes opens all that this host's rules ask about"
	} else if q.Port == config.SSHPort { // whatever request is shown
		request.Reason += " and to SSH, which can forward ports to whatever that server reaches"
	}
	note := func(g Grant, status string, answer approval.Answer) error {
		r := recordOf(g)
		r.Parent, r.Command, r.Programs, r.Rule, r.Decision = command.ID, command.Command, request.Programs, request.Rule, "ask"
		r.Session, r.Status, r.Approver, r.Reason = command.Caller.Session, status, answer.By, cmp.Or(answer.Reason, request.Summary())
		for key, value := range map[string]string{"method": q.Method, "path": q.Path, "via": string(answer.Via)} {
			if value != "" {
				r.Detail[key] = value
			}
		}
		return b.record(r)
	}
	if note(want, "waiting", approval.Answer{}) != nil {
		return Grant{}, approval.Answer{}, errNotRecorded
	}
	open, withdraw := context.WithCancel(ctx)
	go b.withdrawWhenMoot(open, command, want, withdraw)
	answer := command.Approver.Approve(open, request)
	withdraw()

	if answer.Choice == approval.No {
		all, _ := b.List(ctx) // with none, the no stands
		other, covered := covering(all, want, command)
		if covered && answer.By == "" {
			return other, answer, unlessRecorded(note(want, "covered", approval.Answer{Reason: "the grant " + other.ID + " covers it"}))
		}
		return Grant{}, answer, unlessRecorded(note(want, answer.Status(), answer))
	}
	grant := granted(want, answer)
	if note(grant, answer.Status(), answer) != nil || b.add(context.WithoutCancel(ctx), grant) != nil {
		return Grant{}, approval.Answer{}, errNotRecorded
	}
	return grant, answer, nil
}

// unlessRecorded keeps the host's paths, which an error of the log may name, from the sandbox.
func unlessRecorded(err error) error {
	if err != nil {
		return errNotRecorded
	}
	return nil
}

// withdrawWhenMoot ends a question that another answer has covered, or that a reload has left no place for.
func (b *Book) withdrawWhenMoot(open context.Context, command core.EgressCommand, want Grant, withdraw func()) {
	defer withdraw()
	for {
		changed := b.nextChange()
		all, _ := b.List(open) // with none, the question stays
		if _, covered := covering(all, want, command); covered || !b.stands(want) {
			return
		}
		select {
		case <-changed:
		case <-open.Done():
			return
		}
	}
}

func granted(g Grant, answer approval.Answer) Grant {
	g.Scope, g.Approver, g.Created = store.ScopeCommand, answer.By, time.Now()
	switch {
	case answer.For > 0:
		g.Scope, g.Command, g.Session, g.Expires = store.ScopeTime, "", "", g.Created.Add(min(answer.For, Longest))
	case answer.Choice == approval.Always:
		g.Scope, g.Command = store.ScopeSession, ""
	}
	return g
}

func (b *Book) add(ctx context.Context, g Grant) (err error) {
	if g.Scope == store.ScopeTime {
		b.mu.Lock()
		b.ends[g.ID] = g.Expires
		b.mu.Unlock()
		err = b.store.AddGrant(ctx, g)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	// A command that has ended has no history.
	if g.Scope == store.ScopeSession || b.histories[g.Command] != nil {
		b.brief = append(b.brief, g)
	}
	b.announce()
	return err
}
