// Package ration keeps the audit log within audit.max_size without dropping anything
// from it. It refuses records instead, and with them the requests that need them.
//
// A sender may have written, of late, as much as there is room left. So a flood stops at
// half of the room, and nobody who writes less than the flooder is refused before them.
package ration

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"strings"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// Rule is that of a refusal's record.
const Rule = "audit.max_size"

const (
	// memory is the time in which what a sender wrote fades to 1/e, unless retention is shorter.
	memory = 7 * 24 * time.Hour
	// reserveDivisor sets a part aside for the records that are never refused.
	reserveDivisor = 16
	// longestDelay is that of a sender who is about to be refused.
	longestDelay = 100 * time.Millisecond
	// framing is what the log adds to a record, and block what a file takes at least.
	framing, block = 200, 4096
)

// Options is what a Book works on.
type Options struct {
	// Dir is the log's folder.
	Dir       string
	MaxSize   config.Size
	Retention time.Duration
	// Prune applies the retention, and Append writes past the Book.
	Prune  func() error
	Append func(audit.Record) error
}

// A Book is the account of who has written how much. With no MaxSize it is nil, and
// admits everything.
type Book struct {
	options   Options
	measuring sync.Mutex

	mu sync.Mutex
	state
	// promised has the room that is held for the end of each command and task that began.
	promised map[string]int64
	held     int64
	// unseen counts the records before state.Seq that were not this process's.
	unseen  int64
	loaded  uint64
	tidied  time.Time
	refused map[string]*refusals
	closed  bool
}

// use is how much a sender has written, as it had faded by a time.
type use struct {
	Bytes float64   `json:"bytes"`
	At    time.Time `json:"at"`
}

func (b *Book) usedBy(sender string, now time.Time) int64 {
	u, span := b.Senders[sender], min(memory, cmp.Or(b.options.Retention, memory))
	faded := u.Bytes * math.Exp(-max(now.Sub(u.At), 0).Seconds()/span.Seconds())
	return min(int64(faded), b.Size)
}

func (b *Book) charge(sender string, bytes int64, now time.Time) {
	if b.Size += bytes; sender != "" {
		b.Senders[sender] = use{float64(b.usedBy(sender, now) + bytes), now}
	}
}

func (b *Book) room() int64 {
	most := int64(b.options.MaxSize)
	return most - most/reserveDivisor - b.Size - b.held
}

// senderOf names who pays for a record. A person pays for all of their channels, and
// all whom a channel turns away pay together. The service's own records have no sender.
func senderOf(r audit.Record) string {
	channel := r.Channel
	if channel == config.ChannelMCP {
		channel = config.ChannelSocket
	}
	switch {
	case channel == "":
		return ""
	case r.Sender == "" || strings.HasPrefix(r.Rule, "gate/") && r.Layer == audit.LayerChannel || r.Event == audit.EventPairing:
		return "strangers on " + channel
	}
	return cmp.Or(r.Person, channel+":"+r.Sender)
}

func sizeOf(r audit.Record) int64 {
	line, _ := json.Marshal(r) // a record always encodes
	return int64(len(line)) + framing + inBlocks(r.KeptBytes) + outputOf(r)
}

// outputOf returns what the file will take in which a record's streams are to be kept.
func outputOf(r audit.Record) (size int64) {
	for _, s := range r.Streams {
		size += framing + int64(len(s.Head)+len(s.Tail))
	}
	return inBlocks(size)
}

func inBlocks(size int64) int64 { return (size + block - 1) / block * block }

// begins and ends return what pairs the first record of a command or task with its last.
func begins(r audit.Record) (key string, _ bool) {
	return r.ID, r.Event == audit.EventStarted || r.Event == audit.EventTask && r.Status == audit.TaskStarted
}

func ends(r audit.Record) (key string, _ bool) {
	return r.ID, r.Event == audit.EventResult || r.Event == audit.EventTask && r.Status != audit.TaskStarted && r.Status != audit.TaskCall
}

