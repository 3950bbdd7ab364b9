//go:build bench

package bench

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/tests/internal/harness"
)

// summaryInJQ counts denials by layer, rule and program, without holding the
// log in memory. It leaves out the trend, which favours jq.
const summaryInJQ = `reduce (inputs | select(.layer)) as $r ({};
	.["\($r.layer):\($r.rule // ""):\($r.command | split(" ")[0])"] += 1)`

// fillLog writes a month of records shaped like the pipeline's, a third of them
// denials, and returns how many those are.
func fillLog(t *testing.T, dir string, records int) (denials int) {
	log, err := audit.Open(dir, audit.Options{})
	harness.Check(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	programs := strings.Fields("rm curl sudo find ls cat grep git python3 tail")
	step := 30 * 24 * time.Hour / time.Duration(records)
	for n := 0; n < records; n++ {
		argv := []string{programs[random.IntN(len(programs))], "-l", fmt.Sprintf("notes/%d.txt", random.IntN(1e6))}
		r := audit.Record{
			Time: time.Now().Add(-step * time.Duration(records-n)), ID: fmt.Sprintf("%016x", random.Uint64()),
			Agent: "default", Channel: "socket", Sender: "1000", Session: fmt.Sprint("s", random.IntN(200)), Trust: "host",
			Command: strings.Join(argv, " "), Stages: [][]string{argv}, Rule: "local/" + argv[0],
		}
		if random.IntN(2) == 0 || n == records-1 {
			r.Event, r.Status, r.Decision, r.Layer = audit.EventDenied, "denied", "deny", audit.LayerPolicy
			r.Reason = fmt.Sprintf("%s is not in policy %q", argv[0], "inspect")
			denials++
		} else {
			r.Event, r.Decision, r.Programs = audit.EventStarted, "allow", []string{"/usr/bin/" + argv[0]}
			harness.Check(t, log.AppendUnsynced(r))
			n++
			r.Event, r.Status, r.Stages, r.Programs = audit.EventResult, "exited", nil, nil
			r.ExitCode, r.DurationMS, r.OutputBytes, r.Excerpt = new(0), 1.25, 4096, "total 8\n-rw-r--r-- 1 user user 12 notes.txt\n"
		}
		harness.Check(t, log.AppendUnsynced(r))
	}
	harness.Check(t, log.Close())
	return denials
}

// slowRace is race for work that takes seconds.
func slowRace(contenders ...*contender) {
	for range 3 {
		for _, c := range contenders {
			start := time.Now()
			c.run()
			c.times = append(c.times, time.Since(start))
		}
	}
	for _, c := range contenders {
		report.Times = append(report.Times, fmt.Sprintf("| %s | %.0f | | %d |", c.name, c.median(), len(c.times)))
	}
}

// reader is a contender that reads the whole log and must print something.
type reader struct {
	contender
	peakMB float64
}

func newReader(t *testing.T, name, want string, command func() *exec.Cmd) *reader {
	r := &reader{contender: contender{name: name}}
	r.run = func() {
		cmd := command()
		out, err := cmd.CombinedOutput()
		if err != nil || !strings.Contains(string(out), want) {
			t.Fatalf("%s: want %q, got %v: %.500s", name, want, err, out)
		}
		r.peakMB = max(r.peakMB, float64(cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)*1024/1e6)
	}
	return r
}

func TestLongLog(t *testing.T) {
	in := harness.New(t)
	in.Configure("")
	dir, records := filepath.Join(in.State, "audit"), scaled(1_000_000)
	denials := fillLog(t, dir, records)
	files, err := filepath.Glob(filepath.Join(dir, "*.jsonl"))
	harness.Check(t, err)
	var size int64
	for _, file := range files {
		info, err := os.Stat(file)
		harness.Check(t, err)
		size += info.Size()
	}
	verb := func(args ...string) func() *exec.Cmd { return func() *exec.Cmd { return in.Command(args...) } }
	peer := func(program string, args ...string) func() *exec.Cmd {
		return func() *exec.Cmd { return exec.Command(harness.NeedProgram(t, program), slices.Concat(args, files)...) }
	}
	of := fmt.Sprintf(" of %d records", records)
	verify := newReader(t, "`audit verify`"+of, fmt.Sprintf("records 1 to %d are intact", records), verb("audit", "verify"))
	summary := newReader(t, "`audit denials --summary`"+of, fmt.Sprintf("\n%d in all", denials), verb("audit", "denials", "--summary"))
	sha := newReader(t, "`sha256sum` of the same files", ".jsonl", peer("sha256sum"))
	jq := newReader(t, "the same summary in `jq`", "policy:local/rm:rm", peer("jq", "-n", summaryInJQ))
	slowRace(&verify.contender, &sha.contender, &summary.contender, &jq.contender)
	wantRatio(&verify.contender, &sha.contender, 3)
	wantRatio(&summary.contender, &jq.contender, 0.25)
	for _, r := range []*reader{verify, summary} {
		addTarget(r.name, "< 100 MB", fmt.Sprintf("%.0f MB (peak RSS)", r.peakMB), r.peakMB < 100)
	}
	addNote(fmt.Sprintf("The long log is %d MB in %d segments, in the page cache; %d of its records are denials.", size/1e6, len(files), denials))

	if !testing.Short() {
		term := in.Terminal("audit", "verify")
		term.Wait().WantCode(t, 0)
		shown := strings.Contains(term.Screen(), "% of ")
		addTarget(verify.name, "progress on a terminal", map[bool]string{true: "shown", false: "not shown"}[shown], shown)
	}

	empty := harness.New(t)
	empty.Configure("")
	long, short := startAndAppend(t, in, "the long log"), startAndAppend(t, empty, "a new log")
	race(200, long, short)
	wantRatio(long, short, 1.2)
}

// startAndAppend starts the binary, which opens the log, syncs a denial and signs it.
func startAndAppend(t *testing.T, in *harness.Install, log string) *contender {
	return &contender{name: "start, record a denial and sign, on " + log, run: func() {
		if exit, ok := errors.AsType[*exec.ExitError](in.Command("exec", "-c", "rm x").Run()); !ok || exit.ExitCode() != 126 {
			t.Fatalf("want a denial, got %v", exit)
		}
	}}
}
