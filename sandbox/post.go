package sandbox

import (
	"sync"
	"time"
)

// reliefAfter spaces the looks at a job. Each wakes a thread, so they must be far
// rarer than checks.
const reliefAfter = 20 * time.Millisecond

// A post is where one goroutine at a time waits for events. That one may do a job
// itself, since waking another thread costs a fifth of a check. If two looks find it at
// the same job, another goroutine takes the post.
type post struct {
	// relieve starts that goroutine.
	relieve func()

	mu      sync.Mutex
	reliefs int
	jobs    int
	current int // the holder's job, or 0
	watched bool
}

// take returns what tells its caller whether the post is still its own.
func (p *post) take() (held func() bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	before := p.reliefs
	return func() bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.reliefs == before
	}
}

// do is for the holder alone, which may have lost the post afterwards.
func (p *post) do(job func()) {
	p.mu.Lock()
	p.jobs++
	own := p.jobs
	if p.current = own; !p.watched {
		p.watch()
	}
	p.mu.Unlock()
	job()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.current == own {
		p.current = 0
	}
}

// watch is called with mu held, and a job under way.
func (p *post) watch() {
	seen := p.current
	p.watched = true
	time.AfterFunc(reliefAfter, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		switch p.watched = false; p.current {
		case 0:
		case seen:
			p.current = 0
			p.reliefs++
			p.relieve()
		default:
			p.watch()
		}
	})
}
