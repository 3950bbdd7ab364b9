package index

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/insight"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// fill writes records whose times are in no order, some longer than several blocks.
func fill(t *testing.T, dir string, random *rand.Rand, count int) {
	log, err := audit.Open(dir, audit.Options{SegmentSize: 40 << 10})
	check(t, err)
	for range count {
		r := audit.Record{
			Time: noon.Add(time.Duration(random.IntN(48)) * time.Hour), Event: audit.EventResult, Status: "exited", ExitCode: new(random.IntN(2)),
			ID: pick(random, "a1", "a1.2", "b7"), Agent: pick(random, "coder", "tidy", ""), Session: pick(random, "one", "two"),
			Command: pick(random, "rm -RF x", "ls \"é\"", "\u202egnp.sh a\tb", "cat "+strings.Repeat("long ", random.IntN(8)*random.IntN(300))),
		}
		if random.IntN(2) == 0 {
			r.Event, r.Status, r.Layer = audit.EventDenied, "denied", pick(random, audit.LayerPolicy, audit.LayerEgress)
			r.Rule, r.Count, r.Detail = pick(random, "", "p/rm"), pick[int64](random, 0, 5), map[string]string{"host": pick(random, "a.test", "b.test")}
		}
		check(t, log.AppendUnsynced(r))
	}
	check(t, log.Close())
}

// naive returns what a query chooses, the newest first, by decoding all of the log.
func naive(t *testing.T, all []audit.Record, q Query) (found []audit.Record) {
	t.Helper()
	for _, r := range slices.Backward(all) {
		screen := strings.ToLower(escape.Line(insight.Subject(r) + " " + insight.Outcome(r) + " " + Target(r) + " " + r.Agent))
		misses := r.Seq <= q.After || q.Before != 0 && r.Seq >= q.Before || q.Denials && !r.Denial() ||
			r.Time.Before(q.Since) || !q.Until.IsZero() && !r.Time.Before(q.Until) ||
			slices.ContainsFunc(strings.Fields(strings.ToLower(q.Search)), func(word string) bool { return !strings.Contains(screen, word) })
		for _, f := range Fields() {
			if want, ok := q.Equal[f.String()]; ok && f.Of(&r) != want {
				misses = true
			}
		}
		if !misses {
			found = append(found, r)
		}
	}
	return found
}

func randomQuery(random *rand.Rand) Query {
	return Query{
		Equal: pick(random, nil, map[string]string{"agent": ""}, map[string]string{"rule": "p/rm", "agent": "coder"}, map[string]string{"request": "a1"},
			map[string]string{"program": `\u202egnp.sh`}, map[string]string{"host": "b.test"}),
		Search:  pick(random, "", "", "", "exit 0.0", "-rf CODER", `"É"`, `\u202egnp a\tb`, "(5 times)", "nowhere"),
		Denials: random.IntN(3) == 0, After: pick[uint64](random, 0, 0, 37), Before: pick[uint64](random, 0, 0, 150),
		Since: pick(random, time.Time{}, noon.Add(7*time.Hour)), Until: pick(random, time.Time{}, noon.Add(31*time.Hour)),
		Patience: pick(random, 0, time.Nanosecond),
	}
}

func compare(t *testing.T, x *Index, dir string, random *rand.Rand) {
	t.Helper()
	var all []audit.Record
	for r, err := range audit.Query(dir, audit.Filter{}) {
		check(t, err)
		all = append(all, r)
	}
	for i := range 12 {
		q := randomQuery(random)
		if i == 0 {
			q = Query{}
		}
		var got []audit.Record
		for rest := q; ; {
			page, err := x.Find(t.Context(), dir, rest, 30, func(r audit.Record) error { got = append(got, r); return nil })
			if check(t, err); page.Next == 0 {
				break
			}
			rest.Before = page.Next
		}
		if want := naive(t, all, q); !reflect.DeepEqual(got, want) {
			t.Fatalf("%+v finds %d records, want %d", q, len(got), len(want))
		}
		if q.Denials, q.Patience = true, 0; !q.Countable() {
			continue
		}
		counts, err := x.Count(t.Context(), dir, q)
		check(t, err)
		var total, charted int64
		byRule := map[string]int64{}
		for _, r := range naive(t, all, q) {
			total, byRule[r.Rule] = total+max(r.Count, 1), byRule[r.Rule]+max(r.Count, 1)
		}
		for _, trend := range counts.Layers {
			for _, count := range trend {
				charted += count
			}
		}
		if counts.Total != total || charted != total || !slices.Equal(counts.Top["rule"], top(byRule)) {
			t.Fatalf("%+v counts %+v, want %d and %v", q, counts, total, byRule)
		}
	}
}

func TestAgainstReadingEverything(t *testing.T) {
	for _, room := range []int64{room, 40 << 10, 1} {
		t.Run(fmt.Sprint("room ", room), func(t *testing.T) {
			dir, random, x := t.TempDir(), rand.New(rand.NewPCG(1, uint64(room))), &Index{room: room, blockSize: 3000}
			compare(t, x, dir, random)
			fill(t, dir, random, 150)
			x.Warm(t.Context(), dir)
			compare(t, x, dir, random)
			fill(t, dir, random, 30)
			compare(t, x, dir, random)

			// A file is edited, another removed, and the last is cut and grows again.
			files, err := filepath.Glob(filepath.Join(dir, "*.jsonl"))
			check(t, err)
			data, err := os.ReadFile(files[1])
			check(t, err)
			check(t, os.WriteFile(files[1], bytes.ReplaceAll(data, []byte("tidy"), []byte("coder")), 0o600))
			check(t, os.Remove(files[0]))
			check(t, os.Truncate(files[len(files)-1], 0))
			fill(t, dir, random, 30)
			compare(t, x, dir, random)

			places, err := x.view(dir)
			check(t, err)
			var used int64
			for p := range places {
				if s := p.summary.Load(); s != nil {
					used += s.filter.size() + s.denials.size()
				}
			}
			if used > 2*room {
				t.Errorf("the summaries take %d bytes", used)
			}
		})
	}
}

// Whatever the log writes is skimmed as it would be decoded, and no other line does harm.
func FuzzSkim(f *testing.F) {
	f.Add("rm \"x\"\n\u2028\\", `{"v":1,"seq":3,"stages":[["a","]"]],"detail":{"a":"b"}}`, int64(2))
	f.Add(`","seq":9,"x":"`, `{"seq":1,"a":"\`, int64(-1))
	f.Fuzz(func(t *testing.T, text, other string, n int64) {
		var e entry
		if e.skim(other) {
			e.appendText(nil)
		}
		line, err := json.Marshal(audit.Record{
			Version: 1, Seq: 7, Time: noon, Event: audit.Event(text), Command: text, Reason: other, Stages: [][]string{{text, other}}, Programs: []string{other},
			Count: n, ExitCode: new(int(n)), DurationMS: float64(n) / 7, Detail: map[string]string{text: other}, Hash: "0",
			Task: text, Model: text, Prompt: text, Answer: other, TextHash: other, InputTokens: n, OutputTokens: n, TextBytes: n,
		})
		check(t, err)
		var want audit.Record
		check(t, json.Unmarshal(line, &want))
		want.Version, want.Stages, want.Programs = 0, nil, nil
		if !e.skim(string(line)) || !reflect.DeepEqual(e.Record, want) {
			t.Errorf("%s reads as %+v", line, e.Record)
		}
	})
}
