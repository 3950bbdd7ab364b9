package egress

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/pattern"
)

// grantRule names what a person has opened, where no rule names the host.
const grantRule = "egress/grant"

// An origin is the monitor's word on one connection.
type origin struct {
	record recorder
	// identity is asked for once under each policy.
	identity func(*Policy) Identity
	// permit returns one that is open, or why there is none.
	permit func(context.Context, Held) (*permit, error)
}

// A clearance is what one connection has beyond what the rules give to all.
type clearance struct {
	// programs holds the names that stand for its programs.
	programs []string
	permit   *permit
}

// clear is the gate that every protocol passes, once the visit has its target
// and, if it is a request, its method and path. It may wait for a person. Nothing
// is resolved or dialled before it returns the policy by which to judge the
// visit, which is also the one to give to route and whileAdmitted.
func (v *visit) clear(ctx context.Context) (*Policy, error) {
	var has clearance
	// A reload may come while a person thinks, so what follows an answer starts anew.
	for {
		policy := v.client.proxy.options.policy()
		named := policy.naming(v.target)
		if slices.ContainsFunc(named, func(r *rule) bool { return r.Programs != nil }) {
			identity := v.client.identity(policy)
			if has.programs = identity.Names; !slices.ContainsFunc(named, has.mayUse) {
				return nil, refusePrograms(policy, v.target, identity)
			}
		}
		v.policy = policy.with(has)
		subject, asks := v.policy.question(v.request, named)
		if !asks || has.permit != nil && has.permit.Subject == subject {
			return v.policy, nil
		}
		literal, err := netip.ParseAddr(v.host)
		if subject.Upstream == "" && err == nil && !public(literal.Unmap()) { // no answer would open it
			return nil, refuseAddress(policy, v.target)
		}
		held := Held{Subject: subject, Method: shorten(v.method, maxShownMethod), Path: shorten(v.path, maxShownPath)}
		if has.permit, err = v.client.permit(ctx, held); ctx.Err() != nil {
			return nil, &failure{text: "the connection ended before anybody answered"}
		} else if err != nil {
			cause, remedy := fault.Split(err.Error())
			return nil, refuse("egress/declined", fault.Errorf("%s needs approval: %s", v.target, cause).
				Hint(cmp.Or(remedy, "the operator can allow it in [[agents."+policy.agent+".egress]]")))
		}
	}
}

func shorten(text string, most int) string {
	if len(text) > most {
		return strings.ToValidUTF8(text[:most], "") + "…"
	}
	return strings.ToValidUTF8(text, "")
}

func refusePrograms(p *Policy, t target, identity Identity) error {
	return refuse("egress/program", fault.Errorf("no egress rule lets %s reach %s", cmp.Or(strings.Join(identity.Files, " with "), "a program that cannot be identified"), t).
		Hintf("the operator can add an installed program to programs in [[agents.%s.egress]]", p.agent))
}

// with returns the policy as it is for a connection with a clearance.
func (p *Policy) with(has clearance) *Policy {
	if has.programs == nil && has.permit == nil {
		return p
	}
	view := *p
	view.has, view.base = has, p.common()
	return &view
}

// common returns the policy of which p may be a view.
func (p *Policy) common() *Policy { return cmp.Or(p.base, p) }

// naming returns the rules that name a target, whoever may use them.
func (p *Policy) naming(t target) (found []*rule) {
	for i := range p.rules {
		if r := &p.rules[i]; r.Port == t.port && pattern.HostCovers(r.Host, t.host) {
			found = append(found, r)
		}
	}
	return found
}

func (c clearance) mayUse(r *rule) bool {
	return r.Programs == nil || slices.ContainsFunc(r.Programs, func(name string) bool { return slices.Contains(c.programs, name) })
}

// usable returns a target's rules as they are for this connection. One that it may
// not use admits nothing, but still has the host's requests read and its key masked.
func (p *Policy) usable(t target) []*rule {
	named := p.naming(t)
	if named == nil && p.asks && p.has.permit.opens(Subject{t.host, t.port, ""}, false) {
		return []*rule{{Egress: config.Egress{Host: t.host, Port: t.port}, name: grantRule}}
	}
	found := named[:0]
	for _, r := range named {
		if p.has.mayUse(r) && (!r.Asks() || p.has.permit.opens(Subject{t.host, t.port, r.Upstream}, true)) {
			found = append(found, r)
		} else if r.Inspects() {
			shut := *r
			shut.Methods = []string{""}
			found = append(found, &shut)
		}
	}
	return found
}

// question returns what a person could open, if the request needs that.
func (p *Policy) question(req request, named []*rule) (Subject, bool) {
	subject := Subject{Host: req.host, Port: req.port}
	if named == nil {
		return subject, p.asks
	}
	admits := func(p *Policy) bool {
		if req.method == "" { // a tunnel, or TLS whose requests come here one by one
			return len(p.usable(req.target)) > 0
		}
		_, err := p.judge(req)
		return err == nil
	}
	if !slices.ContainsFunc(named, (*rule).Asks) || admits(p) {
		return subject, false
	}
	for _, r := range named {
		subject.Upstream = r.Upstream
		if r.Asks() && admits(p.with(clearance{p.has.programs, &permit{Subject: subject, listed: true}})) {
			return subject, true
		}
	}
	return subject, false
}
