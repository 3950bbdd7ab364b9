package insight

import (
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
)

func TestWhatAColumnShowsSelectsItsRecord(t *testing.T) {
	dir := logOf(t,
		audit.Record{Event: audit.EventDenied, Layer: audit.LayerPolicy, Agent: "ops", Channel: "socket", Sender: "1002", Person: "ana", Command: "rm x"},
		audit.Record{Event: audit.EventStarted, Agent: "ops@/a\tb", Channel: "telegram", Sender: "1002", Task: "t1", Rule: "r", Command: "ls rm"},
		audit.Record{Event: audit.EventService, Channel: "signal", Detail: map[string]string{"a": "", "agent": "ops", "task": "t1"}},
		audit.Record{Event: audit.EventEgress, Agent: "ops2", Channel: "http", Sender: "a:b", Detail: map[string]string{"host": "example.com"}},
	)
	for _, c := range []struct {
		query Query
		want  []uint64
	}{
		{Query{Sender: "socket:1002"}, []uint64{1}}, {Query{Sender: "1002"}, []uint64{1, 2}}, {Query{Sender: "signal"}, []uint64{3}},
		{Query{Sender: "a:b"}, []uint64{4}}, {Query{Sender: "http:a:b"}, []uint64{4}}, {Query{Sender: "http:1002"}, nil},
		{Query{Agent: "ops"}, []uint64{1, 2}}, {Query{Agent: `ops@/a\tb`}, []uint64{2}}, {Query{Agent: "-"}, []uint64{3}},
		{Query{Layer: "-"}, []uint64{2, 3, 4}}, {Query{Layer: "policy"}, []uint64{1}}, {Query{Rule: "-", Denials: true}, []uint64{1}},
		{Query{Task: "t1"}, []uint64{2}}, {Query{Person: "ana"}, []uint64{1}}, {Query{After: 2}, []uint64{3, 4}},
		{Query{Host: "Example.com"}, []uint64{4}}, {Query{Program: "rm"}, []uint64{1}}, {Query{Search: "LS R"}, []uint64{2}},
		{Query{Own: "ana", Person: "-"}, nil}, {Query{Own: "ana", Agent: "ops"}, []uint64{1}},
	} {
		filter, err := c.query.Filter()
		check(t, err)
		var queried, matched []uint64
		for r, err := range audit.Query(dir, filter) {
			check(t, err)
			queried = append(queried, r.Seq)
		}
		for r := range audit.Query(dir, audit.Filter{}) {
			if filter.Matches(r) {
				matched = append(matched, r.Seq)
			}
		}
		if !slices.Equal(queried, c.want) || !slices.Equal(matched, c.want) {
			t.Errorf("%+v selects %v from the log and %v in memory, want %v", c.query, queried, matched, c.want)
		}
	}
}

func TestAValueThatCannotExistNamesTheNearest(t *testing.T) {
	for want, q := range map[string]Query{`did you mean "denied"`: {Event: "deneid"}, `did you mean "policy"`: {Layer: "polcy"}} {
		if _, err := q.Filter(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gives %v, want %s", q, err, want)
		}
	}
}
