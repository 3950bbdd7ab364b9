package ration

import (
	"fmt"
	"log/slog"
	"time"

	"agent-supervisor/audit"
)

// A sender's first refusal has a small record at once. Later ones are counted, and
// recorded at intervals that double for as long as they go on.
const firstInterval, longestInterval = time.Minute, time.Hour

type refusals struct {
	last     audit.Record // its Count is those that wait
	interval time.Duration
	timer    *time.Timer
}

func (b *Book) noteRefusal(r audit.Record, why error) {
	sender := senderOf(r)
	note := audit.Record{
		Event: audit.EventDenied, Agent: fmt.Sprintf("%.200s", r.Agent), Channel: r.Channel, Sender: r.Sender, Person: r.Person, Trust: r.Trust,
		Command: fmt.Sprintf("%.100s", r.Command), Clipped: len(r.Command) > 100,
		Decision: "deny", Layer: audit.LayerLimit, Rule: Rule, Reason: why.Error(), Count: r.Count,
	}
	b.mu.Lock()
	known := b.refused[sender]
	if known != nil {
		note.Count = known.last.Count + max(r.Count, 1)
		known.last = note
	} else if !b.closed {
		b.refused[sender] = &refusals{interval: firstInterval, timer: time.AfterFunc(firstInterval, func() { b.flush(sender) })}
	}
	b.mu.Unlock()
	if known == nil {
		b.write(note)
	}
}

func (b *Book) flush(sender string) {
	b.mu.Lock()
	var note audit.Record
	if known := b.refused[sender]; known != nil && known.last.Count > 0 {
		note, known.last, known.interval = known.last, audit.Record{}, min(2*known.interval, longestInterval)
		known.timer.Reset(known.interval)
	} else {
		delete(b.refused, sender)
	}
	b.mu.Unlock()
	if note.Count > 0 {
		b.write(note)
	}
}

// write leaves the last half of the reserve to the service's own records.
func (b *Book) write(note audit.Record) {
	size, most := sizeOf(note), int64(b.options.MaxSize)
	b.mu.Lock()
	fits := b.Size+b.held+size <= most-most/reserveDivisor/2
	if fits {
		b.charge(senderOf(note), size, time.Now())
	}
	b.mu.Unlock()
	if !fits {
		slog.Error("the audit log is full, and a refusal has no record", "reason", note.Reason, "count", max(note.Count, 1))
	} else if err := b.options.Append(note); err != nil {
		slog.Error("cannot record a refusal", "error", err)
	}
}

// Close records the refusals that were only counted so far.
func (b *Book) Close() {
	if b == nil {
		return
	}
	b.mu.Lock()
	all := b.refused
	b.refused, b.closed = nil, true
	b.mu.Unlock()
	for _, known := range all {
		if known.timer.Stop(); known.last.Count > 0 {
			b.write(known.last)
		}
	}
}
