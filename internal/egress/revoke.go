package egress

import (
	"context"
	"errors"
	"sync"
	"time"
)

// revokeGrace is how long a revoked request has to tell its program why it ends.
const revokeGrace = 200 * time.Millisecond

var errRevoked = errors.New("the rule or grant that allowed the connection is no longer in force")

// A use is a request or tunnel in progress.
type use struct {
	client *client
	admits func(*Policy) bool
	cancel context.CancelCauseFunc
	ended  chan struct{}
}

// whileAdmitted returns a context that ends with parent, or when a policy other
// than the judging one is in force and admits says no to it. The caller calls done
// once nothing more passes.
func (c *client) whileAdmitted(parent context.Context, judging *Policy, admits func(*Policy) bool) (ctx context.Context, done func()) {
	p := c.proxy
	ctx, cancel := context.WithCancelCause(parent)
	u := &use{c, func(next *Policy) bool { return admits(next.with(judging.has)) }, cancel, make(chan struct{})}
	p.mu.Lock()
	p.uses[u] = struct{}{}
	p.mu.Unlock()
	// A review may have come and gone since the request was judged.
	if now := p.options.policy(); now != judging && !u.admits(now) {
		cancel(errRevoked)
	}
	return ctx, sync.OnceFunc(func() {
		cancel(nil)
		p.mu.Lock()
		delete(p.uses, u)
		p.mu.Unlock()
		close(u.ended)
	})
}

// review ends what the policy now in force does not admit, and waits for that.
func (p *proxy) review() {
	policy := p.options.policy()
	var ending sync.WaitGroup
	p.mu.Lock()
	for u := range p.uses {
		ending.Go(func() {
			if !u.admits(policy) {
				u.revoke()
			}
		})
	}
	p.mu.Unlock()
	ending.Wait()
}

func (u *use) revoke() {
	u.cancel(errRevoked)
	// A program that has stopped reading must not hold up a reload.
	defer time.AfterFunc(revokeGrace, func() { _ = u.client.Close() }).Stop()
	<-u.ended
}
