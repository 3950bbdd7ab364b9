//go:build bench

package bench

import (
	"fmt"
	"os"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

const e2bConfig = `require = ["landlock", "cgroup"]
[agents.coder]
policy = "coding-agent"
access = "scratch"
limits = { stage = "2GiB" }
[channels.e2b]
listen = "127.0.0.1:0"
token_file = "e2b.token"
rate = 1000000
[[routes]]
when = { channel = "e2b" }
agent = "coder"
tools = ["shell", "list_files", "read_file", "write_file"]
`

// e2bClient starts a service and the Python SDK. do gives testdata/e2b_client.py an order.
func e2bClient(t *testing.T) (in *harness.Install, s *harness.Service, do func(order string) int) {
	python := harness.NeedSDK(t, "SDK_PYTHON")
	in = harness.New(t)
	in.Configure(e2bConfig)
	s = in.Serve()
	cmd := in.E2BClient(python, "testdata/e2b_client.py")
	cmd.Stderr = os.Stderr
	orders, err := cmd.StdinPipe()
	harness.Check(t, err)
	answers, err := cmd.StdoutPipe()
	harness.Check(t, err)
	harness.Check(t, cmd.Start())
	t.Cleanup(func() {
		_ = orders.Close()
		_ = cmd.Wait() // a failure has shown in an order
	})
	return in, s, func(order string) (answer int) {
		fmt.Fprintln(orders, order)
		_, err := fmt.Fscanln(answers, &answer)
		harness.Check(t, err)
		return answer
	}
}

func TestE2BStart(t *testing.T) {
	in, _, do := e2bClient(t)
	first := &contender{name: "the E2B SDK's create and first command", run: func() { do("first") }}
	next := &contender{name: "the E2B SDK's next command", run: func() { do("next") }}
	peer := timed(t, "bubblewrap beside the E2B SDK", bubblewrap(t, in))
	race(200, first, next, peer)
	wantRatio(first, peer, 5)
}

func TestE2BLargeFile(t *testing.T) {
	_, s, do := e2bClient(t)
	do("first")
	carry := func(size int) (peak float64, write, read time.Duration) {
		start := time.Now()
		do(fmt.Sprint("write ", size))
		write = time.Since(start)
		if got := do("read"); got != size {
			t.Fatalf("read %d bytes of %d", got, size)
		}
		return peakMegabytes(tree(s)...), write, time.Since(start) - write
	}
	small, _, _ := carry(16 << 20)
	size := scaled(1 << 30)
	large, write, read := carry(size)
	addTarget(fmt.Sprintf("%d MiB in and out through E2B's files API", size>>20), "peak memory ≤ 1.25× that for 16 MiB",
		fmt.Sprintf("%.2f× (%.0f MB; %.1f s in, %.1f s out)", large/small, large, write.Seconds(), read.Seconds()), large <= 1.25*small)
}

func TestE2BManySandboxes(t *testing.T) {
	_, s, do := e2bClient(t)
	for range scaled(200) {
		do("live")
	}
	live := do("count")
	addTarget("E2B sandboxes with a live process each", "200 at once", fmt.Sprintf("%d, in %.0f MB (PSS)", live, megabytes(t, tree(s), "Pss")), live >= 200)
	do("kill")
}
