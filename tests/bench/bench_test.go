//go:build bench

// Package bench measures the built binary beside its peers, in one run, and
// prints the results as Markdown. Run it with `make bench` on a quiet machine.
//
// A benchmark is a test that hands contenders to race and then states its
// targets with wantRatio, or with addTarget for anything that is not a time.
// A missed target is marked in the table, and fails the run once all is printed.
package bench

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(reporting{m}) }

// reporting runs the benchmarks and then reports.
type reporting struct{ tests *testing.M }

func (r reporting) Run() int {
	code := r.tests.Run()
	if path := os.Getenv(reportVariable); path != "" {
		data, _ := json.Marshal(report) // strings and numbers always encode
		if err := os.WriteFile(path, data, 0o600); err != nil {
			fmt.Println(err)
			return 1
		}
		return code
	}
	printReport()
	if report.Missed > 0 {
		fmt.Printf("\nFAIL: %d of %d targets were missed\n", report.Missed, len(report.Targets))
		return 1
	}
	return code
}

// A contender is one way of doing some work.
type contender struct {
	name string
	// run does the work once, and fails the test if that did not succeed.
	run func()
	// pause, if set, is left untimed before each run.
	pause time.Duration

	times []time.Duration
}

// race times every contender n times, or a tenth of that with -short. They
// take turns in blocks, so that a change in the machine's speed hits all alike
// and what one leaves the kernel to clean up is over before the next is timed.
func race(n int, contenders ...*contender) {
	const rounds = 10
	for range rounds {
		for _, c := range contenders {
			time.Sleep(100 * time.Millisecond)
			c.run() // warms the caches
			for range max(1, scaled(n)/rounds) {
				time.Sleep(c.pause)
				start := time.Now()
				c.run()
				c.times = append(c.times, time.Since(start))
			}
		}
	}
	addTimes(contenders...)
}

func addTimes(contenders ...*contender) {
	for _, c := range contenders {
		report.Times = append(report.Times, fmt.Sprintf("| %s | %.2f | %.2f | %d |", measuredAs+c.name, c.median(), c.quantile(0.99), len(c.times)))
	}
}

func scaled(n int) int {
	if testing.Short() {
		return n / 10
	}
	return n
}

// quantile is in milliseconds, by nearest rank.
func (c *contender) quantile(q float64) float64 {
	sorted := slices.Sorted(slices.Values(c.times))
	return sorted[int(math.Ceil(q*float64(len(sorted))))-1].Seconds() * 1000
}

func (c *contender) median() float64 { return c.quantile(0.5) }

// findings are the rows of the report's tables, and its notes.
type findings struct {
	Targets, Times, Notes []string
	Missed                int
}

var report findings

// measuredAs starts each row while eachUser runs a benchmark.
var measuredAs string

// wantRatio reports whether c's median is within limit times that of peer.
func wantRatio(c, peer *contender, limit float64) {
	ratio := c.median() / peer.median()
	addTarget(c.name, fmt.Sprintf("≤ %g× %s", limit, peer.name), fmt.Sprintf("%.2f×", ratio), ratio <= limit)
}

func addTarget(work, target, measured string, held bool) {
	verdict := "yes"
	if !held {
		verdict = "**no**"
		report.Missed++
	}
	report.Targets = append(report.Targets, fmt.Sprintf("| %s | %s | %s | %s |", measuredAs+work, target, measured, verdict))
}

// addNote adds a sentence below the tables, once.
func addNote(text string) {
	if !slices.Contains(report.Notes, text) {
		report.Notes = append(report.Notes, text)
	}
}

func printReport() {
	var system unix.Utsname
	_ = unix.Uname(&system) // cannot fail
	fmt.Printf("\n%d cores, %s, Linux %s, uid %d\n", runtime.NumCPU(), runtime.GOARCH, unix.ByteSliceToString(system.Release[:]), os.Getuid())
	fmt.Printf("\n| Work | Target | Measured | Held |\n|---|---|---|---|\n%s\n", strings.Join(report.Targets, "\n"))
	fmt.Printf("\n| Work | Median, ms | p99, ms | Runs |\n|---|---|---|---|\n%s\n", strings.Join(report.Times, "\n"))
	fmt.Println()
	for _, note := range report.Notes {
		fmt.Println("-", note)
	}
}
