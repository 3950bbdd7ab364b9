package e2b

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

const (
	baseTemplate = "base"
	maxTimeout   = 24 * time.Hour
	maxMetadata  = 16 << 10
	maxOnce      = 256
	maxSamples   = 720
)

var (
	errKilled  = errors.New("its client killed it")
	errExpired = errors.New("it reached its timeout")
)

// A box is a session that is held open for as long as its pass lasts. So whatever
// revokes a request ends it: a reload that grants less, a reset, or a kill.
type box struct {
	caller       who.Caller // its Session is the sandbox's id
	token, guest string
	wanted       calls.NewSandbox
	started      time.Time
	ctx          context.Context
	end          func(why error)
	ended        chan struct{}
	users        sync.WaitGroup // those that could build its sandbox again

	mu        sync.Mutex
	ends      time.Time
	timer     *time.Timer
	processes map[uint32]*process
	lastPID   uint32
	samples   []calls.Sample
}

// random returns letters and digits that suit a host name.
func random(length int) string { return strings.ToLower(rand.Text()[:length]) }

func newID() string { return random(20) }

func size(pairs map[string]string) (total int) {
	for key, value := range pairs {
		total += len(key) + len(value) + 2
	}
	return total
}

func checkTimeout(timeout time.Duration) error {
	if timeout < 0 || timeout > maxTimeout {
		return fault.Invalid.Of(fault.New("a sandbox's timeout is at most 24 hours").Hint("ask for less, and set it again before it ends"))
	}
	return nil
}

func (t *Table) create(ctx context.Context, in calls.Proven[calls.NewSandbox]) (calls.Sandbox, error) {
	client, err := t.client(in.Proof.Key)
	if err != nil {
		return calls.Sandbox{}, err
	}
	for _, b := range t.all() {
		if in.Body.Once != "" && b.wanted.Once == in.Body.Once && b.caller.Sender == client.Sender {
			return t.describe(b), nil
		}
	}
	agent := in.Body.Template // a snapshot's name is no agent's, and so finds no spare
	if agent == baseTemplate {
		agent = ""
	}
	spare := t.pipeline.SpareSession(client, agent)
	made, err := t.open(ctx, in.Proof.Key, spare, in.Body, t.fillFromTemplate)
	if err != nil {
		t.pipeline.DropSpare(spare)
	}
	return made, err
}

// open makes a sandbox, to which fill gives its first files. Its id is a spare's, or "" for a new one.
func (t *Table) open(call context.Context, key, id string, wanted calls.NewSandbox, fill func(context.Context, *box) error) (none calls.Sandbox, _ error) {
	origin, err := t.client(key)
	if err != nil {
		return none, err
	}
	origin.Session = cmp.Or(id, newID())
	ctx, pass, err := t.pipeline.Admit(t.work, core.Claim{Caller: origin})
	if err != nil {
		return none, err
	}
	b := &box{
		caller: pass.Caller, token: rand.Text(), guest: random(26), wanted: wanted, started: time.Now(),
		ctx: ctx, end: pass.Revoke, ended: make(chan struct{}), processes: map[uint32]*process{}, lastPID: firstPID,
	}
	if err = t.check(b); err == nil {
		err = t.enter(b, key, pass)
	}
	if err != nil {
		pass.Close()
		return none, err
	}
	stop := context.AfterFunc(call, func() { b.end(errors.New("its client left")) })
	err = t.pipeline.Record(b.caller, audit.Record{
		Event: audit.EventSession, Status: "created", Detail: map[string]string{"template": fmt.Sprintf("%.200s", wanted.Template)},
	})
	if err == nil {
		err = fill(ctx, b)
	}
	if err == nil {
		err = t.pipeline.Prepare(ctx, b.caller)
	}
	b.users.Done()
	if stop(); err != nil {
		b.end(err)
		return none, err
	}
	b.renew(calls.Renewal{Timeout: &wanted.Timeout})
	t.pipeline.BuildSpares(b.caller, newID)
	return t.describe(b), nil
}

// check refuses what the client wants and its agent cannot give.
func (t *Table) check(b *box) error {
	cfg := t.pipeline.Config()
	agent, err := cfg.AgentOf(b.caller)
	switch wanted := b.wanted; {
	case err != nil:
		return err
	case size(wanted.Metadata) > maxMetadata || len(wanted.Once) > maxOnce:
		return fault.TooLarge.Of(fault.Errorf("the metadata is over %d KiB, or the idempotency key over %d bytes", maxMetadata>>10, maxOnce).Hint("send less"))
	case wanted.Offline && hasNetwork(agent):
		return fault.Invalid.Of(fault.Errorf("the agent %s has a network, and one sandbox without it is not offered", agent.Name).
			Hint("give this client a route to an agent with no egress rules, and without network = \"ask\""))
	}
	if why := screenVariables(cfg, agent, b.wanted.Env); why != nil {
		return t.pipeline.Refuse(b.caller, core.RuleScreen, why)
	}
	return checkTimeout(b.wanted.Timeout)
}

func hasNetwork(agent *config.Agent) bool { return agent.HasNetwork() }

// enter lists a box, with its maker as its one user.
func (t *Table) enter(b *box, key string, pass *core.Pass) error {
	_, release, err := t.pipeline.Hold(b.caller)
	if err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if real, known := t.keys[b.caller.Sender]; t.closed || !known || !same(key, real) {
		release()
		return fault.Busy.Of(fault.New("the service is stopping, or the key was changed just now").Hint("try again"))
	}
	t.boxes[b.caller.Session] = b
	b.users.Add(1)
	t.living.Go(func() {
		defer close(b.ended)
		defer release()
		<-b.ctx.Done()
		pass.Close()
		t.remove(b)
	})
	return nil
}

