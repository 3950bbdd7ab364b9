package broker

import (
	"context"
	"sync"

	"agent-supervisor/internal/who"
)

// turns lets one task at a time work in each session. The zero value is ready.
type turns struct {
	mu       sync.Mutex
	sessions map[who.Caller]*turn
}

type turn struct {
	taken chan struct{}
	users int // guarded by turns.mu
}

// take waits for the session's turn, which lasts until end is called.
func (t *turns) take(ctx context.Context, session who.Caller) (end func(), err error) {
	session = session.Owner()
	current := t.count(session, +1)
	select {
	case current.taken <- struct{}{}:
		return func() {
			<-current.taken
			t.count(session, -1)
		}, nil
	case <-ctx.Done():
		t.count(session, -1)
		return nil, context.Cause(ctx)
	}
}

// count changes the number of a session's users, and drops one that has none.
func (t *turns) count(session who.Caller, change int) *turn {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sessions == nil {
		t.sessions = map[who.Caller]*turn{}
	}
	current := t.sessions[session]
	if current == nil {
		current = &turn{taken: make(chan struct{}, 1)}
		t.sessions[session] = current
	}
	if current.users += change; current.users == 0 {
		delete(t.sessions, session)
	}
	return current
}
