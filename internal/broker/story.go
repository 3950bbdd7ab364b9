package broker

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/kept"
	"agent-supervisor/internal/who"
)

// Bounds on what a task's records take from the gateway.
const (
	maxKeptText = 30 << 10 // under the log's own limit, which would cut the end off
	maxTokens   = 1 << 30
	maxReason   = 1000
	maxToolList = 200
)

// A story writes the records of one task. The monitor gives the id, the caller, the
// model's name, the numbering and the sums. The texts and counts are what the process
// that talks to the model says, except a socket's prompt and answer, which pass through here.
type story struct {
	b      *Broker
	caller who.Caller
	model  string
	began  time.Time
	// mostCalls is above what the loop makes, retries included.
	mostCalls int

	mu            sync.Mutex
	calls         int
	input, output int64
	ended         bool
}

// beginStory returns once the task's first record is on disk.
func (b *Broker) beginStory(c who.Caller, prompt string) (*story, error) {
	agent, err := b.config().AgentOf(c)
	if err != nil {
		return nil, err
	}
	c.Task = strings.ToLower(rand.Text()[:16])
	s := &story{b: b, caller: c, model: agent.Model.Name, began: time.Now(), mostCalls: 4*agent.MaxSteps + 32}
	r := s.record(audit.TaskStarted)
	r.Prompt = s.describe(&r, prompt)
	return s, b.pipeline.Record(c, r)
}

func (s *story) record(status string) audit.Record {
	return s.caller.Stamp(audit.Record{Event: audit.EventTask, ID: s.caller.Task, Status: status, Model: s.model})
}

// describe gives r a text's size and hash, and returns what is to be kept of it. A text
// with a secret is hashed without that, or the hash would let it be guessed.
func (s *story) describe(r *audit.Record, text string) string {
	if text == "" {
		return ""
	}
	buffer, secret := kept.New(maxKeptText), false
	buffer.Add([]byte(text))
	ends := buffer.Stream("", func(part string) string {
		redacted := s.b.pipeline.RedactLong(part)
		secret = secret || redacted != part
		return redacted
	})
	if r.TextBytes = int64(len(text)); secret {
		text = string(ends.Text())
	}
	sum := sha256.Sum256([]byte(text))
	if r.TextHash = hex.EncodeToString(sum[:]); !s.b.config().Audit.KeepPrompts {
		return ""
	}
	r.Clipped = ends.Omitted > 0
	return string(ends.Text())
}

var errNoTask = fault.Forbidden.Of(errors.New("the request has no task in progress"))

// called records one call of the model.
func (s *story) called(call calls.ModelCall) error {
	if s == nil {
		return errNoTask
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended {
		return errNoTask
	}
	if s.calls++; s.calls > s.mostCalls {
		why := fmt.Errorf("the task called its model more than %d times, which its max_steps does not explain", s.mostCalls)
		s.finish(calls.Outcome{Failure: why.Error()})
		return s.b.pipeline.Refuse(s.caller, ruleClaim, why)
	}
	r := s.record(audit.TaskCall)
	r.InputTokens, r.OutputTokens = min(max(call.InputTokens, 0), maxTokens), min(max(call.OutputTokens, 0), maxTokens)
	r.DurationMS, r.Reason = milliseconds(min(max(call.Took, 0), time.Since(s.began))), s.brief(call.Failure, maxReason)
	if r.Detail = (map[string]string{"call": strconv.Itoa(s.calls)}); call.Tools != "" {
		r.Detail["tools"] = s.brief(call.Tools, maxToolList)
	}
	s.input, s.output = s.input+r.InputTokens, s.output+r.OutputTokens
	return s.b.log.AppendUnsynced(r)
}

// end records the first outcome that it is given.
func (s *story) end(outcome calls.Outcome) {
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		s.finish(outcome)
	}
}

func (s *story) finish(outcome calls.Outcome) {
	s.ended = true
	r := s.record(audit.TaskAnswered)
	switch {
	case outcome.Failure != "":
		r.Status, r.Reason = audit.TaskFailed, s.brief(outcome.Failure, maxReason)
	case outcome.Declined:
		r.Status = audit.TaskDeclined
	}
	r.Answer = s.describe(&r, outcome.Answer)
	r.InputTokens, r.OutputTokens, r.DurationMS = s.input, s.output, milliseconds(time.Since(s.began))
	r.Detail = map[string]string{"calls": strconv.Itoa(min(s.calls, s.mostCalls))}
	// The task is over either way. The failure is counted, and the next start records an interruption.
	_ = s.b.log.AppendUnsynced(r)
}

// brief redacts before it cuts, since half a secret would not be recognised.
func (s *story) brief(text string, limit int) string {
	if text = s.b.pipeline.RedactLong(text[:min(len(text), limit+maxKeptText)]); len(text) > limit {
		return strings.ToValidUTF8(text[:limit], "") + "…"
	}
	return text
}

func milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// failure is the outcome of a task that the gateway did not end, for the first reason there is.
func failure(reasons ...error) calls.Outcome {
	return calls.Outcome{Failure: cmp.Or(cmp.Or(reasons...), errors.New("the request ended before there was an answer")).Error()}
}
