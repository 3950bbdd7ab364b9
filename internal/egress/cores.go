package egress

import (
	"runtime"
	"sync"
	"time"
)

// calmAfter keeps changes rare, since each stops the process for a moment.
const calmAfter = 50 * time.Millisecond

// The weights of work. More than light in all gets every core.
const (
	light = 1
	heavy = 2
)

// cores keeps the process to one core while it has one light piece of work. net/http
// hands a request from goroutine to goroutine, and with a core to spare each hand-over
// wakes a thread, which costs more than the step. A nil one does nothing.
type cores struct {
	// spread gives the process all cores, or one.
	spread func(all bool)

	mu   sync.Mutex
	load int
	wide bool
	calm *time.Timer
}

// ownCores is for a process that does nothing else.
func ownCores() *cores {
	most := runtime.GOMAXPROCS(1)
	return &cores{spread: func(all bool) {
		if all {
			runtime.GOMAXPROCS(most)
		} else {
			runtime.GOMAXPROCS(1)
		}
	}}
}

// take counts some work until done is called.
func (c *cores) take(weight int) (done func()) {
	if c == nil {
		return func() {}
	}
	c.change(weight)
	return func() { c.change(-weight) }
}

func (c *cores) change(by int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := c.load
	switch c.load += by; {
	case c.load > light && !c.wide:
		c.wide = true
		c.spread(true)
	case c.load <= light && before > light && c.calm == nil:
		c.calm = time.AfterFunc(calmAfter, c.narrow)
	case c.load <= light && before > light:
		c.calm.Reset(calmAfter)
	}
}

func (c *cores) narrow() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.load <= light && c.wide {
		c.wide = false
		c.spread(false)
	}
}
