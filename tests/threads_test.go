package tests

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/tests/internal/harness"
)

func threadsOf(t *testing.T, pid int) (threads []int) {
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	harness.Check(t, err)
	for _, entry := range entries {
		thread, err := strconv.Atoi(entry.Name())
		harness.Check(t, err)
		threads = append(threads, thread)
	}
	return threads
}

func TestOnlyTheSupervisorAsksForShortSlices(t *testing.T) {
	t.Parallel()
	usual, err := unix.SchedGetAttr(0, 0)
	harness.Check(t, err)
	if own, _ := os.ReadFile("/proc/self/sched"); usual.Runtime == 0 || usual.Policy != unix.SCHED_NORMAL || !strings.Contains(string(own), "se.slice") {
		t.Skip("this needs a kernel that sets and shows a thread's slice, and the usual scheduling policy")
	}
	in := harness.New(t)
	for _, thread := range threadsOf(t, in.Serve().Cmd.Process.Pid) {
		if attr, err := unix.SchedGetAttr(thread, 0); err == nil && attr.Runtime >= usual.Runtime {
			t.Errorf("thread %d has slices of %d ns", thread, attr.Runtime)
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
func TestOnlyTheMonitorsSysmonHasSlack(t *testing.T) {
	t.Parallel()
	if _, err := os.ReadFile(fmt.Sprintf("/proc/%d/timerslack_ns", os.Getppid())); err != nil || harness.ProcField(os.Getpid(), "io", "syscw") == "" {
		harness.Missing(t, "CAP_SYS_NICE, and a kernel that counts a thread's writes")
	}
	withSlack := func(pid int) (threads []int) {
		for _, thread := range threadsOf(t, pid) {
			if text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/timerslack_ns", thread)); string(text) == "1000000\n" { // it may have ended
				threads = append(threads, thread)
			}
		}
		return threads
	}
	in := harness.New(t)
	in.Configure(harness.DefaultAgent + `network = "ask"` + "\n")
	in.Env = append(in.Env, "GODEBUG=schedtrace=10") // which sysmon prints
	s := in.Serve()
	in.Run("exec", "--session", "s", "--", "true").WantCode(t, 0)
	harness.WaitFor(t, "the only thread with slack to print the trace", func() bool {
		threads := withSlack(s.Cmd.Process.Pid)
		if len(threads) != 1 {
			return false
		}
		writes, _ := strconv.Atoi(harness.ProcField(threads[0], fmt.Sprintf("task/%d/io", threads[0]), "syscw"))
		return writes > 1000
	})
	harness.WaitFor(t, "the egress process to be confined", func() bool { return harness.ProcField(s.Worker("egress"), "status", "Seccomp") == "2" })
	if threads := withSlack(s.Worker("egress")); threads != nil {
		t.Errorf("a worker's threads have slack: %v", threads)
	}
}
