//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"agent-supervisor/tests/internal/botapi"
	"agent-supervisor/tests/internal/harness"
)

// megabytes adds up fields of smaps_rollup over processes.
func megabytes(t *testing.T, pids []int, fields ...string) float64 {
	total := 0
	for _, pid := range pids {
		for _, field := range fields {
			var kibibytes int
			_, err := fmt.Sscan(harness.ProcField(pid, "smaps_rollup", field), &kibibytes)
			harness.Check(t, err)
			total += kibibytes
		}
	}
	return float64(total) * 1024 / 1e6
}

// cpuTime adds up the time that the threads of some processes have run.
func cpuTime(t *testing.T, pids []int) (total time.Duration) {
	for _, pid := range pids {
		threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
		if err != nil || len(threads) == 0 {
			t.Fatalf("no schedstat for process %d: %v", pid, err)
		}
		for _, path := range threads {
			data, err := os.ReadFile(path)
			harness.Check(t, err)
			var nanoseconds int64
			_, err = fmt.Sscan(string(data), &nanoseconds)
			harness.Check(t, err)
			total += time.Duration(nanoseconds)
		}
	}
	return total
}

// settled starts a service, uses it once, and gives its pool time to refill.
func settled(t *testing.T) *harness.Service {
	s := install(t, "").Serve()
	s.Exec(harness.Request{Command: "true"}).Want(t, "")
	time.Sleep(2 * time.Second)
	return s
}

func TestIdleService(t *testing.T) {
	pids := tree(settled(t))
	watch := time.Duration(scaled(20)) * time.Second
	before := cpuTime(t, pids)
	time.Sleep(watch)
	percent := 100 * (cpuTime(t, pids) - before).Seconds() / watch.Seconds()
	memory := megabytes(t, pids, "Pss")
	work := fmt.Sprintf("the idle service with its pool of %d", len(pids)-1)
	addTarget(work, "≤ 60 MB", fmt.Sprintf("%.0f MB (PSS)", memory), memory <= 60)
	addTarget(work, "no measurable CPU (≤ 0.1% of a core)", fmt.Sprintf("%.3f%% over %v", percent, watch), percent <= 0.1)
}

func TestIdleServiceWithEveryChannel(t *testing.T) {
	bot, in := botapi.Start(t, 777), harness.New(t)
	in.Write("telegram.token", bot.Token)
	in.Configure(fmt.Sprintf(`[agents.default]
egress = [{ host = "api.example.com" }]
[channels.http]
listen = "127.0.0.1:0"
[channels.telegram]
api_url = %q
[channels.webhook]
listen = "127.0.0.1:0"
hooks.builds = { path = "/hooks/builds", secret_file = "builds.secret" }
`, bot.URL))
	s := in.Serve()
	in.Run("exec", "--yes", "-c", "pwd").WantCode(t, 0)
	time.Sleep(2 * time.Second)
	if s.Worker("gateway") == 0 || s.Worker("egress") == 0 {
		t.Fatal("the gateway or the egress process is missing")
	}
	pids, watch := tree(s), time.Duration(scaled(20))*time.Second
	before := cpuTime(t, pids)
	time.Sleep(watch)
	percent, memory := 100*(cpuTime(t, pids)-before).Seconds()/watch.Seconds(), megabytes(t, pids, "Pss")
	addTarget("the same with HTTP, Telegram, webhooks and egress", "≤ 60 MB", fmt.Sprintf("%.0f MB (PSS), %.2f%% of a core", memory, percent), memory <= 60)
}

func TestIdleSessions(t *testing.T) {
	s := settled(t)
	sessions, pooled := scaled(500), len(tree(s))
	private := func() float64 { return megabytes(t, tree(s), "Private_Clean", "Private_Dirty") }
	before := private()
	for i := range sessions {
		s.Exec(harness.Request{Command: "true", Session: fmt.Sprint("s", i)}).Want(t, "")
	}
	time.Sleep(2 * time.Second)
	each, live := (private()-before)/float64(sessions), len(tree(s))-pooled
	addTarget("an idle session", "≤ 5 MB of private memory", fmt.Sprintf("%.1f MB", each), each <= 5)
	addTarget("idle sessions", "500 live at once", fmt.Sprint(live), live >= 500)
	addNote("A session's memory is its init's plus its share of the service's growth. The kernel's own is not counted.")
}
