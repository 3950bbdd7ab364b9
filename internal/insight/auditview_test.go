package insight

import (
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func logOf(t *testing.T, records ...audit.Record) string {
	t.Helper()
	dir := t.TempDir()
	log, err := audit.Open(dir, audit.Options{})
	check(t, err)
	for _, r := range records {
		check(t, log.AppendUnsynced(r))
	}
	check(t, log.Close())
	return dir
}

func denial(command string) audit.Record {
	return audit.Record{Event: audit.EventDenied, ID: "1", Decision: "deny", Layer: audit.LayerPolicy, Command: command}
}

func render(t *testing.T, dir string, format Format) string {
	t.Helper()
	var out strings.Builder
	_, err := List{Format: format}.Write(t.Context(), &out, dir, "1.0", nil)
	check(t, err)
	return out.String()
}

func TestNoFormatCanDriveATerminal(t *testing.T) {
	const hostile = "a\x1b[2J\r\n\u009b\u202e\x7fz"
	dir := logOf(t, audit.Record{
		Event: audit.EventDenied, Layer: audit.LayerPolicy, Command: hostile, Reason: hostile, Rule: hostile,
		Agent: hostile, Sender: hostile, Session: hostile, Excerpt: hostile, Detail: map[string]string{hostile: hostile},
	})
	for format, lines := range map[Format]int{JSON: 1, OCSF: 1, Table: 2, CSV: 2} {
		out := render(t, dir, format)
		if strings.ContainsAny(out, "\x1b\r\u009b\u202e\x7f") || strings.Count(out, "\n") != lines {
			t.Errorf("%s gives %q", format, out)
		}
	}
	var r audit.Record
	if err := json.Unmarshal([]byte(render(t, dir, JSON)), &r); err != nil || r.Command != hostile {
		t.Errorf("JSON gives the command %q, %v", r.Command, err)
	}
}

func TestCellsNeverBecomeFormulas(t *testing.T) {
	for command, want := range map[string]string{
		"=1+1": "'=1+1", "+1": "'+1", "-1": "'-1", "@SUM(A1)": "'@SUM(A1)", "  =1": "'  =1", "＝1": "'＝1",
		"\t=1": `\t=1`, "\r=1": `\r=1`, "ls\n=1": `ls\n=1`, "ls;=1": "ls;'=1", `ls;"=1`: `ls;'"=1`,
		`ls -l "a,b"; df`: `ls -l "a,b"; df`, "é=1": "é=1",
	} {
		rows, err := csv.NewReader(strings.NewReader(render(t, logOf(t, denial(command)), CSV))).ReadAll()
		check(t, err)
		if got := rows[1][slices.Index(rows[0], "command")]; got != want {
			t.Errorf("%q becomes the cell %q, want %q", command, got, want)
		}
	}
	if out := render(t, t.TempDir(), CSV); !strings.HasPrefix(out, "seq,time,") {
		t.Errorf("an empty log gives %q", out)
	}
}

func TestOCSFClasses(t *testing.T) {
	egress := func(layer audit.Layer, method string) audit.Record {
		return audit.Record{Event: audit.EventEgress, Decision: "allow", Layer: layer,
			Detail: map[string]string{"host": "example.com", "port": "443", "method": method}}
	}
	for _, c := range []struct {
		record          audit.Record
		typeUID, action int
		needs           string
	}{
		{denial("rm x"), 100701, 2, "process"},
		{audit.Record{Event: audit.EventStarted, Command: "ls", Decision: "ask"}, 100701, 1, "process"},
		{audit.Record{Event: audit.EventResult, Command: "ls", Decision: "allow", ExitCode: new(0)}, 100702, 1, "exit_code"},
		{egress("", "GET"), 400203, 1, "http_request"},
		{egress(audit.LayerEgress, "BREW"), 400299, 2, "http_request"},
		{egress(audit.LayerEgress, ""), 400105, 2, "dst_endpoint"},
		{audit.Record{Event: audit.EventPairing}, 600399, 0, "api"},
	} {
		line := []byte(render(t, logOf(t, c.record), OCSF))
		var e ocsfEvent
		var keys map[string]json.RawMessage
		check(t, errors.Join(json.Unmarshal(line, &e), json.Unmarshal(line, &keys)))
		if e.TypeUID != c.typeUID || e.ClassUID != c.typeUID/100 || e.CategoryUID != c.typeUID/100_000 ||
			e.ActionID != c.action || e.DispositionID != c.action || e.Time != e.Unmapped.Time.UnixMilli() {
			t.Errorf("want type %d and action %d in %s", c.typeUID, c.action, line)
		}
		for _, key := range []string{"activity_id", "severity_id", "metadata", "actor", "device", c.needs} {
			if keys[key] == nil {
				t.Errorf("no %s in %s", key, line)
			}
		}
	}
}

func TestDamageIsAnErrorAfterAllThatCanBeRead(t *testing.T) {
	dir := logOf(t, denial("first"), denial("second"))
	path := filepath.Join(dir, "0000000000000001.jsonl")
	data, err := os.ReadFile(path)
	check(t, err)
	check(t, os.WriteFile(path, data[1:], 0o600))
	var out strings.Builder
	count, err := List{}.Write(t.Context(), &out, dir, "", nil)
	if count != 1 || !errors.Is(err, audit.ErrDamaged) || !strings.Contains(out.String(), "second") {
		t.Errorf("wrote %d, %v: %s", count, err, &out)
	}
	if s, err := Summarize(t.Context(), dir, Query{}, nil); err != nil || s.Total != 1 || s.Damage == "" {
		t.Errorf("summary is %+v, %v", s, err)
	}
}

func TestSummary(t *testing.T) {
	from := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	at := func(hour int, r audit.Record) audit.Record {
		r.Time = from.Add(time.Duration(hour) * time.Hour)
		return r
	}
	dir := logOf(t, at(-1, denial("rm early")), at(0, denial("rm a")), at(1, audit.Record{Event: audit.EventStarted, Command: "rm b"}),
		at(2, denial("curl x")), at(23, denial(" rm c")), at(23, denial("rm d")),
		at(5, audit.Record{Event: audit.EventDenied, Layer: audit.LayerSeccomp, Rule: "seccomp/mount", Command: "sh", Count: 40}))
	s, err := Summarize(t.Context(), dir, Query{Since: from, Until: from.Add(24 * time.Hour)}, nil)
	check(t, err)
	var got []string
	for _, g := range s.Groups {
		got = append(got, fmt.Sprint(g.Count, " ", g.ID, " ", g.Sparkline(), " ", g.Example))
	}
	want := []string{
		"40 seccomp:seccomp/mount:sh ·····█·················· sh",
		"3 policy::rm ▄······················█ rm d",
		"1 policy::curl ··█····················· curl x",
	}
	if !slices.Equal(got, want) || s.Total != 44 {
		t.Errorf("%d in all:\n%s", s.Total, strings.Join(got, "\n"))
	}
}

func TestSummaryIsBounded(t *testing.T) {
	groups := map[kind]*Group{}
	for i := range maxGroups + 50 {
		r := denial(fmt.Sprint("program", i))
		groupOf(groups, r).add(r, 0)
	}
	if others := groups[kind{audit.LayerPolicy, otherKinds, otherKinds}]; len(groups) != maxGroups+1 || others.Count != 50 {
		t.Errorf("%d groups, with the others in %+v", len(groups), others)
	}
}

func TestParseTime(t *testing.T) {
	now := time.Date(2026, 3, 10, 12, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"2h": "2026-03-10T09:00:00Z", "7d": "2026-03-03T11:00:00Z", "2026-03-01": "2026-02-28T23:00:00Z",
		"2026-03-01 14:30": "2026-03-01T13:30:00Z", "2026-03-01 14:30:05": "2026-03-01T13:30:05Z",
		"today": "2026-03-09T23:00:00Z", "Yesterday": "2026-03-08T23:00:00Z", "2026-03-01T14:30:05.5Z": "2026-03-01T14:30:05Z",
	} {
		if got, err := ParseTime(text, now); err != nil || got.UTC().Format(time.RFC3339) != want {
			t.Errorf("%q is %v, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"2", "-2h", "2026-13-01", "soon"} {
		if _, err := ParseTime(text, now); err == nil || !strings.Contains(err.Error(), "\nhint: ") {
			t.Errorf("%q gives %v", text, err)
		}
	}
}

func TestMetrics(t *testing.T) {
	var m Metrics
	m.Record(audit.Record{Seq: 1, Event: audit.EventDenied, Layer: audit.LayerSeccomp, Command: "sh", Count: 7})
	for _, ms := range []float64{1, 2, 90_000} {
		m.Record(audit.Record{Seq: 4, Event: audit.EventResult, Command: "ls", Status: "exited", DurationMS: ms})
	}
	text := string(m.Text(2, 1))
	for _, want := range []string{
		`denials_total{layer="seccomp"} 7`, `denials_total{layer="policy"} 0`, `commands_total{status="exited"} 3`,
		`command_duration_seconds_bucket{le="0.0005"} 0`, `command_duration_seconds_bucket{le="0.001"} 1`,
		`command_duration_seconds_bucket{le="60"} 2`, `command_duration_seconds_bucket{le="+Inf"} 3`,
		`command_duration_seconds_sum 90.003`, `command_duration_seconds_count 3`, `sessions 2`, `audit_last_record 4`,
	} {
		if !strings.Contains(text, "\nsupervisor_"+want+"\n") {
			t.Errorf("no %s in\n%s", want, text)
		}
	}
}
