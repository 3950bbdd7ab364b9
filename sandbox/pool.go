package sandbox

import (
	"context"
	"time"
)

// refillPause lets a taker's command finish before the pool competes with it
// for the processors.
const refillPause = 5 * time.Millisecond

// Pool keeps sandboxes of one spec built ahead of need. It is safe for
// concurrent use.
type Pool struct {
	manager *Manager
	spec    Spec
	ready   chan *Sandbox
	wanted  chan struct{}
	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	done    chan struct{}
}

// NewPool starts to build size sandboxes in the background. A spec with a
// stage is never built ahead, since only one sandbox can hold the stage.
func NewPool(m *Manager, spec Spec, size int) *Pool {
	if spec.Stage != "" || spec.RepositoryStage != "" || size < 0 {
		size = 0
	}
	p := &Pool{manager: m, spec: spec, ready: make(chan *Sandbox, size), wanted: make(chan struct{}, 1), done: make(chan struct{})}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	go p.refill()
	return p
}

// Take returns a sandbox that has never been used, building one if none is
// ready. The caller closes it.
func (p *Pool) Take(ctx context.Context) (*Sandbox, error) {
	if p.ctx.Err() != nil {
		return nil, ErrClosed
	}
	defer func() {
		select {
		case p.wanted <- struct{}{}:
		default:
		}
	}()
	for {
		select {
		case s := <-p.ready:
			if s.Alive() {
				return s, nil
			}
			go s.Close() // the manager removes what is left
		default:
			return p.manager.Start(ctx, p.spec)
		}
	}
}

// refill tops the pool up after each Take. After a failure it waits for the
// next, which meets the same error and can report it.
func (p *Pool) refill() {
	defer close(p.done)
	for {
		for len(p.ready) < cap(p.ready) && p.ctx.Err() == nil {
			// Close waits for this: libcontainer leaves a descriptor to the
			// garbage collector when a start is cut short.
			s, err := p.manager.Start(context.WithoutCancel(p.ctx), p.spec)
			if err != nil {
				break
			}
			p.ready <- s
		}
		select {
		case <-p.wanted:
			time.Sleep(refillPause)
		case <-p.ctx.Done():
			return
		}
	}
}

// Close removes the sandboxes that were not taken.
func (p *Pool) Close() {
	p.cancel()
	<-p.done
	for {
		select {
		case s := <-p.ready:
			_ = s.Close() // the manager removes what is left
		default:
			return
		}
	}
}
