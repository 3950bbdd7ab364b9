//go:build bench

package bench

import (
	"encoding/json"
	"fmt"
	"os"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// What root tells the run that it starts as an ordinary user.
const (
	reportVariable   = "BENCH_REPORT"    // the file that takes its results
	noCgroupVariable = "BENCH_NO_CGROUP" // set if it could be given no cgroup
)

func withoutCgroup() bool { return os.Getenv(noCgroupVariable) != "" }

// eachUser runs a benchmark as root, if we are root, and as an ordinary user.
// Its rows say which.
func eachUser(t *testing.T, benchmark func(t *testing.T)) {
	defer func() { measuredAs = "" }()
	if os.Getuid() != 0 {
		if measuredAs = "user: "; withoutCgroup() {
			measuredAs = "user, no cgroup: "
		}
		t.Run("user", benchmark)
		return
	}
	measuredAs = "root: "
	t.Run("root", benchmark)
	name := t.Name()
	t.Run("user", func(t *testing.T) { repeatAsUser(t, name) })
}

// repeatAsUser starts this program again as an ordinary user, so that the
// peers and the clients are that user's too, and takes over its results.
func repeatAsUser(t *testing.T, test string) {
	in := harness.NewUser(t)
	self, err := os.Executable()
	harness.Check(t, err)
	results := in.Write("results.json", "")
	in.Env = append(in.Env, reportVariable+"="+results, "SUPERVISOR_TEST_BINARY="+in.CopyProgram(in.Binary, "bin/supervisor"))
	in.CopyProgram(harness.Client(t), "bin/supervisor-client")
	if in.Delegate() {
		addNote("The ordinary user had version 1 cgroups of their own, beneath the benchmark's.")
	} else {
		in.Env = append(in.Env, noCgroupVariable+"=1")
		addNote("The ordinary user had no cgroup, which only systemd can delegate here. Run `make bench` in a login session to measure with one.")
	}
	in.Binary = in.CopyProgram(self, "bin/bench")
	out, err := in.Command("-test.v", "-test.run=^"+test+"$", fmt.Sprint("-test.short=", testing.Short())).CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	data, err := os.ReadFile(results)
	harness.Check(t, err)
	var theirs findings
	harness.Check(t, json.Unmarshal(data, &theirs))
	if len(theirs.Targets) == 0 {
		t.Skipf("nothing was measured:\n%s", out)
	}
	report.Targets, report.Missed = append(report.Targets, theirs.Targets...), report.Missed+theirs.Missed
	report.Times = append(report.Times, theirs.Times...)
	for _, note := range theirs.Notes {
		addNote(note)
	}
}
