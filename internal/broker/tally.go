package broker

import (
	"context"
	"log/slog"
	"net/netip"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/store"
)

// In each window, a rule gets a record for the first few refusals of its first
// few senders. The rest are counted, and recorded as sums when the window ends.
const (
	window       = time.Minute
	namedSenders = 10
	singleOnes   = 3
)

// A Tally records one channel's refusals and counts its traffic, in space that
// does not grow with a flood.
type Tally struct {
	channel string
	log     core.Recorder
	store   *store.Store

	saving sync.Mutex // makes a save wait for the one in progress

	mu      sync.Mutex
	unsaved map[string]store.Traffic     // by day
	floods  map[string]map[string]*flood // by rule or route, then sender
	timer   *time.Timer
}

type flood struct {
	seen int64
	last audit.Record
}

// NewTally returns the tally of the named channel.
func NewTally(channel string, log core.Recorder, s *store.Store) *Tally {
	return &Tally{channel: channel, log: log, store: s, unsaved: map[string]store.Traffic{}, floods: map[string]map[string]*flood{}}
}

// Count counts a message that was taken.
func (t *Tally) Count() { t.Add(store.Traffic{Messages: 1}) }

// Add counts traffic that needs no record from here.
func (t *Tally) Add(traffic store.Traffic) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.add(traffic)
}

func (t *Tally) add(traffic store.Traffic) {
	day := store.Today()
	t.unsaved[day] = t.unsaved[day].Plus(traffic)
	if t.timer == nil {
		t.timer = time.AfterFunc(window, t.Flush)
	}
}

// Refuse notes a refusal. The sender is "" if it is not known.
func (t *Tally) Refuse(rule, sender, reason string) {
	t.refuse(rule, sender, audit.Record{Rule: rule, Sender: sender, Reason: reason})
}

// RefuseRoute notes a role's refusal of one of the socket's routes. Each route is counted
// apart, so that a flood of one hides no attempt at another.
func (t *Tally) RefuseRoute(route, sender, reason string) {
	t.refuse(route, sender, audit.Record{Rule: core.RuleRole, Sender: sender, Reason: reason})
}

// RefuseStranger notes a refusal of somebody who is known only by their address.
func (t *Tally) RefuseStranger(rule string, peer netip.AddrPort, reason string) {
	address := peer.Addr().Unmap().WithZone("")
	from := netip.AddrPortFrom(address, peer.Port()).String()
	t.refuse(rule, "@"+address.String(), audit.Record{Rule: rule, Reason: reason, Detail: map[string]string{"peer": from}})
}

func (t *Tally) refuse(kind, sender string, r audit.Record) {
	r.Event, r.Channel, r.Decision, r.Layer = audit.EventDenied, t.channel, "deny", audit.LayerChannel
	if record, single := t.note(kind, sender, r); single {
		t.write(record)
	}
}

func (t *Tally) note(kind, sender string, r audit.Record) (record audit.Record, single bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.add(store.Traffic{Refusals: 1})
	if t.floods[kind] == nil {
		t.floods[kind] = map[string]*flood{}
	}
	senders := t.floods[kind]
	if senders[sender] == nil && len(senders) >= namedSenders {
		sender, r.Sender, r.Detail = "", "", nil
	}
	if senders[sender] == nil {
		senders[sender] = &flood{}
	}
	f := senders[sender]
	f.seen++
	if f.last = r; r.Detail != nil {
		f.last.Reason += ", from " + r.Detail["peer"]
	}
	return f.last, f.seen <= singleOnes
}

// write does not wait for the disk: the refusal stands with or without a record.
func (t *Tally) write(record audit.Record) {
	if err := t.log.AppendUnsynced(record); err != nil {
		slog.Error("cannot record a refusal", "channel", t.channel, "error", err)
	}
}

// Flush ends the window: it records the sums and saves the counts.
func (t *Tally) Flush() {
	t.mu.Lock()
	floods := t.floods
	if t.timer != nil {
		t.timer.Stop()
	}
	t.floods, t.timer = map[string]map[string]*flood{}, nil
	t.mu.Unlock()
	for _, senders := range floods {
		for _, f := range senders {
			if f.last.Count = f.seen - singleOnes; f.last.Count > 0 {
				t.write(f.last)
			}
		}
	}
	t.Save()
}

// Save brings the stored counts up to date.
func (t *Tally) Save() {
	t.saving.Lock()
	defer t.saving.Unlock()
	t.mu.Lock()
	unsaved := t.unsaved
	t.unsaved = map[string]store.Traffic{}
	t.mu.Unlock()
	if traffic, ok := unsaved[store.Today()]; ok {
		if err := t.store.AddTraffic(context.Background(), t.channel, traffic); err != nil {
			slog.Error("cannot save a channel's counts", "channel", t.channel, "error", err)
		}
	}
}
