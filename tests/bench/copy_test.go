//go:build bench

package bench

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

// peakMegabytes adds up the most that each process has held.
func peakMegabytes(pids ...int) float64 {
	total := 0
	for _, pid := range pids {
		var kibibytes int
		_, _ = fmt.Sscan(harness.ProcField(pid, "status", "VmHWM"), &kibibytes) // it may have ended
		total += kibibytes
	}
	return float64(total) * 1024 / 1e6
}

func TestCopy(t *testing.T) {
	in := harness.New(t)
	in.Write("writes.toml", "write = \"allow\"\n"+harness.AllowAll)
	in.Configure("require = [\"landlock\", \"cgroup\"]\n[agents.default]\npolicy = \"writes.toml\"\nworkspace = \"workspace\"\n" +
		"access = \"staged\"\nlimits = { stage = \"3GiB\", timeout = \"5m\" }\n")
	service := in.Serve()
	// copied runs a copy, and returns the peak memory of all that took part.
	copied := func(c *contender, args ...string) (client float64) {
		start, p := time.Now(), in.Start(append([]string{"cp"}, args...)...)
		for ; !p.Done(); time.Sleep(2 * time.Millisecond) {
			client = max(client, peakMegabytes(p.Cmd.Process.Pid))
		}
		c.times = append(c.times, time.Since(start))
		p.Wait().Want(t, 0, "")
		return client + peakMegabytes(tree(service)...)
	}
	bothWays := func(mebibytes int) (peak float64) {
		file, err := os.Create(in.Path("source"))
		harness.Check(t, err)
		_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), int64(mebibytes)<<20)
		harness.Check(t, err)
		harness.Check(t, file.Close())
		name := fmt.Sprintf("%d MiB", mebibytes)
		inward, outward := &contender{name: name + " into a stage by `cp`"}, &contender{name: name + " out of it"}
		peer := &contender{name: name + " through a pipe of two `cat`s"}
		for range 3 {
			peak = max(peak, copied(inward, "source", ":file"), copied(outward, ":file", "back"))
			harness.Check(t, process(in, "/usr/bin/cmp", in.Path("source"), in.Path("back"))())
			start := time.Now()
			harness.Check(t, process(in, "/bin/sh", "-c", `cat "$0" | cat >"$1"`, in.Path("source"), in.Path("back"))())
			peer.times = append(peer.times, time.Since(start))
		}
		addTimes(inward, outward, peer)
		return peak
	}
	size := scaled(1024)
	small, large := bothWays(16), bothWays(size)
	addTarget(fmt.Sprintf("%d MiB through `cp`, both ways", size), "≤ 1.25× the memory for 16 MiB",
		fmt.Sprintf("%.2f× (%.0f MB)", large/small, large), large <= 1.25*small)
	addNote("A copy's memory is the sum of the peak RSS of the CLI, the service and init.")
}
