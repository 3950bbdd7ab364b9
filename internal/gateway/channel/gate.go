// Package channel holds what the channels share: the gates that a message passes,
// its admission by the monitor, and a port to serve on.
package channel

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"sync"
	"time"
	"unicode/utf8"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
)

// A RateError refuses a message that came too soon.
type RateError struct {
	Limit int
	// Wait is how long it is until a message is taken again.
	Wait time.Duration
	// First marks the one refusal a minute that earns the sender a notice.
	First bool
}

func (e *RateError) Error() string {
	return e.Unwrap().Error()
}

func (e *RateError) Unwrap() error {
	return fault.Errorf("too many messages: the limit is %d a minute", e.Limit).Hintf("try again in %v", e.Wait)
}

// A Gate applies one channel's limits to the senders that it knows. It outlives
// reloads, so each call brings the limits in force.
type Gate struct {
	monitor *link.Line
	channel string

	mu      sync.Mutex
	senders map[string]*recent
	swept   time.Time
}

// recent is a sender's last minute. A token bucket would let twice the limit
// through in the first minute, and earn a notice with every refill.
type recent struct {
	taken   []time.Time
	noticed time.Time
}

// NewGate returns the gate of the named channel.
func NewGate(monitor *link.Line, channel string) *Gate {
	return &Gate{monitor: monitor, channel: channel, senders: map[string]*recent{}}
}

// Count counts a message that was taken.
func (g *Gate) Count() { g.Refuse("", "", "") }

// Refuse has a refusal counted and recorded. The sender is "" if it is not known.
func (g *Gate) Refuse(rule, sender, reason string) {
	// The refusal stands with or without a record.
	_, _ = calls.Tally.Call(context.Background(), g.monitor, calls.Message{Channel: g.channel, Rule: rule, Sender: sender, Reason: reason})
}

// RefuseStranger is Refuse for a request with no known sender. Its record has the address
// that the connection came from, and never one that a header claims.
func (g *Gate) RefuseStranger(r *http.Request, rule, reason string) {
	peer, _ := netip.ParseAddrPort(r.RemoteAddr)
	_, _ = calls.Tally.Call(context.Background(), g.monitor, calls.Message{Channel: g.channel, Rule: rule, Reason: reason, Peer: peer})
}

// Rate counts a message against its sender's limit, or refuses it.
func (g *Gate) Rate(limits config.Gates, sender string) *RateError {
	refusal := g.take(*limits.Rate, sender)
	if refusal != nil {
		g.Refuse(calls.RuleRate, sender, fmt.Sprintf("over %d messages a minute", refusal.Limit))
	}
	return refusal
}

func (g *Gate) take(limit int, sender string) *RateError {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := time.Now()
	past := func(t time.Time) bool { return now.Sub(t) >= time.Minute }
	if past(g.swept) {
		g.swept = now
		maps.DeleteFunc(g.senders, func(_ string, r *recent) bool { return past(r.taken[len(r.taken)-1]) })
	}
	r := g.senders[sender]
	if r == nil {
		r = &recent{}
		g.senders[sender] = r
	}
	for len(r.taken) > 0 && past(r.taken[0]) {
		r.taken = r.taken[1:]
	}
	if len(r.taken) < limit {
		r.taken = append(r.taken, now)
		return nil
	}
	wait := time.Minute - now.Sub(r.taken[len(r.taken)-limit])
	refusal := &RateError{Limit: limit, Wait: (wait + time.Second - 1).Truncate(time.Second), First: past(r.noticed)}
	if refusal.First {
		r.noticed = now
	}
	return refusal
}

// Size is the last gate: a message that passes it counts as taken.
func (g *Gate) Size(limits config.Gates, sender, text string) error {
	if n := utf8.RuneCountInString(text); n > *limits.MaxChars {
		reason := fmt.Sprintf("the message has %d characters, and the limit is %d", n, *limits.MaxChars)
		g.Refuse(calls.RuleSize, sender, reason)
		return fault.New(reason).Hint("send less at once, or raise the channel's max_chars")
	}
	g.Count()
	return nil
}
