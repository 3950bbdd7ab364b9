package core

import (
	"context"
	"time"

	"agent-supervisor/internal/core/runner"
)

// A builtBox is a session's sandbox with what it was built from. It never changes,
// so a request may use it without the session's turn.
type builtBox struct {
	*liveBox
	gen  *generation
	spec runner.Spec
}

// takePlace waits for the session's turn. An attempt that goes beside commands
// takes instead the sandbox that they have, if that was made ready under gen.
func (a *attempt) takePlace(ctx context.Context, gen *generation) error {
	const lookAgain = 10 * time.Millisecond // for the request that has the turn may be building one
	for a.beside && ctx.Err() == nil {
		if built := a.session.built.Load(); built != nil && built.gen == gen && built.Alive() && a.p.current.Load() == gen {
			a.built = built
			return nil
		}
		select {
		case a.session.turn <- struct{}{}:
			a.hasTurn = true
			return nil
		case <-time.After(lookAgain):
		}
	}
	err := a.session.takeTurn(ctx)
	a.hasTurn = err == nil
	return err
}
