package approval

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"agent-supervisor/internal/who"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// enqueue returns once the request waits.
func enqueue(ctx context.Context, q *Queue, r Request, timeout time.Duration) <-chan Answer {
	answer, queued := make(chan Answer, 1), make(chan struct{})
	terms := Terms{Timeout: timeout, Limit: 1, Announce: func(context.Context, Request) { close(queued) }}
	go func() { answer <- q.Approver(terms).Approve(ctx, r) }()
	<-queued
	return answer
}

func TestAnApprovalIsUsedOnce(t *testing.T) {
	var q Queue
	answer := enqueue(t.Context(), &q, Request{ID: "a"}, time.Hour)
	var taken atomic.Int32
	var racers sync.WaitGroup
	for range 20 {
		racers.Go(func() {
			if q.Answer("a", Answer{Choice: Once}) == nil {
				taken.Add(1)
			}
		})
	}
	racers.Wait()
	if got := <-answer; got.Choice != Once || taken.Load() != 1 || len(q.List()) != 0 {
		t.Errorf("answer %+v, taken %d times", got, taken.Load())
	}
}

func TestNoAnswerMeansNo(t *testing.T) {
	var q Queue
	ctx, cancel := context.WithCancel(t.Context())
	expired := enqueue(t.Context(), &q, Request{ID: "a", Caller: who.Caller{Channel: "a"}}, time.Millisecond)
	withdrawn := enqueue(ctx, &q, Request{ID: "b", Caller: who.Caller{Channel: "b"}}, time.Hour)
	stopped := enqueue(t.Context(), &q, Request{ID: "c", Caller: who.Caller{Channel: "c"}}, time.Hour)
	got := map[string]Answer{"max_queue": q.Approver(Terms{Timeout: time.Hour, Limit: 1}).Approve(t.Context(), Request{Caller: who.Caller{Channel: "c"}})}
	cancel()
	got["approval_timeout"], got["withdrawn"] = <-expired, <-withdrawn
	q.Close()
	got["stopping"] = <-stopped
	for want, answer := range got {
		if answer.Choice != No || !strings.Contains(answer.Reason, want) {
			t.Errorf("got %+v, want no with %q", answer, want)
		}
	}
}

func TestDescribeShowsEverythingEscaped(t *testing.T) {
	long := strings.Repeat("x", 60000)
	text := Request{Caller: who.Caller{Agent: "a\x1b[2K"}, Command: "ls\n  rule fake\u202e" + long, Content: "one\r\n\x1b[A"}.Describe()
	for _, want := range []string{`a\x1b[2K`, `ls\n  rule fake\u202e` + long, "| one\\r\n  | \\x1b[A"} {
		if !strings.Contains(text, want) {
			t.Errorf("missing %.40q", want)
		}
	}
}
