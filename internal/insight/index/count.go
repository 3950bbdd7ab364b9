package index

import (
	"cmp"
	"context"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
)

const (
	// maxNames bounds the values of a field that are counted, which a sandbox can make up.
	maxNames = 100_000
	topCount = 100
)

// Counts is how many denials a query chooses.
type Counts struct {
	// Total counts a record that stands for several denials as that many.
	Total, Records int64
	// Layers has the count in each of the equal parts of the query's time, if it has both ends.
	Layers map[audit.Layer]*[insight.Periods]int64
	// Top has the most frequent values of each field that is counted, by its name.
	Top map[string][]Tally
	// Unfinished says that patience ran out, and older records are missing.
	Unfinished bool
}

// A Tally is how many denials have a value.
type Tally struct {
	Name  string `json:"name"`
	Count int64  `json:"count"`
}

// Countable reports whether Count takes the query.
func (q Query) Countable() bool {
	for name := range q.Equal {
		if !slices.Contains(fieldNames[:counted], name) {
			return false
		}
	}
	return strings.TrimSpace(q.Search) == ""
}

// Count counts the denials that Find would pass on.
func (x *Index) Count(ctx context.Context, dir string, q Query) (Counts, error) {
	if q.Denials = true; !q.Countable() {
		return Counts{}, fault.Invalid.Of(fault.New("denials cannot be counted by that").Hint("choose them by " + strings.Join(fieldNames[:counted], ", ")))
	}
	m, err := q.matcher()
	if err != nil {
		return Counts{}, err
	}
	places, err := x.view(dir)
	if err != nil {
		return Counts{}, err
	}
	c := counter{matcher: m, Counts: Counts{Layers: map[audit.Layer]*[insight.Periods]int64{}, Top: map[string][]Tally{}}, period: math.MaxInt64}
	if !q.Since.IsZero() && !q.Until.IsZero() {
		// In whole milliseconds, which a page can name. The last has the rest.
		c.period = int64(max((q.Until.Sub(q.Since) / insight.Periods).Truncate(time.Millisecond), time.Millisecond))
	}
	for f := range c.names {
		c.names[f] = map[string]int64{}
	}
	for p := range places {
		s := p.known()
		if s == nil || s.denials == nil && !m.passesOver(s) {
			if c.Unfinished = m.late(); c.Unfinished {
				break
			}
			if s, err = x.summarize(p); err != nil || ctx.Err() != nil {
				return Counts{}, cmp.Or(err, context.Cause(ctx))
			}
		}
		if !m.passesOver(s) {
			c.add(s.denials)
		}
	}
	for f, counts := range c.names {
		c.Top[fieldNames[f]] = top(counts)
	}
	return c.Counts, nil
}

type counter struct {
	*matcher
	Counts
	period int64
	names  [counted]map[string]int64
}

func (c *counter) add(d *denials) {
	// A kind that does not match has no trend.
	trends, sums := make([]*[insight.Periods]int64, len(d.kinds)), make([]int64, len(d.kinds))
	for i := range d.kinds {
		k := &d.kinds[i]
		if slices.ContainsFunc(c.equal, func(want equality) bool { return k[want.field] != want.value }) {
			continue
		}
		layer := audit.Layer(k[Layer])
		if c.Layers[layer] == nil {
			c.Layers[layer] = new([insight.Periods]int64)
		}
		trends[i] = c.Layers[layer]
	}
	for _, one := range d.all {
		if trend := trends[one.kind]; trend != nil && c.within(one.seq, one.when) {
			trend[min(max((one.when-c.since)/c.period, 0), insight.Periods-1)] += int64(one.weight)
			sums[one.kind] += int64(one.weight)
			c.Records++
		}
	}
	for i, sum := range sums {
		c.Total += sum
		for f, counts := range c.names {
			if name := d.kinds[i][f]; sum > 0 && (len(counts) < maxNames || counts[name] > 0) {
				counts[name] += sum
			}
		}
	}
}

func top(counts map[string]int64) []Tally {
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int {
		return cmp.Or(cmp.Compare(counts[b], counts[a]), strings.Compare(a, b))
	})
	tallies := []Tally{}
	for _, name := range names[:min(len(names), topCount)] {
		tallies = append(tallies, Tally{name, counts[name]})
	}
	return tallies
}
