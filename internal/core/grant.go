package core

import (
	"context"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

var (
	errGrantRevoked = fault.New("the configuration took away something that this request was granted").Hint("send it again")
	errGrantHeld    = fault.New("this route's agent has changed, and the change is not accepted yet").
			Hint("the operator can run: supervisor policy proposals")
)

// A lease is a grant that a request in progress relies on.
type lease struct {
	origin who.Caller
	grant  config.Grant
	cancel context.CancelCauseFunc
}

// Grant applies the routes to a request. Its context ends as soon as a reload
// grants less, so that a revocation reaches what waits or runs too.
func (p *Pipeline) Grant(ctx context.Context, origin who.Caller) (_ context.Context, _ config.Grant, done func(), _ error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := &lease{origin: origin, grant: p.Config().Grant(origin)}
	if l.grant.Refused {
		return ctx, l.grant, nil, errGrantHeld
	}
	ctx, l.cancel = context.WithCancelCause(ctx)
	p.leases[l] = struct{}{}
	l.check(p.Config())
	return ctx, l.grant, func() {
		l.cancel(nil)
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.leases, l)
	}, nil
}

func (l *lease) check(cfg *config.Config) {
	if !cfg.Channels.Serve(l.origin) || !cfg.Grant(l.origin).Covers(l.grant) {
		l.cancel(errGrantRevoked)
	}
}
