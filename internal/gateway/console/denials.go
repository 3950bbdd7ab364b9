package console

import (
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/insight/index"
)

// counted is the chart and the lists beside it. From, To and Before choose exactly the
// records that were counted, whatever comes later.
type counted struct {
	From       time.Time                               `json:"from,omitzero"`
	To         time.Time                               `json:"to,omitzero"`
	Before     uint64                                  `json:"before"`
	Total      int64                                   `json:"total"`
	Records    int64                                   `json:"records"`
	Layers     map[audit.Layer]*[insight.Periods]int64 `json:"layers"`
	Top        map[string][]index.Tally                `json:"top"`
	Unfinished bool                                    `json:"unfinished"`
	// Rules and Programs are the first few of Top's that have a name.
	Rules    []index.Tally `json:"rules"`
	Programs []index.Tally `json:"programs"`
}

func denials(v visit) (counted, error) {
	params := v.URL.Query()
	q, err := queryOf(params)
	if err != nil {
		return counted{}, err
	}
	if params.Has("span") {
		var span config.Duration
		if err := span.UnmarshalText([]byte(params.Get("span"))); err != nil || span.Duration < time.Second {
			return counted{}, fault.Invalid.Of(fault.Errorf("%.40q is no span", params.Get("span")).Hint("give one such as 24h or 7d"))
		}
		// Whole periods, so that bars keep their place as time passes.
		period := span.Duration / insight.Periods
		q.Until = time.Now().Truncate(period).Add(period)
		q.Since, q.Patience = q.Until.Add(-span.Duration), 0
	}
	if q.Before == 0 {
		head, err := ask(v, calls.Head, calls.Place{})
		if q.Before = head.Seq + 1; err != nil {
			return counted{}, err
		}
	}
	c, err := ask(v, calls.Count, q)
	return counted{
		q.Since, q.Until, q.Before, c.Total, c.Records, c.Layers, c.Top, c.Unfinished, firstNamed(c.Top["rule"], "(no rule)"), firstNamed(c.Top["program"], ""),
	}, err
}

// firstNamed gives a tally with no name the one that is given, or leaves it out.
func firstNamed(tallies []index.Tally, unnamed string) []index.Tally {
	const most = 6
	named := []index.Tally{}
	for _, tally := range tallies {
		if tally.Name == "" {
			tally.Name = unnamed
		}
		if tally.Name != "" && len(named) < most {
			named = append(named, tally)
		}
	}
	return named
}
