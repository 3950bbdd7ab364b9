package insight

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	"agent-supervisor/audit"
)

// Periods is how many equal parts of its time a summary counts.
const Periods = 24

// maxGroups bounds a summary's memory. Denials of further kinds are counted
// under their layer alone, as otherKinds.
const (
	maxGroups  = 10_000
	otherKinds = "(others)"
)

// Summary counts the denials from From to To, the most frequent kind first.
type Summary struct {
	From   time.Time `json:"from,omitzero"`
	To     time.Time `json:"to"`
	Total  int64     `json:"total"`
	Groups []*Group  `json:"groups"`
	// Damage describes the first line that could not be read, if any.
	Damage string `json:"damage,omitempty"`
}

// Group is the denials of one program by one rule of one layer, or else those that
// share one key.
type Group struct {
	ID string `json:"id"`
	kind
	key
	Count int64     `json:"count"`
	First time.Time `json:"first"`
	Last  time.Time `json:"last"`
	// Trend has the count of each period, the oldest first.
	Trend [Periods]int64 `json:"trend"`
	// Example and Reason are from the latest denial.
	Example string `json:"example,omitempty"`
	Reason  string `json:"reason,omitempty"`
}

type kind struct {
	Layer   audit.Layer `json:"layer"`
	Rule    string      `json:"rule"`
	Program string      `json:"program"`
}

// Summarize groups the denials that q selects from the log in dir, by their kind.
func Summarize(ctx context.Context, dir string, q Query, progress Progress) (Summary, error) {
	return Grouping{Query: q}.Summarize(ctx, dir, progress)
}

// Summarize groups the denials of the log in dir. Without bounds in the query, its
// time runs from the first of them until now.
func (g Grouping) Summarize(ctx context.Context, dir string, progress Progress) (Summary, error) {
	if err := g.Check(); err != nil {
		return Summary{}, err
	}
	filter, _ := g.Filter() // it was checked
	filter.Denials, filter.Brief, filter.Progress = true, g.By == "", progress
	s := Summary{From: g.Since, To: cmp.Or(g.Until, time.Now())}
	keyed := map[string]*Group{}
	groups := map[kind]*Group{}
	for r, err := range audit.Query(dir, filter) {
		if errors.Is(err, audit.ErrDamaged) {
			s.Damage = cmp.Or(s.Damage, err.Error())
			continue
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return Summary{}, err
		}
		if s.From.IsZero() {
			s.From = r.Time
		}
		s.Total += weight(r)
		if g.By == "" {
			groupOf(groups, r).add(r, s.period(r.Time))
		} else {
			groupBy(keyed, g.By, r).add(r, s.period(r.Time))
		}
	}
	s.Groups = slices.AppendSeq(slices.AppendSeq([]*Group{}, maps.Values(groups)), maps.Values(keyed))
	slices.SortFunc(s.Groups, func(a, b *Group) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), strings.Compare(a.ID, b.ID))
	})
	return s, nil
}

func groupOf(groups map[kind]*Group, r audit.Record) *Group {
	k := kind{r.Layer, Shorten(r.Rule, 128), program(r)}
	if groups[k] == nil && len(groups) >= maxGroups {
		k.Rule, k.Program = otherKinds, otherKinds
	}
	g := groups[k]
	if g == nil {
		k.Program = strings.Clone(k.Program) // or it would keep a whole command alive
		g = &Group{ID: string(k.Layer) + ":" + k.Rule + ":" + k.Program, kind: k, First: r.Time}
		groups[k] = g
	}
	return g
}

func (g *Group) add(r audit.Record, period int) {
	g.Count += weight(r)
	g.Trend[period] += weight(r)
	g.Last, g.Example, g.Reason = r.Time, Shorten(Subject(r), 200), Shorten(r.Reason, 200)
}

// period says in which part of the summary's time a moment lies. A clock that
// was set back can put it outside.
func (s *Summary) period(when time.Time) int {
	length := max(s.To.Sub(s.From)/Periods, 1)
	return int(min(max(when.Sub(s.From)/length, 0), Periods-1))
}

func weight(r audit.Record) int64 { return max(r.Count, 1) }

// program is the first word of a record's command, or its tool.
func program(r audit.Record) string {
	word := strings.TrimSpace(Subject(r))
	if end := strings.IndexFunc(word, unicode.IsSpace); end >= 0 {
		word = word[:end]
	}
	return Shorten(word, 64)
}

// Sparkline draws a group's trend, scaled to its busiest period.
func (g *Group) Sparkline() string {
	bars := []rune("·▁▂▃▄▅▆▇█")
	most := float64(max(slices.Max(g.Trend[:]), 1))
	var line strings.Builder
	for _, count := range g.Trend {
		height := int(float64(count) / most * float64(len(bars)-1))
		if count > 0 {
			height = max(height, 1)
		}
		line.WriteRune(bars[max(height, 0)])
	}
	return line.String()
}
