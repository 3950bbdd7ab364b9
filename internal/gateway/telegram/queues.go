package telegram

import (
	"context"
	"maps"
	"slices"
	"sync"
)

// queues runs each conversation's tasks in the order they came. The zero value
// is ready.
type queues struct {
	mu   sync.Mutex
	busy map[conversation]*queue
}

type queue struct {
	// tasks starts with the one that runs.
	tasks []func()
	// ctx is shared by the tasks added since the last stop.
	ctx    context.Context
	cancel context.CancelCauseFunc
}

// add queues a task, unless limit are waiting. If the conversation was idle, it
// returns the work that empties the queue, which the caller must start.
func (q *queues) add(ctx context.Context, c conversation, limit int, task func(context.Context)) (work func(), full bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.busy == nil {
		q.busy = map[conversation]*queue{}
	}
	if q.busy[c] == nil {
		q.busy[c] = &queue{}
		work = func() {
			for next := func() { task(ctx) }; next != nil; next = q.advance(c) {
				next()
			}
		}
	}
	current := q.busy[c]
	if len(current.tasks) > limit {
		return nil, true
	}
	if current.ctx == nil || current.ctx.Err() != nil {
		current.ctx, current.cancel = context.WithCancelCause(ctx)
	}
	ctx = current.ctx
	current.tasks = append(current.tasks, func() { task(ctx) })
	return work, false
}

// advance drops the task that has ended, and returns the next or nil.
func (q *queues) advance(c conversation) func() {
	q.mu.Lock()
	defer q.mu.Unlock()
	current := q.busy[c]
	if current.tasks = current.tasks[1:]; len(current.tasks) == 0 {
		current.cancel(nil)
		delete(q.busy, c)
		return nil
	}
	return current.tasks[0]
}

// stop cancels a conversation's running task and drops the rest. It reports
// whether there was any.
func (q *queues) stop(c conversation) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	current := q.busy[c]
	if current == nil || current.ctx.Err() != nil {
		return false
	}
	current.cancel(errStopped)
	current.tasks = current.tasks[:1]
	return true
}

func (q *queues) active() []conversation {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.Collect(maps.Keys(q.busy))
}
