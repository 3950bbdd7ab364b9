package approval

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"sync"
	"time"

	"agent-supervisor/internal/fault"
)

// A Queue holds the requests that wait for a person. The zero value is ready.
type Queue struct {
	mu      sync.Mutex
	waiting []*entry
	closed  bool
}

type entry struct {
	request Request
	answer  chan Answer // receives once, from whoever removes the entry
}

// Terms says how a request waits.
type Terms struct {
	Timeout time.Duration
	// Limit is the most requests of one channel that may wait, so that a flood
	// on one channel leaves room for the others.
	Limit int
	// Announce, if set, is called once the request can be answered. Its context
	// ends when the request is settled.
	Announce func(ctx context.Context, r Request)
}

// Approver returns an Approver that waits in the queue.
func (q *Queue) Approver(terms Terms) Approver {
	return Func(func(ctx context.Context, r Request) Answer { return q.wait(ctx, r, terms) })
}

func (q *Queue) wait(ctx context.Context, r Request, terms Terms) Answer {
	r.Expires = time.Now().Add(terms.Timeout)
	e := &entry{request: r, answer: make(chan Answer, 1)}
	if refusal := q.add(e, terms.Limit); refusal != "" {
		return Answer{Reason: refusal}
	}
	waiting, settled := context.WithDeadline(ctx, r.Expires)
	defer settled()
	stop := context.AfterFunc(waiting, func() {
		answer := Expiry(terms.Timeout)
		if ctx.Err() != nil {
			answer = Answer{Reason: "the request was withdrawn before anybody answered"}
		}
		q.take(answer, func(other Request) bool { return other.ID == r.ID })
	})
	defer stop()
	if terms.Announce != nil {
		terms.Announce(waiting, r)
	}
	return <-e.answer
}

const stopping = "the service is stopping"

func (q *Queue) add(e *entry, limit int) (refusal string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return stopping
	}
	count := 0
	for _, other := range q.waiting {
		if other.request.Channel == e.request.Channel {
			count++
		}
	}
	if count >= limit {
		return fmt.Sprintf("%d requests already wait for approval (service.max_queue)", count)
	}
	q.waiting = append(q.waiting, e)
	return ""
}

// take settles a request. Only the first call for it finds it.
func (q *Queue) take(answer Answer, is func(Request) bool) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	i := slices.IndexFunc(q.waiting, func(e *entry) bool { return is(e.request) })
	if i < 0 {
		return false
	}
	q.waiting[i].answer <- answer
	q.waiting = slices.Delete(q.waiting, i, i+1)
	return true
}

// Answer settles a waiting request.
func (q *Queue) Answer(id string, answer Answer) error {
	if !q.take(answer, func(r Request) bool { return r.ID == id }) {
		return fault.Errorf("nothing with the id %.64q waits for approval", id).
			Hint("it may have been answered or have expired; see: supervisor approvals list")
	}
	return nil
}

// AnswerShown is Answer for the request that has a Digest, and for no other.
func (q *Queue) AnswerShown(id, digest string, answer Answer) error {
	if !q.take(answer, func(r Request) bool { return r.ID == id && digest != "" && r.Digest() == digest }) {
		return fault.Errorf("what waits under the id %.64q is not what was shown", id).Hint("look at it again")
	}
	return nil
}

// Digest stands for all of a request.
func (r Request) Digest() string {
	whole, err := json.Marshal(r)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(whole))
}

// List returns the waiting requests, oldest first.
func (q *Queue) List() []Request {
	q.mu.Lock()
	defer q.mu.Unlock()
	requests := make([]Request, len(q.waiting))
	for i, e := range q.waiting {
		requests[i] = e.request
	}
	return requests
}

// Close declines what waits, and all that comes later.
func (q *Queue) Close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, e := range q.waiting {
		e.answer <- Answer{Reason: stopping}
	}
	q.waiting, q.closed = nil, true
}
