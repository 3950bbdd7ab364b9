package sandbox

import "sync"

// maxResting is how many goroutines a crew keeps between jobs.
const maxResting = 4

// A crew runs jobs at once, as a WaitGroup does, but on goroutines that it has used
// before. A new one would grow its stack several times for each check.
type crew struct {
	sync.WaitGroup

	mu      sync.Mutex
	resting []chan func()
	over    bool
}

func (c *crew) Go(job func()) {
	c.Add(1)
	c.mu.Lock()
	defer c.mu.Unlock()
	if last := len(c.resting) - 1; last >= 0 {
		c.resting[last] <- job
		c.resting = c.resting[:last]
		return
	}
	go func() {
		for next := make(chan func(), 1); job != nil; job = <-next {
			job()
			c.rest(next)
			c.Done()
		}
	}()
}

func (c *crew) rest(next chan func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.over || len(c.resting) == maxResting {
		next <- nil
		return
	}
	c.resting = append(c.resting, next)
}

// dismiss waits for all jobs, and lets the goroutines go.
func (c *crew) dismiss() {
	c.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, next := range c.resting {
		next <- nil
	}
	c.resting, c.over = nil, true
}
