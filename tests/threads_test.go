package tests

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/tests/internal/harness"
)

func TestOnlyTheSupervisorAsksForShortSlices(t *testing.T) {
	t.Parallel()
	usual, err := unix.SchedGetAttr(0, 0)
	harness.Check(t, err)
	if usual.Runtime == 0 || usual.Policy != unix.SCHED_NORMAL {
		t.Skip("this needs Linux 6.12, and the usual scheduling policy")
	}
	in := harness.New(t)
	pid := in.Serve().Cmd.Process.Pid
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	harness.Check(t, err)
	for _, thread := range threads {
		tid, _ := strconv.Atoi(thread.Name())
		if attr, err := unix.SchedGetAttr(tid, 0); err == nil && attr.Runtime >= usual.Runtime {
			t.Errorf("thread %d has slices of %d ns", tid, attr.Runtime)
		}
	}
	slack, err := unix.PrctlRetInt(unix.PR_GET_TIMERSLACK, 0, 0, 0, 0)
	harness.Check(t, err)
	out := in.Run("exec", "--", "cat", "/proc/self/timerslack_ns", "/proc/self/sched").WantCode(t, 0).Stdout
	if !regexp.MustCompile(fmt.Sprintf(`(?s)^%d\n.*\nse\.slice +: +%d\n`, slack, usual.Runtime)).MatchString(out) {
		t.Errorf("a command lacks the usual slack of %d ns and slice of %d ns:\n%s", slack, usual.Runtime, out)
	}
}

// Should a later Go make another thread before sysmon, that one's sleeps would be long.
func TestOnlyTheRuntimesMonitorThreadHasSlack(t *testing.T) {
	t.Parallel()
	if os.Getuid() != 0 {
		harness.Missing(t, "root, to read the timer slack of another process")
	}
	in := harness.New(t)
	in.Env = append(in.Env, "GODEBUG=schedtrace=10") // which sysmon prints
	pid := in.Serve().Cmd.Process.Pid
	threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	harness.Check(t, err)
	var slack []string
	for _, thread := range threads {
		if text, _ := os.ReadFile("/proc/" + thread.Name() + "/timerslack_ns"); string(text) == "1000000\n" {
			slack = append(slack, thread.Name())
		}
	}
	if len(slack) != 1 {
		t.Fatalf("the threads with slack are %v", slack)
	}
	harness.WaitFor(t, "the thread with slack to print the trace", func() bool {
		writes, _ := strconv.Atoi(harness.ProcField(pid, "task/"+slack[0]+"/io", "syscw"))
		return writes > 1000
	})
}
