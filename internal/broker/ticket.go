package broker

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/who"
)

var errNoTicket = fault.Forbidden.Of(errors.New("the request has ended, or was never admitted"))

// A desk holds the tickets of one of the gateway's processes.
type desk struct {
	*Broker
	mu      sync.Mutex
	tickets map[calls.Ticket]*ticket
}

// A ticket is all that a gateway can do for one request.
type ticket struct {
	pass      *core.Pass
	ctx       context.Context // the pass's
	approver  approval.Approver
	calls     sync.WaitGroup
	withdrawn bool // guarded by desk.mu

	mu     sync.Mutex
	caller who.Caller // in a task, it names the session that is held
	task   *task
	begun  bool
	story  *story
	// firstHand says that the monitor sees the prompt and the answer itself.
	firstHand bool
}

// tell makes all that is done under the ticket a part of a task.
func (t *ticket) tell(s *story, firstHand bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.caller, t.story, t.firstHand = s.caller, s, firstHand
}

func (t *ticket) told() (_ *story, firstHand bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.story, t.firstHand
}

func newDesk(b *Broker) *desk { return &desk{Broker: b, tickets: map[calls.Ticket]*ticket{}} }

// issue makes a ticket, which is good until withdraw is called. That waits for the
// calls that were made under it, and ends its task if the gateway has not.
func (d *desk) issue(ctx context.Context, pass *core.Pass, approver approval.Approver) (_ calls.Pass, withdraw func()) {
	id, t := calls.Ticket(rand.Text()), &ticket{pass: pass, ctx: ctx, approver: approver, caller: pass.Caller}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.tickets[id] = t
	return calls.Pass{Ticket: id, Caller: pass.Caller.Owner(), Tools: pass.Grant.Tools}, func() {
		// It stays listed meanwhile, so that a revocation still finds it.
		d.mu.Lock()
		t.withdrawn = true
		d.mu.Unlock()
		t.calls.Wait()
		if told, firstHand := t.told(); !firstHand {
			told.end(failure(context.Cause(ctx)))
		}
		_ = d.endTask(context.WithoutCancel(ctx), t, nil) // nobody is left to tell
		d.mu.Lock()
		defer d.mu.Unlock()
		delete(d.tickets, id)
	}
}

// revoke ends the requests of the callers for which why gives a reason.
func (d *desk) revoke(why func(who.Caller) error) {
	d.mu.Lock()
	tickets := slices.Collect(maps.Values(d.tickets))
	d.mu.Unlock()
	for _, t := range tickets {
		if err := why(t.pass.Caller); err != nil {
			t.pass.Revoke(err)
		}
	}
}

// use counts a call under a ticket, until done is called.
func (d *desk) use(id calls.Ticket) (_ *ticket, done func(), _ error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	t := d.tickets[id]
	if t == nil || t.withdrawn {
		return nil, nil, errNoTicket
	}
	t.calls.Add(1)
	return t, t.calls.Done, nil
}

func (t *ticket) who() who.Caller {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.caller
}

// during returns a context that ends with the call or with the pass. It descends from
// the pass's, so that a revocation is seen at once.
func (t *ticket) during(call context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(t.ctx)
	stop := context.AfterFunc(call, func() { cancel(context.Cause(call)) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// withTicket serves a call that is made under a ticket.
func withTicket[In, Out any](d *desk, m link.Method[calls.For[In], calls.None, Out], handle func(context.Context, *ticket, In) (Out, error)) link.Handler {
	return m.Handler(func(call context.Context, in calls.For[In]) (out Out, err error) {
		t, done, err := d.use(in.Ticket)
		if err != nil {
			return out, err
		}
		defer done()
		ctx, stop := t.during(call)
		defer stop()
		return handle(ctx, t, in.Body)
	})
}

// handlers is all that a task can ask.
func (d *desk) handlers() []link.Handler {
	return []link.Handler{
		withTicket(d, calls.Begin, d.begin), withTicket(d, calls.Called, d.called), withTicket(d, calls.End, d.end), withTicket(d, calls.Reset, d.reset),
		withTicket(d, calls.Attach, d.attach), withTicket(d, calls.Note, d.note), withTicket(d, calls.Lacks, d.lacks),
		calls.Exec.StreamHandler(d.exec), withTicket(d, calls.HostStatus, d.hostStatus), withTicket(d, calls.Remember, d.remember),
		withTicket(d, calls.ListFiles, d.listFiles), withTicket(d, calls.ReadFile, d.readFile), withTicket(d, calls.WriteFile, d.writeFile),
		withTicket(d, calls.EditFile, d.editFile), withTicket(d, calls.SearchFiles, d.searchFiles),
		withTicket(d, calls.TakeCheckpoint, d.takeCheckpoint), withTicket(d, calls.ListCheckpoints, d.listCheckpoints),
		withTicket(d, calls.RestoreCheckpoint, d.restoreCheckpoint),
		withTicket(d, calls.StartBackground, d.startBackground), withTicket(d, calls.ListBackground, d.listBackground),
		withTicket(d, calls.BackgroundOutput, d.backgroundOutput), withTicket(d, calls.StopBackground, d.stopBackground),
	}
}
