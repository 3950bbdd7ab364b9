// Package insight presents the audit log: as a table, in the formats of other
// tools, as a summary of denials, in the journal and as metrics.
package insight

import (
	"slices"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
)

// Query selects records, as the flags of the audit verbs do.
type Query struct {
	Since   time.Time `json:"since,omitzero"`
	Until   time.Time `json:"until,omitzero"`
	Denials bool      `json:"denials,omitempty"`
	Event   string    `json:"event,omitempty"`
	Layer   string    `json:"layer,omitempty"`
	ID      string    `json:"id,omitempty"`
	Agent   string    `json:"agent,omitempty"`
	Channel string    `json:"channel,omitempty"`
	Sender  string    `json:"sender,omitempty"`
	Person  string    `json:"person,omitempty"`
	Session string    `json:"session,omitempty"`
	Rule    string    `json:"rule,omitempty"`
	Search  string    `json:"search,omitempty"`
	Last    int       `json:"last,omitempty"`
	Task    string    `json:"task,omitempty"`
	Host    string    `json:"host,omitempty"`
	Program string    `json:"program,omitempty"`
	// After selects the records with a greater number.
	After uint64 `json:"after,omitempty"`
	// Own, which no client can set, is the person to whose records the reader is held.
	Own string `json:"-"`
}

// Progress hears how many bytes of the log have been read, and of how many.
type Progress func(done, total int64)

// Filter checks the query and returns it as the log takes it.
func (q Query) Filter() (audit.Filter, error) {
	if layers := names(audit.Layers()); q.Layer != "" && q.Layer != none && !slices.Contains(layers, q.Layer) {
		return audit.Filter{}, fault.Errorf("there is no layer %.64q", q.Layer).Hintf("%s The layers are %s", didYouMean(q.Layer, layers), LayerNames())
	}
	if events := names(audit.Events()); q.Event != "" && !slices.Contains(events, q.Event) {
		return audit.Filter{}, fault.Errorf("there is no event %.64q", q.Event).
			Hintf("%s The events are %s", didYouMean(q.Event, events), strings.Join(events, ", "))
	}
	if q.Last < 0 {
		return audit.Filter{}, fault.Errorf("cannot show the last %d records", q.Last).Hint("give a positive number")
	}
	f := audit.Filter{
		After: q.After, Since: q.Since, Until: q.Until, Denials: q.Denials, Event: audit.Event(q.Event),
		ID: q.ID, Person: q.Own, Search: q.Search, Last: q.Last,
	}
	if q.Layer != none {
		f.Layer = audit.Layer(q.Layer)
	}
	if wanted := q.columns(); len(wanted) > 0 {
		f.Where = func(text texts) bool {
			return !slices.ContainsFunc(wanted, func(w wantedValue) bool { return !w.in(text) })
		}
	}
	return f, nil
}

func names[T ~string](values []T) []string {
	texts := make([]string, len(values))
	for i, value := range values {
		texts[i] = string(value)
	}
	return texts
}

// LayerNames lists the layers for a message.
func LayerNames() string { return strings.Join(names(audit.Layers()), ", ") }

// ParseTime reads an age, such as "2h", a day's name, or a date, which is in now's zone
// unless it names its own.
func ParseTime(text string, now time.Time) (time.Time, error) {
	year, month, day := now.Date()
	switch strings.ToLower(text) {
	case "now":
		return now, nil
	case "today":
		return time.Date(year, month, day, 0, 0, 0, 0, now.Location()), nil
	case "yesterday":
		return time.Date(year, month, day-1, 0, 0, 0, 0, now.Location()), nil
	}
	var age config.Duration
	if age.UnmarshalText([]byte(text)) == nil {
		return now.Add(-age.Duration), nil
	}
	for _, layout := range []string{time.DateOnly, "2006-01-02T15:04", "2006-01-02T15:04:05", time.RFC3339} {
		if when, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), now.Location()); err == nil {
			return when, nil
		}
	}
	return time.Time{}, fault.Errorf("%.64q is neither an age nor a date", text).
		Hint("write it as 30m, 2h, 7d, today, yesterday, 2026-03-01 or \"2026-03-01 14:30\"")
}

// Throttle passes progress on ten times a second at most, and none of a read
// that ends sooner.
func Throttle(progress Progress) Progress {
	last := time.Now()
	return func(done, total int64) {
		if time.Since(last) >= 100*time.Millisecond {
			last = time.Now()
			progress(done, total)
		}
	}
}
