package core

import (
	"cmp"
	"context"
	"fmt"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/roles"
	"agent-supervisor/internal/who"
)

var (
	errGrantRevoked = fault.New("the configuration took away something that this request was granted").Hint("send it again")
	errGrantHeld    = fault.Forbidden.Of(fault.New("this route's agent has changed, and the change is not accepted yet").
			Hint("the operator can run: supervisor policy proposals"))
)

// A Claim is what a request says of itself. Its Trust counts for nothing, and its
// Agent only at host trust: the routes give both.
type Claim struct {
	who.Caller
	// Scratch is the session to use if neither the caller nor a staged agent names one.
	Scratch string
	// Needs is a tool without which the request is refused.
	Needs Use
	// Model, if set, must be the route's own agent, whatever the trust.
	Model string
}

// Use is a tool, and what it is wanted for, as the record of a refusal gives it.
type Use struct{ Tool, Command string }

// A Pass is an admitted request, with what the routes gave it.
type Pass struct {
	Caller who.Caller
	Grant  config.Grant

	pipeline *Pipeline
	origin   who.Caller    // zero for work that came by no route
	person   config.Person // origin's, when it was admitted
	lasting  bool
	cancel   context.CancelCauseFunc
	// admitted is Caller, for Kill. Pipeline.mu guards it.
	admitted *who.Caller
	// worker is the same, and is also known to work that outlasts its request.
	worker who.Caller
}

type passKey struct{}

func passOf(ctx context.Context) *Pass {
	pass, _ := ctx.Value(passKey{}).(*Pass)
	return pass
}

