package insight

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
)

// notices returns all that a list says beside its records, an error included.
func notices(t *testing.T, dir string, known *Known, q Query) string {
	var said []string
	reader := Reader{Dir: dir, Known: known, Notice: func(text string) { said = append(said, text) }}
	if _, err := reader.List(t.Context(), List{Query: q}, io.Discard); err != nil {
		said = append(said, "error: "+err.Error())
	}
	return strings.Join(said, "\n")
}

func TestWhatAnEmptyAnswerSays(t *testing.T) {
	dir := logOf(t,
		audit.Record{Event: audit.EventStarted, Agent: "retired", Person: "bob", Channel: "socket", Sender: "2", Session: "secret-plan"},
		audit.Record{Event: audit.EventStarted, Agent: "coder", Person: "ana", Channel: "socket", Sender: "1", Session: "work"})
	known := &Known{Agents: []string{"coder", "idle"}, People: []string{"ana", "lea"}}
	for _, c := range []struct {
		known *Known
		query Query
		want  string
	}{
		{known, Query{Agent: "retired", Denials: true}, ""},
		{known, Query{Agent: "idle"}, `no record has the agent "idle"`},
		{known, Query{Agent: "codr"}, "error: there is no agent \"codr\", in the configuration or in any record\nhint: did you mean \"coder\" or \"idle\" or \"retired\"?"},
		{nil, Query{Agent: "codr"}, "no record has the agent \"codr\"\nhint: did you mean \"coder\" or \"retired\"?"},
		{known, Query{Event: "pairing", Layer: "tool"}, "no record has the layer \"tool\"\nno record has the event \"pairing\""},
		{known, Query{Channel: "http"}, `no record has the channel "http"`},
		{known, Query{Person: "lea"}, "no record has the person \"lea\"\nhint: records from before they were named in [people] have only a sender, which --sender selects"},
		// Whoever reads only their own records learns nothing of the others.
		{known, Query{Own: "ana", Session: "secret-plan"}, "no record has the session \"secret-plan\"\nhint: did you mean \"work\"?"},
		{known, Query{Own: "lea", Person: "lea"}, ""},
	} {
		if got := notices(t, dir, c.known, c.query); got != c.want {
			t.Errorf("%+v says\n%s\nwant\n%s", c.query, got, c.want)
		}
	}
}

func TestAPrunedSpanIsSaid(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	log, err := audit.Open(dir, audit.Options{SegmentSize: 1, Retention: 24 * time.Hour})
	check(t, err)
	for _, age := range []time.Duration{72 * time.Hour, 48 * time.Hour, 2 * time.Hour, time.Hour} {
		check(t, log.AppendUnsynced(audit.Record{Event: audit.EventStarted, Time: now.Add(-age)}))
	}
	check(t, log.Close())
	const pruned = "retention has removed records 1 to 2"
	for _, c := range []struct {
		query Query
		want  string
	}{
		{Query{Since: now.Add(-96 * time.Hour), Until: now.Add(-36 * time.Hour)}, pruned},
		{Query{Since: now.Add(-96 * time.Hour)}, pruned},
		{Query{Denials: true}, pruned},
		{Query{After: 1}, "retention has removed records 2 to 2"},
		{Query{}, ""}, {Query{After: 2}, ""}, {Query{Since: now.Add(-90 * time.Minute), Denials: true}, ""},
	} {
		if got, _, _ := strings.Cut(notices(t, dir, nil, c.query), ","); got != c.want {
			t.Errorf("%+v says %q, want %q", c.query, got, c.want)
		}
	}
	check(t, os.Remove(filepath.Join(dir, "0000000000000003.jsonl")))
	if got := notices(t, dir, nil, Query{Denials: true}); !strings.Contains(got, "not through retention") {
		t.Errorf("a removed segment says %q", got)
	}
}

func TestAFollowerGetsTheLastRecordsOfAWriterThatStops(t *testing.T) {
	dir := logOf(t, denial("one"), denial("two"))
	ended := make(chan struct{})
	var out bytes.Buffer
	stop := writerFunc(func(p []byte) (int, error) {
		if out.Len() == 0 {
			log, err := audit.Open(dir, audit.Options{})
			check(t, err)
			check(t, errors.Join(log.Append(denial("three")), log.Close()))
			close(ended)
		}
		return out.Write(p)
	})
	var after uint64
	reader := Reader{Dir: dir, Ended: ended, Begin: func(seq uint64) { after = seq }}
	count, err := reader.List(t.Context(), List{Query: Query{Last: 1}, Follow: true}, stop)
	if err != nil || count != 2 || after != 1 || !strings.Contains(out.String(), "three") {
		t.Errorf("followed %d after record %d, %v: %s", count, after, err, &out)
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestARelayPrintsOnlyWholeRecordsWhereverItsStreamBreaks(t *testing.T) {
	dir := logOf(t, denial("one"), denial("two"))
	stream := render(t, dir, JSON)
	lines := slices.Collect(strings.Lines(stream))
	for _, format := range []Format{JSON, Table, CSV, OCSF} {
		want := render(t, dir, format)
		for cut := 0; cut <= len(stream); cut += 7 {
			var out strings.Builder
			relay, err := NewRelay(List{Format: format}, &out, "1.0")
			check(t, err)
			check(t, relay.Begin())
			fmt.Fprint(relay, stream[:cut/2])
			fmt.Fprint(relay, stream[cut/2:cut])
			check(t, relay.Begin())
			if fmt.Fprint(relay, strings.Join(lines[relay.Last:], "")); out.String() != want {
				t.Fatalf("cut at %d, %s is\n%s", cut, format, &out)
			}
		}
	}
}

func TestEachGroupSelectsItsDenials(t *testing.T) {
	ana := audit.Record{Event: audit.EventDenied, Layer: audit.LayerPolicy, Agent: "a", Person: "ana", Channel: "socket", Sender: "1", Task: "t"}
	dir := logOf(t, ana, ana, audit.Record{Event: audit.EventStarted, Agent: "a"},
		audit.Record{Event: audit.EventEgress, Layer: audit.LayerEgress, Agent: "b", Count: 5, Detail: map[string]string{"host": "example.com"}})
	for by, c := range map[string]struct {
		want  string
		query func(id string) Query
	}{
		"agent":  {"5 b,2 a,", func(id string) Query { return Query{Agent: id} }},
		"person": {"5 -,2 ana,", func(id string) Query { return Query{Person: id} }},
		"sender": {"5 -,2 socket:1,", func(id string) Query { return Query{Sender: id} }},
		"host":   {"5 example.com,2 -,", func(id string) Query { return Query{Host: id} }},
		"task":   {"5 -,2 t,", func(id string) Query { return Query{Task: id} }},
	} {
		s, err := Grouping{By: by}.Summarize(t.Context(), dir, nil)
		check(t, err)
		var got string
		for _, g := range s.Groups {
			got += fmt.Sprint(g.Count, " ", g.ID, ",")
			if alone, err := Summarize(t.Context(), dir, c.query(g.ID), nil); err != nil || alone.Total != g.Count {
				t.Errorf("the %s %s selects %d of %d, %v", by, g.ID, alone.Total, g.Count, err)
			}
		}
		if got != c.want {
			t.Errorf("by %s: %s, want %s", by, got, c.want)
		}
	}
}
