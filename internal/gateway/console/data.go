package console

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/insight"
)

// Every text that goes to the page is escaped as for a terminal. The page sets
// it as text, which stops markup but not bidirectional or invisible characters.

const (
	maxRows    = 200
	maxRowText = 4 << 10
	topCount   = 6
)

// answer serves what get returns as JSON.
func answer[T any](get func(context.Context, url.Values) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		value, err := get(r.Context(), r.URL.Query())
		if err != nil {
			http.Error(w, escape.Text(err.Error()), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // A browser that is gone is no error.
	})
}

// live is what changes from moment to moment.
type live struct {
	// Head is the newest record, whether or not it matches. The page sends it
	// back as "after", so that no record is read twice.
	Head    uint64        `json:"head"`
	Rows    []row         `json:"rows"`
	Waiting []api.Waiting `json:"waiting"`
}

type row struct {
	Seq     uint64    `json:"seq"`
	Time    time.Time `json:"time"`
	Event   string    `json:"event"`
	Layer   string    `json:"layer"`
	Agent   string    `json:"agent"`
	From    string    `json:"from"`
	Session string    `json:"session"`
	Subject string    `json:"subject"`
	Outcome string    `json:"outcome"`
	Excerpt string    `json:"excerpt"`
	// Timeline is the query that selects the record's session or, if it has
	// none, its request.
	Timeline string `json:"timeline"`
}

func (s *site) live(ctx context.Context, params url.Values) (live, error) {
	after, _ := strconv.ParseUint(params.Get("after"), 10, 63) // none is 0
	result := live{Rows: []row{}, Waiting: []api.Waiting{}}
	var err error
	if result.Head, err = calls.Head.Call(ctx, s.monitor, after); err != nil {
		return result, err
	}
	_, err = calls.Records.Stream(ctx, s.monitor, calls.Search{After: after, Query: insight.Query{
		Last: maxRows, Denials: params.Has("denials"), Search: params.Get("search"),
		Layer: params.Get("layer"), ID: params.Get("id"), Agent: params.Get("agent"),
		Channel: params.Get("channel"), Sender: params.Get("sender"), Session: params.Get("session"),
	}}, func(r audit.Record) error {
		result.Head, result.Rows = max(result.Head, r.Seq), append(result.Rows, newRow(r))
		return nil
	})
	if err != nil {
		return result, err
	}
	waiting, err := calls.Waiting.Call(ctx, s.monitor, calls.None{})
	for _, w := range waiting {
		w.Summary, w.Command = escape.Line(w.Summary), escape.Line(w.Command)
		result.Waiting = append(result.Waiting, w)
	}
	return result, err
}

func newRow(r audit.Record) row {
	timeline := url.Values{}
	switch {
	case r.Session != "":
		timeline = url.Values{"session": {r.Session}, "agent": {r.Agent}, "channel": {r.Channel}, "sender": {r.Sender}}
	case r.ID != "":
		timeline.Set("id", r.ID)
	}
	return row{
		Seq: r.Seq, Time: r.Time, Event: escape.Line(string(r.Event)), Layer: escape.Line(string(r.Layer)),
		Agent: escape.Line(r.Agent), From: escape.Line(insight.Origin(r)), Session: escape.Line(r.Session),
		Subject: escape.Line(insight.Shorten(insight.Subject(r), maxRowText)), Outcome: escape.Line(insight.Outcome(r)),
		Excerpt: escape.Text(r.Excerpt), Timeline: timeline.Encode(),
	}
}

// denials is the chart and the two lists beside it.
type denials struct {
	From     time.Time                               `json:"from"`
	To       time.Time                               `json:"to"`
	Total    int64                                   `json:"total"`
	Layers   map[audit.Layer]*[insight.Periods]int64 `json:"layers"`
	Rules    []tally                                 `json:"rules"`
	Programs []tally                                 `json:"programs"`
}

type tally struct {
	Name  string `json:"name"`
	Count int64  `json:"count"`
}

func (s *site) denials(ctx context.Context, params url.Values) (denials, error) {
	var span config.Duration
	if err := span.UnmarshalText([]byte(params.Get("span"))); err != nil {
		return denials{}, err
	}
	// Whole periods, so that bars keep their place as time passes.
	period := span.Duration / insight.Periods
	until := time.Now().Truncate(period).Add(period)
	summary, err := calls.Summarize.Call(ctx, s.monitor, insight.Query{Since: until.Add(-span.Duration), Until: until})
	result := denials{From: summary.From, To: summary.To, Total: summary.Total, Layers: map[audit.Layer]*[insight.Periods]int64{}}
	rules, programs := map[string]int64{}, map[string]int64{}
	for _, g := range summary.Groups {
		if result.Layers[g.Layer] == nil {
			result.Layers[g.Layer] = new([insight.Periods]int64)
		}
		for i, count := range g.Trend {
			result.Layers[g.Layer][i] += count
		}
		rules[cmp.Or(g.Rule, "("+string(g.Layer)+", no rule)")] += g.Count
		if g.Program != "" {
			programs[g.Program] += g.Count
		}
	}
	result.Rules, result.Programs = top(rules), top(programs)
	return result, err
}

func top(counts map[string]int64) []tally {
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), strings.Compare(a, b))
	})
	tallies := []tally{}
	for _, name := range names[:min(len(names), topCount)] {
		tallies = append(tallies, tally{Name: escape.Line(name), Count: counts[name]})
	}
	return tallies
}

func (s *site) chain(ctx context.Context, _ url.Values) (insight.Verdict, error) {
	verdict, err := calls.Verify.Call(ctx, s.monitor, calls.None{})
	if p := verdict.Problem; p != nil {
		p.Reason = escape.Line(p.Error())
	}
	return verdict, err
}