// Admit applies the routes to a request. The context that it returns ends as soon
// as a reload grants less, so that a revocation reaches what waits or runs too.
func (p *Pipeline) Admit(ctx context.Context, claim Claim) (context.Context, *Pass, error) {
	pass := &Pass{pipeline: p, origin: claim.Caller}
	ctx, pass.cancel = context.WithCancelCause(ctx)
	p.mu.Lock()
	pass.Grant, pass.person = p.Config().Grant(claim.Caller), p.Config().PersonOf(claim.Caller)
	p.passes[pass] = struct{}{}
	pass.check(p.Config())
	p.mu.Unlock()
	err := errGrantHeld
	if !pass.Grant.Refused {
		pass.Caller, err = p.examine(ctx, claim, pass.Grant)
	}
	if err == nil { // and not in examine, so that a stage can still be settled
		if err = p.Config().PermitHere(pass.Caller); err != nil {
			err = p.Refuse(pass.Caller, "here", err)
		}
	}
	if err != nil {
		pass.Close()
		return ctx, nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	pass.admitted, pass.worker = new(pass.Caller), pass.Caller
	pass.checkHere(p.Config()) // a reload may have come meanwhile
	return context.WithValue(ctx, passKey{}, pass), pass, nil
}

// outlast returns a context for work that goes on after its request. It ends when the
// request's pass would be revoked, or the pipeline closes.
func (p *Pipeline) outlast(ctx context.Context) (context.Context, *Pass) {
	pass := &Pass{pipeline: p, lasting: true}
	life, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	pass.cancel = cancel
	if first := passOf(ctx); first != nil {
		pass.origin, pass.Grant, pass.person, pass.worker = first.origin, first.Grant, first.person, first.worker
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.passes[pass] = struct{}{}
	if pass.check(p.Config()); ctx.Err() != nil {
		cancel(context.Cause(ctx))
	}
	return life, pass
}

// WhileGranted is Admit for a request that works in no session, and so is none of Kill's.
func (p *Pipeline) WhileGranted(ctx context.Context, origin who.Caller) (context.Context, *Pass) {
	pass := &Pass{pipeline: p, origin: origin}
	ctx, pass.cancel = context.WithCancelCause(ctx)
	p.mu.Lock()
	defer p.mu.Unlock()
	pass.Grant, pass.person, p.passes[pass] = p.Config().Grant(origin), p.Config().PersonOf(origin), struct{}{}
	return ctx, pass
}

// Identify applies the routes to a request that starts no command.
func (p *Pipeline) Identify(claim Claim) (who.Caller, config.Grant, error) {
	grant := p.Config().Grant(claim.Caller)
	caller, err := p.examine(context.Background(), claim, grant)
	return caller, grant, err
}

// Revoke ends the pass's context.
func (pass *Pass) Revoke(why error) { pass.cancel(why) }

// Close ends the request.
func (pass *Pass) Close() {
	pass.cancel(nil)
	pass.pipeline.mu.Lock()
	defer pass.pipeline.mu.Unlock()
	delete(pass.pipeline.passes, pass)
}

func (pass *Pass) check(cfg *config.Config) {
	switch person := cfg.PersonOf(pass.origin); {
	case pass.lasting && pass.origin.Channel == "": // it came by no route
	case cfg.People != nil && !person.Covers(pass.person):
		pass.cancel(errPersonNarrowed)
	case !cfg.Serves(pass.origin) || !cfg.Grant(pass.origin).Covers(pass.Grant):
		pass.cancel(errGrantRevoked)
	default:
		pass.checkHere(cfg)
	}
}

func (pass *Pass) checkHere(cfg *config.Config) {
	if err := cfg.PermitHere(pass.worker); err != nil {
		pass.cancel(err)
	}
}

// examine holds a claim against its grant, and returns who the caller then is.
func (p *Pipeline) examine(ctx context.Context, claim Claim, grant config.Grant) (who.Caller, error) {
	c := who.Caller{Agent: grant.Agent, Channel: claim.Channel, Sender: claim.Sender, Session: claim.Session, Trust: grant.Trust, Other: grant.Other}
	if grant.Trust == who.HostTrust {
		c.Agent = cmp.Or(claim.Agent, c.Agent)
	}
	cfg := p.Config()
	person := cfg.PersonOf(c)
	c.Person, c.Peer = person.Name, p.guestOf(claim.Caller)
	if err := cfg.Permit(c, roles.Work); err != nil {
		return c, p.Refuse(c, RuleRole, err)
	}
	const notTheRoutes = "the route chooses the agent, and %.64q is not that one"
	switch {
	case claim.Needs.Tool != "" && !grant.Has(claim.Needs.Tool):
		return c, p.RefuseTool(c, claim.Needs)
	case cmp.Or(claim.Agent, c.Agent) != c.Agent:
		return c, p.Refuse(c, "route", fault.Errorf(notTheRoutes, claim.Agent).Hint("leave the agent out"))
	case !person.Has(c.Agent):
		return c, p.Refuse(c, "people/agents", LacksAgent(person, c.Agent))
	case cmp.Or(claim.Model, grant.Agent) != grant.Agent:
		if err := p.Refuse(c, "route", fmt.Errorf(notTheRoutes, claim.Model)); fault.KindOf(err) != fault.Forbidden {
			return c, err
		}
		return c, NoModel(claim.Model, grant.Agent)
	}
	if _, folder := config.SplitAgent(c.Agent); folder != "" || claim.Here != nil {
		inFolder, err := p.workHere(ctx, c, person, claim.Here)
		if err != nil {
			return c, p.Refuse(c, "here", err)
		}
		c = inFolder
	}
	c, err := p.Normalize(c)
	c.Session = cmp.Or(c.Session, claim.Scratch)
	return c, fault.Invalid.Of(err)
}

// NoModel reads the same whether or not an agent has the name.
func NoModel(name, agent string) error {
	return fault.NotFound.Of(fault.Errorf("there is no model %.64q", name).Hintf("use %q", agent))
}

// workHere returns the caller with a folder's agent. It keeps a folder that no
// configuration names from all but those who could read it without the service.
func (p *Pipeline) workHere(ctx context.Context, c who.Caller, person config.Person, here *who.Here) (_ who.Caller, err error) {
	switch {
	case c.Trust != who.HostTrust:
		return c, fault.New("--here needs host trust, which this route does not give").Hint("give the folder an agent in the configuration")
	case !config.IsServiceUser(c.Sender) && (c.Peer == nil || person.Provisional):
		return c, fault.New("--here is for the user that the service runs as, and this is another user's service").
			Hint("write a configuration of your own, which then takes its place (supervisor init), or ask to be named under [people]")
	}
	base, folder := config.SplitAgent(c.Agent)
	if c.Here = here; here != nil {
		folder = here.Folder
	}
	c.Agent = config.HereName(base, folder)
	// A preset would allow what the agent's own policy has a second person asked about.
	if c.Other || person.Bound() {
		if c.Here = (&who.Here{Folder: folder}); here != nil && here.Preset != "" {
			return c, fault.Errorf("%s is held to the policy of the agent %.64s", cmp.Or(person.Name, "this route"), base).Hint("leave --preset out")
		}
	}
	if c.Peer != nil {
		c.Here, err = p.lend(ctx, c)
	}
	return c, err
}

// Refuse records that a caller asked for what it may not have. It returns why, as
// Forbidden, or the failure of the log.
func (p *Pipeline) Refuse(c who.Caller, rule string, why error) error {
	denial := audit.Record{Event: audit.EventDenied, Decision: "deny", Layer: audit.LayerChannel, Rule: rule, Reason: why.Error()}
	return cmp.Or(p.Record(c, denial), fault.Forbidden.Of(why))
}

// RefuseTool records the use of a tool that the caller's route lacks. It returns
// that as Withheld, or the failure of the log.
func (p *Pipeline) RefuseTool(c who.Caller, use Use) error {
	tool := fmt.Sprintf("%.64s", use.Tool)
	why := fmt.Errorf("the route has no %s tool", tool)
	return cmp.Or(p.Record(c, audit.Record{
		Event: audit.EventDenied, Decision: "deny", Layer: audit.LayerTool, Rule: "route", Tool: tool,
		Command: fmt.Sprintf("%.4096s", use.Command), Reason: why.Error(),
	}), fault.Withheld.Of(why))
}
