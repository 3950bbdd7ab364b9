package core

import (
	"context"
	"reflect"

	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/fault"
	"agent-supervisor/policy"
)

var errRevoked = fault.New("the configuration changed what this program may do").Hint("start it again")

// whileAllowed returns a context that ends when a reload would decide the
// attempt or a running child more strictly, or build its sandbox differently.
// Without it a program that has no timeout would keep what was taken away.
func (a *attempt) whileAllowed(ctx context.Context, verdict policy.Verdict) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	first, built := a.built.gen, a.built.spec
	go func() {
		for gen := first; ; {
			select {
			case <-ctx.Done():
				return
			case <-gen.replaced:
			}
			if gen = a.p.current.Load(); !a.stillAllowed(built, gen, verdict) {
				cancel(errRevoked)
			}
		}
	}()
	return ctx, func() { cancel(nil) }
}

func (a *attempt) stillAllowed(built runner.Spec, now *generation, verdict policy.Verdict) bool {
	agent, err := now.config.AgentOf(a.caller)
	if err != nil {
		return false
	}
	if again, err := a.decide(agent); err != nil || again.Decision < verdict.Decision || !a.children.stillAllowed(agent) {
		return false
	}
	spec, err := a.p.agentSpec(now, agent)
	return err == nil && reflect.DeepEqual(built, spec)
}
