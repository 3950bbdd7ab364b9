package audit

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func numbers(records []Record) []uint64 {
	var seqs []uint64
	for _, r := range records {
		seqs = append(seqs, r.Seq)
	}
	return seqs
}

func TestFilters(t *testing.T) {
	day := func(n int) time.Time { return time.Date(2026, 3, n, 0, 0, 0, 0, time.UTC) }
	dir := t.TempDir()
	write(t, dir, Options{SegmentSize: 500},
		Record{Time: day(1), Event: EventStarted, ID: "a", Agent: "ops", Command: `echo ,"layer":"policy"`},
		Record{Time: day(2), Event: EventDenied, Agent: "ops2", Channel: "http", Layer: LayerParser, Command: "RM <É>"},
		Record{Time: day(3), Event: EventTool, Session: "s", Detail: map[string]string{"a": "", "layer": "policy", "agent": "ops"}},
		Record{Time: day(4), Event: EventDenied, Sender: `"7"`, Layer: LayerPolicy, Rule: "r"},
		Record{Time: day(5), Event: EventDeclined, Agent: "ops", Layer: LayerApproval},
	)
	for _, c := range []struct {
		filter Filter
		want   []uint64
	}{
		{Filter{}, []uint64{1, 2, 3, 4, 5}},
		{Filter{Denials: true}, []uint64{2, 4, 5}},
		{Filter{Layer: LayerPolicy}, []uint64{4}},
		{Filter{Agent: "ops"}, []uint64{1, 5}},
		{Filter{Agent: "ops", Denials: true}, []uint64{5}},
		{Filter{Channel: "http"}, []uint64{2}},
		{Filter{Sender: `"7"`}, []uint64{4}},
		{Filter{Session: "s"}, []uint64{3}},
		{Filter{Rule: "r"}, []uint64{4}},
		{Filter{ID: "a"}, []uint64{1}},
		{Filter{Event: EventDenied}, []uint64{2, 4}},
		{Filter{Since: day(2), Until: day(4)}, []uint64{2, 3}},
		{Filter{Search: "rm <é"}, []uint64{2}},
		{Filter{Search: "rule"}, nil},
		{Filter{Search: "layer"}, []uint64{1}},
		{Filter{After: 3}, []uint64{4, 5}},
		{Filter{After: 9}, nil},
		{Filter{Last: 2, Event: EventDenied}, []uint64{2, 4}},
		{Filter{Last: 1, Agent: "ops"}, []uint64{5}},
		{Filter{Last: 9, After: 2}, []uint64{3, 4, 5}},
	} {
		if got := numbers(read(t, dir, c.filter)); !slices.Equal(got, c.want) {
			t.Errorf("%+v selects %v, want %v", c.filter, got, c.want)
		}
	}
}

func TestBisectionFindsEveryRecord(t *testing.T) {
	records := denials(40)
	for i := range records {
		records[i].Command = strings.Repeat("x", i*i*i%9001)
	}
	dir := t.TempDir()
	write(t, dir, Options{}, records...)
	for seq := uint64(1); seq <= 40; seq++ {
		line, err := segmentAt(dir, 1).lineAt(seq)
		if f, _ := parseFrame(line); err != nil || f.seq != seq {
			t.Errorf("looking for record %d found %d, %v", seq, f.seq, err)
		}
		if got := read(t, dir, Filter{After: seq - 1}); got[0].Seq != seq || len(got) != 41-int(seq) {
			t.Errorf("after record %d come %v", seq-1, numbers(got))
		}
	}
}

func TestQueryGoesOnPastDamage(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, Options{}, denials(3)...)
	editLines(t, dir, replaceIn(2, "{", "?"))
	var got []uint64
	for r, err := range Query(dir, Filter{}) {
		if errors.Is(err, ErrDamaged) != (r.Seq == 0) {
			t.Errorf("record %d came with %v", r.Seq, err)
		}
		got = append(got, r.Seq)
	}
	if !slices.Equal(got, []uint64{1, 0, 3}) {
		t.Errorf("got %v", got)
	}
}

func TestFollowCrossesSegments(t *testing.T) {
	dir := t.TempDir()
	o := Options{SegmentSize: 600}
	write(t, dir, o, denials(5)...)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var got []uint64
	for r, err := range Follow(ctx, dir, Filter{Denials: true, Last: 2}) {
		check(t, err)
		switch got = append(got, r.Seq); r.Seq {
		case 5:
			write(t, dir, o, append([]Record{{Event: EventTool}}, denials(4)...)...)
		case 10:
			cancel()
		}
	}
	if want := []uint64{4, 5, 7, 8, 9, 10}; !slices.Equal(got, want) {
		t.Errorf("followed %v, want %v", got, want)
	}
}

// FuzzRecord checks that any text stays inside its field, and that skimming
// agrees with a real JSON decoder.
func FuzzRecord(f *testing.F) {
	f.Add("rm -rf /", "policy", "k", int64(0))
	f.Add("a\n{\"v\":1,\"seq\":2,", "", "layer", int64(3))
	f.Add(`\`, `,"rule":"x`, `detail":{`, int64(-1))
	f.Add("\xff\u2028\x00", `x",`, "count", int64(1<<62))
	f.Add(`rule":"`, `:`, `,`, int64(1))
	f.Fuzz(func(t *testing.T, a, b, key string, count int64) {
		r := clean(Record{
			Time: time.Unix(1, 0).UTC(), Event: EventDenied, Agent: b, Command: a, Stages: [][]string{{a, b, key, b}},
			Reason: key, Count: count, Detail: map[string]string{"": a, key: b, "rule": a},
		}, nil, nil)
		line, head, err := encode(&r, origin())
		check(t, err)
		line = line[:len(line)-1]
		frame, ok := parseFrame(line)
		if !ok || frame.link != head || digestOf(frame.hashed) != head.hash || bytes.ContainsRune(line, '\n') {
			t.Fatalf("bad frame: %s", line)
		}
		var decoded Record
		check(t, json.Unmarshal(line, &decoded))
		if !reflect.DeepEqual(decoded, r) {
			t.Fatalf("decoded %+v, want %+v", decoded, r)
		}
		want := Record{Version: 1, Seq: 1, Time: r.Time, Event: r.Event, Agent: r.Agent, Command: r.Command, Reason: r.Reason, Count: count}
		if got := skim(frame.content()).brief(1, r.Time); !reflect.DeepEqual(got, want) {
			t.Fatalf("skimmed %+v, want %+v", got, want)
		}
	})
}

// FuzzSegment checks that whatever a segment holds, reading it ends, and that
// a record appended to a log that verifies leaves one that verifies.
func FuzzSegment(f *testing.F) {
	r := clean(denial("rm x"), nil, nil)
	line, _, err := encode(&r, origin())
	check(f, err)
	for _, seed := range [][]byte{nil, line, line[:len(line)-1], line[:50], slices.Concat(line, line), slices.Concat(line, []byte("\x00\x00\n"))} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		check(t, os.WriteFile(segmentAt(dir, 1).path, data, 0o600))
		before, err := Verify(dir, VerifyOptions{})
		check(t, err)
		for _, filter := range []Filter{{}, {Brief: true, Denials: true, Last: 1}, {After: 1, Search: "x", Agent: "a"}} {
			for _, err := range Query(dir, filter) {
				if err != nil && !errors.Is(err, ErrDamaged) {
					t.Fatal(err)
				}
			}
		}
		if before.Problem == nil && !newerFormat(data[bytes.LastIndexByte(data, '\n')+1:]) {
			write(t, dir, Options{}, denial("next"))
			sound(t, dir)
		}
	})
}