// remove follows the end of a box's context.
func (t *Table) remove(b *box) {
	t.mu.Lock()
	delete(t.boxes, b.caller.Session)
	t.mu.Unlock()
	b.mu.Lock()
	if b.timer != nil { // and with the lock taken once, no user can still be added
		b.timer.Stop()
	}
	b.mu.Unlock()
	b.users.Wait()
	why := context.Cause(b.ctx)
	for _, p := range b.running() {
		p.Abandon(fmt.Errorf("the sandbox ended: %w", why))
	}
	// A log that fails must not keep anything from being stopped.
	err := t.pipeline.Record(b.caller, audit.Record{Event: audit.EventSession, Status: "ended", Reason: why.Error()})
	if err := errors.Join(err, t.pipeline.End(context.WithoutCancel(b.ctx), b.caller)); err != nil {
		slog.Warn("cannot end an E2B sandbox", "session", b.caller.Session, "error", err)
	}
}

func (b *box) renew(r calls.Renewal) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if r.Timeout == nil || r.OnlyLonger && time.Until(b.ends) > *r.Timeout || b.ctx.Err() != nil {
		return
	}
	if b.ends = time.Now().Add(*r.Timeout); b.timer != nil {
		b.timer.Stop()
	}
	b.timer = time.AfterFunc(*r.Timeout, func() { b.end(errExpired) })
}

func (b *box) running() []*process {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.SortedFunc(maps.Values(b.processes), func(x, y *process) int { return cmp.Compare(x.wanted.PID, y.wanted.PID) })
}

// A use is one request in a box, admitted under the routes as they are now.
type use struct {
	ctx      context.Context // ends with the call, the box, or a revocation
	caller   who.Caller
	approver approval.Approver
	// settled says that it will not ask for the sandbox again, and close that it is over.
	settled, close func()
}

func (t *Table) use(call context.Context, b *box, needs core.Use) (use, error) {
	b.mu.Lock()
	if b.ctx.Err() != nil {
		b.mu.Unlock()
		return use{}, errGone
	}
	b.users.Add(1)
	b.mu.Unlock()
	ctx, pass, err := t.pipeline.Admit(b.ctx, core.Claim{Caller: b.caller, Needs: needs})
	if err != nil {
		b.users.Done()
		return use{}, err
	}
	stop, settled := context.AfterFunc(call, func() { pass.Revoke(context.Cause(call)) }), sync.OnceFunc(b.users.Done)
	caller := b.caller
	caller.Other = pass.Caller.Other // a reload may have eased the route
	return use{ctx, caller, t.approver(pass.Grant), settled, func() {
		stop()
		pass.Close()
		settled()
	}}, nil
}

// unlessEnded gives the end of the box as the cause of an error, if it has ended.
// The words are those that the SDKs give for that.
func (b *box) unlessEnded(err error) error {
	if why := context.Cause(b.ctx); err != nil && why != nil {
		return calls.Gone.Of(fmt.Errorf("the sandbox was killed or reached its end of life: %w", why))
	}
	return err
}

func (t *Table) describe(b *box) calls.Sandbox {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := calls.Sandbox{
		ID: b.caller.Session, Template: b.wanted.Template, Token: b.token, Guest: b.guest, Private: b.wanted.Private,
		Started: b.started, Ends: b.ends, Metadata: b.wanted.Metadata,
	}
	if agent, err := t.pipeline.Config().AgentOf(b.caller); err == nil { // or else it is ending
		s.CPUs, s.Memory, s.Disk, s.Offline = agent.Limits.CPUs, int64(agent.Limits.Memory), int64(agent.Limits.Stage), !hasNetwork(agent)
	}
	return s
}

func (t *Table) list(_ context.Context, proof calls.Proof) (list []calls.Sandbox, _ error) {
	client, err := t.client(proof.Key)
	for _, b := range t.all() {
		if err != nil || b.caller.Sender != client.Sender {
			continue
		}
		if s := t.describe(b); !s.Ends.IsZero() { // or else it is still being made
			s.Token, s.Guest = "", ""
			list = append(list, s)
		}
	}
	return list, err
}

func (t *Table) renew(_ context.Context, in calls.Proven[calls.Renewal]) (calls.Sandbox, error) {
	b, err := t.owned(in.Proof)
	if err == nil && in.Body.Timeout != nil {
		err = checkTimeout(*in.Body.Timeout)
	}
	if err != nil {
		return calls.Sandbox{}, err
	}
	b.renew(in.Body)
	return t.describe(b), nil
}

func (t *Table) kill(ctx context.Context, proof calls.Proof) (calls.None, error) {
	b, err := t.owned(proof)
	if err == nil {
		b.end(errKilled)
		select {
		case <-b.ended:
		case <-ctx.Done():
		}
	}
	return calls.None{}, err
}

// measure returns the samples that were taken so far, at most one a second and only
// when a client asked.
func (t *Table) measure(call context.Context, proof calls.Proof) ([]calls.Sample, error) {
	b, err := t.owned(proof)
	if err != nil {
		return nil, err
	}
	u, err := t.use(call, b, core.Use{})
	if err != nil {
		return nil, err
	}
	defer u.close()
	usage, err := t.pipeline.Usage(u.ctx, u.caller)
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if last := len(b.samples) - 1; err == nil && (last < 0 || b.samples[last].At.Unix() != now.Unix()) {
		b.samples = append(b.samples[max(0, len(b.samples)+1-maxSamples):], calls.Sample{At: now, Usage: usage})
	}
	return slices.Clone(b.samples), b.unlessEnded(err)
}
