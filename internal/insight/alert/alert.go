// Package alert notices when records of some kind come faster than [[alerts]] allows.
package alert

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/insight"
)

// A Firing is the beginning of a burst.
type Firing struct {
	Alert config.Alert
	// Record is the alert's own, which is yet to be written.
	Record audit.Record
	// After is the record before the first that it counts.
	After uint64
}

// A Watcher follows the records. The zero value watches for nothing.
type Watcher struct {
	mu      sync.Mutex
	watches []*watch
}

type watch struct {
	config.Alert
	filter audit.Filter
	// recent has the fewest of the latest matches that make up Count, and total their sum.
	recent []match
	total  int64
	// over is the last time that a match found the count reached. A burst lasts until
	// Within has passed without one.
	over time.Time
}

type match struct {
	time  time.Time
	seq   uint64
	count int64
}

// filterOf returns an alert's when as the log takes it.
func filterOf(when config.Records) (audit.Filter, error) {
	return insight.Query{
		Denials: when.Denials, Event: when.Event, Layer: when.Layer, Rule: when.Rule, Agent: when.Agent, Channel: when.Channel, Sender: when.Sender,
		Person: when.Person, Session: when.Session, Host: when.Host, Program: when.Program, Search: when.Search, ID: when.ID, Task: when.Task,
	}.Filter()
}

// Configure puts alerts in force. One that is unchanged goes on with its burst.
func (w *Watcher) Configure(alerts []config.Alert) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var next []*watch
	for _, alert := range alerts {
		if i := slices.IndexFunc(w.watches, func(old *watch) bool { return old.Alert == alert }); i >= 0 {
			next = append(next, w.watches[i])
		} else if filter, err := filterOf(alert.When); err == nil { // loading has checked it
			next = append(next, &watch{Alert: alert, filter: filter})
		}
	}
	w.watches = next
}

// Resume reads the end of a log, so that a burst is one burst across a restart, and
// among verbs that run without a service.
func (w *Watcher) Resume(dir string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, one := range w.watches {
		one.recent, one.total = nil, 0 // the log may have failed to open before
		filter := one.filter
		filter.Since = time.Now().Add(-2 * one.Within.Duration)
		for r, err := range audit.Query(dir, filter) {
			if err == nil && counts(r) {
				one.add(r)
			}
		}
		if time.Since(one.over) <= one.Within.Duration && !one.told(dir) {
			one.over = time.Time{}
		}
	}
}

// told reports whether the burst that is under way has a record. An alert that is new, or
// whose service died just then, has none. One that began over a day ago is told again.
func (w *watch) told(dir string) bool {
	for r, err := range audit.Query(dir, audit.Filter{Event: audit.EventAlert, Since: time.Now().Add(-24*time.Hour - 2*w.Within.Duration)}) {
		if err == nil && r.Detail["when"] == w.When.String() && r.Detail["within"] == w.Within.String() {
			return true
		}
	}
	return false
}

// Undelivered is the status of the record of an alert that could not be sent.
const Undelivered = "alert undelivered"

// counts keeps alerts from setting off alerts.
func counts(r audit.Record) bool { return r.Event != audit.EventAlert && r.Status != Undelivered }

// Observe returns the bursts that a record begins.
func (w *Watcher) Observe(r audit.Record) (firings []Firing) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, one := range w.watches {
		if counts(r) && one.filter.Matches(r) && one.add(r) {
			firings = append(firings, Firing{one.Alert, one.record(r), one.recent[0].seq - 1})
		}
	}
	return firings
}

// add reports whether a match begins a burst.
func (w *watch) add(r audit.Record) bool {
	w.recent, w.total = append(w.recent, match{r.Time, r.Seq, max(r.Count, 1)}), w.total+max(r.Count, 1)
	for first := w.recent[0]; r.Time.Sub(first.time) > w.Within.Duration || w.total-first.count >= w.Count; first = w.recent[0] {
		w.recent, w.total = w.recent[1:], w.total-first.count
	}
	if w.total < w.Count {
		return false
	}
	begins := r.Time.Sub(w.over) > w.Within.Duration
	w.over = r.Time
	return begins
}

// record names the last match's sender, and holds nothing that the sender wrote.
func (w *watch) record(last audit.Record) audit.Record {
	detail := map[string]string{
		"when": w.When.String(), "count": strconv.FormatInt(w.total, 10), "within": w.Within.String(),
		"first": strconv.FormatUint(w.recent[0].seq, 10), "last": strconv.FormatUint(last.Seq, 10),
	}
	reason := fmt.Sprintf("%d records within %v match %v", w.total, w.Within, w.When)
	if last.Sender != "" {
		detail["from"] = last.Channel + ":" + last.Sender
		reason += "; the last is from " + detail["from"]
	}
	return audit.Record{Event: audit.EventAlert, Agent: w.When.Agent, Reason: reason, Detail: detail}
}
