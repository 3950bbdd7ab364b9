//go:build bench

package bench

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

func TestLiveSession(t *testing.T) { eachUser(t, liveSession) }

func liveSession(t *testing.T) {
	in, unsynced := install(t, ""), install(t, fmt.Sprintf("state_dir = %q\n", inMemory(t)))
	in.Serve()
	unsynced.Serve()
	live := timed(t, "`true` over the socket in a live session", poster(t, in, "s"))
	noDisk := timed(t, "the same with the log in memory", poster(t, unsynced, "s"))
	synced := timed(t, "a synced append alone", syncedAppend(t, in))
	bare := timed(t, "a bare fork and exec", process(in, "/usr/bin/true"))
	peer := timed(t, "bubblewrap", bubblewrap(t, in))
	least := timed(t, "the floor", floor(t, in))
	race(2000, live, noDisk, synced, bare, least, peer)
	noteFloor(least, peer)
	wantRatio(live, peer, 0.22)
	share := live.median() - noDisk.median()
	addNote(fmt.Sprintf("%sthe sync's share of a command in a live session is %.2f ms, or %.0f%%. Without it the command takes %.2f× bubblewrap and %.2f× a bare fork and exec.",
		measuredAs, share, 100*share/live.median(), noDisk.median()/peer.median(), noDisk.median()/bare.median()))
}

func TestPooledSandbox(t *testing.T) { eachUser(t, pooledSandbox) }

func pooledSandbox(t *testing.T) {
	in := install(t, "")
	in.Serve()
	pooled := timed(t, "`true` in a fresh sandbox from the pool", poster(t, in, ""))
	peer := timed(t, "bubblewrap at the same pace", bubblewrap(t, in))
	pooled.pause, peer.pause = 80*time.Millisecond, 80*time.Millisecond
	drained := timed(t, "fresh sandboxes back to back, the pool drained", poster(t, in, ""))
	least := timed(t, "the floor at the same pace", floor(t, in))
	least.pause = pooled.pause
	race(200, pooled, least, peer, drained)
	noteFloor(least, peer)
	wantRatio(pooled, peer, 0.35)
	addNote(fmt.Sprintf("Commands from the pool come %v apart, which lets it refill.", pooled.pause))
}

func TestAsAProcess(t *testing.T) { eachUser(t, asAProcess) }

func asAProcess(t *testing.T) {
	served, alone := install(t, ""), install(t, "")
	served.Serve()
	client := harness.Client(t) // which is what gets installed as supervisor
	with := timed(t, "`supervisor exec` with the service", process(served, client, "exec", "-c", "true"))
	inSession := timed(t, "`supervisor exec --session` with the service", process(served, client, "exec", "--session", "s", "-c", "true"))
	without := timed(t, "`supervisor exec` without the service", process(alone, client, "exec", "-c", "true"))
	full := timed(t, "`exec` of the full binary with the service", process(served, served.Binary, "exec", "-c", "true"))
	peer := timed(t, "bubblewrap at the same pace", bubblewrap(t, alone))
	container := timed(t, "`runc run`", runc(t, alone))
	for _, c := range []*contender{with, inSession, full, peer, without, container} {
		c.pause = 80 * time.Millisecond
	}
	race(100, slices.Concat([]*contender{with, inSession, full, peer, without, container}, npmPeers(t))...)
	wantRatio(with, peer, 1)
	wantRatio(without, container, 1)
}

// together runs each function a number of times, all at once.
func together(times int, runs []func() error) func() error {
	return func() error {
		errs := make([]error, len(runs))
		var wg sync.WaitGroup
		for i, run := range runs {
			wg.Go(func() {
				for n := 0; n < times && errs[i] == nil; n++ {
					errs[i] = run()
				}
			})
		}
		wg.Wait()
		return errors.Join(errs...)
	}
}

func TestFreshStream(t *testing.T) { eachUser(t, freshStream) }

// Each timed burst follows an untimed one at once, so it gains nothing from a
// pool that filled in a pause, and pays for removing the sandboxes before it.
func freshStream(t *testing.T) {
	const clients = 8
	each := max(scaled(8), 1)
	in := install(t, "")
	in.Serve()
	var posters []func() error
	for range clients {
		posters = append(posters, poster(t, in, ""))
	}
	ours := timed(t, fmt.Sprintf("%d fresh sandboxes for %d clients", clients*each, clients), together(each, posters))
	peer := timed(t, fmt.Sprintf("%d of bubblewrap, %d at once", clients*each, clients), together(each, slices.Repeat([]func() error{bubblewrap(t, in)}, clients)))
	var containers []func() error
	for range clients {
		containers = append(containers, runc(t, harness.New(t)))
	}
	least := timed(t, fmt.Sprintf("%d of `runc run`, %d at once", clients*each, clients), together(each, containers))
	race(10, ours, least, peer)
	noteFloor(least, peer)
	ratio, rate := peer.median()/ours.median(), float64(clients*each)*1000/ours.median()
	addTarget("a sustained stream of fresh sandboxes, 8 clients", "≥ 1× bubblewrap's rate", fmt.Sprintf("%.2f× (%.0f a second)", ratio, rate), ratio >= 1)
}

func TestThroughput(t *testing.T) {
	const sessions, each = 16, 25
	in := install(t, "")
	in.Serve()
	var posters []func() error
	for i := range sessions {
		posters = append(posters, poster(t, in, fmt.Sprint("s", i)))
	}
	ours := timed(t, fmt.Sprintf("%d commands over %d sessions", sessions*each, sessions), together(each, posters))
	peer := timed(t, fmt.Sprintf("%d of bubblewrap, %d at once", sessions*each, sessions), together(each, slices.Repeat([]func() error{bubblewrap(t, in)}, sessions)))
	race(10, ours, peer)
	ratio, rate := peer.median()/ours.median(), sessions*each*1000/ours.median()
	addTarget("commands a second, 16 sessions at once", "≥ 3× bubblewrap", fmt.Sprintf("%.1f× (%.0f a second)", ratio, rate), ratio >= 3)
}

// tree is a service's process and all below it.
func tree(s *harness.Service) []int {
	return append(harness.Descendants(s.Cmd.Process.Pid), s.Cmd.Process.Pid)
}