// share is how many times the room a record's sender may have written, or 0 for any amount.
func share(r audit.Record) int64 {
	switch r.Event {
	case audit.EventService:
		if r.Detail["via"] == "console" { // any user can ask for a link, and sign in with it
			return 2
		}
		return 0
	case audit.EventPolicy, audit.EventDegraded, audit.EventAlert:
		return 0
	case audit.EventApproval, audit.EventPairing: // an answer or a revocation must get through
		if r.Status != "waiting" {
			return 0
		}
	case audit.EventSignal, audit.EventSession, audit.EventWorkspace, audit.EventMemory:
		// One who is refused can still tidy up, and anybody else can always stop them.
		if byAnother(r) {
			return 0
		}
		return 2
	}
	return 1
}

// byAnother reports whether a record's approver is somebody other than who pays for it.
func byAnother(r audit.Record) bool {
	by := who.ParseFrom(r.Approver)
	return r.Approver != "" && senderOf(audit.Record{Channel: by.Channel, Sender: by.Sender, Person: r.ApprovedBy}) != senderOf(r)
}

// Admit charges a record that is about to be written, or refuses it. It takes from a result
// the output that there is no room for. Whoever can should wait for the delay first.
func (b *Book) Admit(record *audit.Record) (delay time.Duration, _ error) {
	if b == nil {
		return 0, nil
	}
	b.measure(false)
	if len(record.Streams) > 0 && !b.keeps(*record, outputOf(*record)) {
		detail := map[string]string{"output_lost": "it is beyond the sender's share of " + Rule}
		maps.Copy(detail, record.Detail)
		record.Streams, record.Detail = nil, detail
	}
	r := *record
	size := sizeOf(r)
	delay, ok := b.admit(r, size)
	if !ok && b.tidy() {
		delay, ok = b.admit(r, size)
	}
	if ok {
		return delay, nil
	}
	why := fmt.Errorf("%s has written its share of the audit log, which has %s of %v left", senderOf(r), rounded(b.Room()), b.options.MaxSize)
	b.noteRefusal(r, why)
	return 0, fault.Busy.Of(fault.Wrap(why).Hint("try again later; an operator can raise audit.max_size, or shorten audit.retention"))
}

func (b *Book) admit(r audit.Record, size int64) (delay time.Duration, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	sender, now, needed := senderOf(r), time.Now(), size
	first, isFirst := begins(r)
	if isFirst {
		needed *= 2 // its result repeats the command
	}
	last, isLast := ends(r)
	if promised, began := b.promised[last]; isLast && began {
		b.held -= promised
		delete(b.promised, last)
	} else if times := share(r); times > 0 && sender != "" {
		used, allowed := b.usedBy(sender, now)+needed, times*(b.room()-needed)
		if used > allowed {
			return 0, false
		}
		delay = time.Duration(max(2*float64(used)/float64(allowed)-1, 0) * float64(longestDelay))
	}
	if isFirst {
		b.held += size - b.promised[first]
		b.promised[first] = size
	}
	b.charge(sender, size, now)
	return delay, true
}

// keeps reports whether there is room for the output of the command that a record
// ends. If so, that room is held until the record is admitted.
func (b *Book) keeps(r audit.Record, bytes int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, began := b.promised[r.ID]; !began || b.usedBy(senderOf(r), time.Now())+bytes > b.room()-bytes {
		return false
	}
	b.promised[r.ID] += bytes
	b.held += bytes
	return true
}

// Room returns how much senders can still write between them.
func (b *Book) Room() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return max(b.room(), 0)
}

func rounded(bytes int64) config.Size {
	if bytes >= 10<<20 {
		return config.Size(bytes >> 20 << 20)
	}
	return config.Size(bytes >> 10 << 10)
}

// tidy lets retention make room, now and then. A log that takes no records signs no
// checkpoint, and so would never be pruned.
func (b *Book) tidy() bool {
	b.mu.Lock()
	due := time.Since(b.tidied) >= min(time.Minute, cmp.Or(b.options.Retention/4, time.Minute))
	if due {
		b.tidied = time.Now()
	}
	b.mu.Unlock()
	if due {
		if b.options.Retention > 0 {
			// The first may only close the segment that the second removes. The log reports a failure.
			_, _ = b.options.Prune(), b.options.Prune()
		}
		b.measure(true)
	}
	return due
}
