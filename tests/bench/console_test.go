//go:build bench

package bench

import (
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

// TestConsoleViews times all that each view asks for before it is drawn: once on a
// service that has just started, and again when it has read the log.
func TestConsoleViews(t *testing.T) {
	in := harness.New(t)
	in.Configure("")
	records := scaled(1_000_000)
	denials := fillLog(t, filepath.Join(in.State, "audit"), records)
	s := in.Serve()
	s.Exec(harness.Request{Command: "rm a-rare-word"})
	v := in.Visit()
	until := "&until=" + time.Now().Add(time.Hour).UTC().Format(time.RFC3339)
	old := time.Now().Add(-29 * 24 * time.Hour).UTC().Format(time.RFC3339)
	views := []struct {
		name  string
		paths []string
	}{
		{"Now", []string{"pulse", "now", "waiting", "records?most=8", "denials?since=24h" + until}},
		{"Waiting", []string{"waiting", "stages"}},
		{"Log", []string{"records?most=100"}},
		{"Log, 29 days back", []string{"records?most=100&until=" + old}},
		{"Log, a search with one match", []string{"records?most=100&search=a-rare-word"}},
		{"Log, a search for a number", []string{"records?most=100&search=notes/123456.txt"}},
		{"Log, a rule's denials", []string{"records?most=100&denials&rule=local/rm", "denials?rule=local/rm"}},
		{"Denials of 31 days", []string{"denials?since=31d" + until}},
		{"A story", []string{"records?most=200&session=s7&agent=default&channel=socket&sender=1000", "stages"}},
		{"An old record", []string{"records/1000", "records/1000/fix", "records?after=996&before=1004", "records?most=100&id=0123456789abcdef"}},
	}
	open := func(paths []string) (took time.Duration, whole bool) {
		start, whole := time.Now(), true
		for _, path := range paths {
			whole = !strings.Contains(v.Want(http.StatusOK, "/api/"+path, ""), `"unfinished":true`) && whole
		}
		return time.Since(start), whole
	}
	of, start := fmt.Sprintf(", of %d records", records), time.Now()
	var slowest time.Duration
	for _, view := range views {
		for _, path := range view.paths { // a page asks for these at once
			took, _ := open([]string{path})
			slowest = max(slowest, took)
		}
	}
	addTarget("console: the slowest first answer after a start"+of, "< 1 s, whole or in part", slowest.Round(time.Millisecond).String(), slowest < time.Second)
	if got := harness.ReadConsole[struct{ Total int }](v, "/api/denials?patient").Total; got != denials+1 {
		t.Errorf("it counts %d denials, want %d", got, denials+1)
	}
	addNote(fmt.Sprintf("The console had read all of its log %.1f s after the sign-in.", time.Since(start).Seconds()))

	for _, view := range views {
		var times []time.Duration
		allWhole := true
		for range 5 {
			took, whole := open(view.paths)
			times, allWhole = append(times, took), allWhole && whole
		}
		worst := slices.Max(times)
		addTarget("console: "+view.name+of, "< 1 s, whole", fmt.Sprintf("%v (slowest of 5)", worst.Round(time.Millisecond)), allWhole && worst < time.Second)
	}
	addNote("The monitor's peak RSS with the console's index was " + harness.ProcField(s.Cmd.Process.Pid, "status", "VmHWM") + ".")
}
