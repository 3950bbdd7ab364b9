//go:build stress

package stress

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

// insideVariable marks the run that has a mount namespace of its own.
const insideVariable = "SUPERVISOR_TEST_SOAKING"

// TestSoak keeps every kind of work going on a service of two users, while each of
// its processes is killed, its disk fills and its clock jumps.
func TestSoak(t *testing.T) {
	if os.Getenv(insideVariable) == "" {
		soakInANamespace(t)
		return
	}
	s := newSoak(t)
	s.killParts(size(3, 200))
	finished := s.killService(size(2, 200))

	s.serve()
	s.whileWorking(s.jobs, s.awaitEveryJob)
	s.checkRecord()
	s.service.Stop().WantCode(t, 0)
	s.checkApplied()
	if left := s.Cgroups(); len(left) > 0 {
		t.Errorf("cgroups are left: %q", left)
	}
	if mounts := mountsIn(os.Getpid(), s.Dir); mounts > 0 {
		t.Errorf("%d mounts are left", mounts)
	}
	t.Logf("kills: %v; %d full disks, %d jumps of the clock", s.kills, s.fills, s.jumps)
	for _, j := range s.jobs {
		t.Logf("%s: %d done, %d cut short", j.name, j.done.Load(), j.failed.Load())
	}
	if !finished {
		t.Error("the time ran out before the last kill; raise -timeout")
	}
}

// soakInANamespace runs the soak anew, on a build whose clock it can set.
func soakInANamespace(t *testing.T) {
	if os.Getuid() != 0 {
		harness.Missing(t, "root, to be two users and to mount a small disk")
	}
	root, err := filepath.Abs("../..")
	harness.Check(t, err)
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {root + "/cmd/supervisor/soak_clock.go": root + "/tests/stress/testdata/clock.go"}})
	harness.Check(t, err)
	overlayFile := filepath.Join(t.TempDir(), "overlay.json")
	harness.Check(t, os.WriteFile(overlayFile, overlay, 0o600))
	binary := harness.Build(t, "agent-supervisor/cmd/supervisor", "-overlay", overlayFile, "-ldflags", "-s -w -checklinkname=0")

	disk := filepath.Join(filepath.Dir(binary), "disk")
	harness.Check(t, os.Mkdir(disk, 0o755))
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestSoak$", "-test.v", fmt.Sprint("-test.short=", testing.Short()))
	if deadline, ok := t.Deadline(); ok {
		cmd.Args = append(cmd.Args, fmt.Sprint("-test.timeout=", time.Until(deadline)))
	}
	cmd.Env = append(os.Environ(), insideVariable+"=1", "SUPERVISOR_TEST_BINARY="+binary, "TMPDIR="+disk)
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	cmd.Stdout, cmd.Stderr = t.Output(), t.Output()
	harness.Check(t, cmd.Run())
}

// killParts kills each process that the service outlives so many times. It is one
// service throughout, so that what it leaks adds up.
func (s *soak) killParts(times int) {
	s.serve()
	jobs := append(slices.Clone(s.jobs), s.consoleJob())
	s.whileWorking(jobs, s.awaitEveryJob)
	began := s.atRest()

	s.whileWorking(jobs, func(jobs []*job) {
		roles := []string{"gateway", "egress", "model", "console", "init"}
		for round := 0; slices.ContainsFunc(roles, func(role string) bool { return s.kills[role] < times }); round++ {
			pause(time.Second)
			found := s.processes()
			for _, role := range roles {
				if pids := found[role]; len(pids) > 0 && s.kills[role] < times && rand.N(4) > 0 {
					s.kill(role, pids[rand.N(len(pids))])
				}
			}
			if round%3 == 0 {
				s.jump()
			}
			switch round % 20 {
			case 1:
				s.onAFullDisk(func() { pause(2 * time.Second) })
			case 19:
				s.awaitEveryJob(jobs)
			}
			if round > 10*times+100 {
				s.t.Fatalf("some processes do not come back; the kills so far: %v", s.kills)
			}
		}
		s.awaitEveryJob(jobs)
	})

	var now holdings
	defer func() { s.t.Logf("began with %+v, ended with %+v", began, now) }()
	harness.WaitFor(s.t, "the service to hold no more than at first", func() bool {
		now = s.atRest()
		return now.Descriptors <= began.Descriptors && now.RunnerDescriptors <= began.RunnerDescriptors && now.Goroutines <= began.Goroutines &&
			now.Processes <= began.Processes && now.Mounts <= began.Mounts && now.Cgroups <= began.Cgroups
	})
	s.service.Stop().WantCode(s.t, 0)
}

// killService kills the monitor and the runner in turn. Either takes all else along.
// It gives up while there is still time to check what has been done.
func (s *soak) killService(times int) (finished bool) {
	for round := range 2 * times {
		if deadline, ok := s.t.Deadline(); ok && time.Until(deadline) < time.Minute {
			return false
		}
		s.serve()
		s.whileWorking(s.jobs, func(jobs []*job) {
			if round%21 == 0 { // on a slow machine too, some rounds must get going
				s.awaitEveryJob(jobs)
			}
			if round%100 == 99 {
				s.t.Logf("kills so far: %v", s.kills)
			}
			pause(500 * time.Millisecond)
			if round%3 == 0 {
				s.jump()
			}
			end := func() { s.endService([]string{"monitor", "runner"}[round%2]) }
			if round%11 == 1 {
				s.onAFullDisk(func() { pause(500 * time.Millisecond); end() })
			} else {
				end()
			}
		})
	}
	return true
}

func (s *soak) endService(role string) {
	monitor := s.service.Cmd.Process.Pid
	found := s.processes()
	found["monitor"] = []int{monitor}
	if len(found[role]) != 1 || !s.kill(role, found[role][0]) {
		s.t.Fatalf("the %s has gone by itself: %v", role, s.service.Wait())
	}
	if out := s.service.Wait(); strings.Contains(out.Stderr, "panic") || strings.Contains(out.Stderr, "fatal error") {
		s.t.Errorf("the service crashed: %s", out.Stderr)
	}
	all := slices.Concat(slices.Collect(maps.Values(found))...)
	harness.WaitFor(s.t, "every process to end with the "+role, func() bool {
		return !slices.ContainsFunc(all, harness.Alive) && !s.anyInCgroups()
	})
}

// whileWorking repeats each job for as long as meanwhile takes.
func (s *soak) whileWorking(jobs []*job, meanwhile func([]*job)) {
	ctx, stop := context.WithCancel(s.t.Context())
	var working sync.WaitGroup
	defer working.Wait()
	defer stop()
	for _, j := range jobs {
		working.Go(func() { s.repeat(ctx, j) })
	}
	meanwhile(jobs)
	if s.t.Failed() {
		s.t.FailNow()
	}
}

// awaitEveryJob wants each to succeed from its beginning once more.
func (s *soak) awaitEveryJob(jobs []*job) {
	since := s.tokens.Load()
	for _, j := range jobs {
		func() {
			defer func() {
				if j.latest.Load() <= since {
					s.t.Logf("%s last failed with: %v", j.name, j.lastError.Load())
				}
			}()
			harness.WaitFor(s.t, j.name+" to work again", func() bool { return j.latest.Load() > since })
		}()
	}
	s.gatherTraces()
}

// gatherTraces collects the files by which commands show that they ran. They are
// empty, so that a full disk has room for them.
func (s *soak) gatherTraces() {
	_ = filepath.WalkDir(s.State+"/homes.v1", func(path string, d fs.DirEntry, err error) error {
		if err == nil && soakToken.MatchString(d.Name()) {
			s.ran.Store(d.Name(), "it left its file")
			_ = os.Remove(path) // or it is gathered again
		}
		return nil
	})
}

// checkRecord holds the log against all that was seen to run.
func (s *soak) checkRecord() {
	s.gatherTraces()
	s.Run("audit", "verify").WantCode(s.t, 0)
	type record struct {
		Event, ID, Parent, Command string
		Time                       time.Time
	}
	recorded, ends := map[string]bool{}, map[string]int{}
	var previous time.Time
	var setBack, seen int
	records := harness.JSONLines[record](s.t, s.Run("audit", "list", "--json").WantCode(s.t, 0).Stdout)
	for _, r := range records {
		if previous.Sub(r.Time) > time.Minute {
			setBack++
		}
		previous = r.Time
		switch r.Event {
		case "started":
			ends[r.ID] += 0
			// A child needs a record of its own, though its parent's line names it too.
			if token := soakToken.FindString(r.Command); (r.Parent != "") == strings.HasSuffix(token, "-child") {
				recorded[token] = true
			}
		case "result", "interrupted":
			ends[r.ID]++
		}
	}
	for token, evidence := range s.ran.Range {
		if seen++; !recorded[token.(string)] {
			s.t.Errorf("%s ran without a record: %s", token, evidence)
		}
	}
	for id, count := range ends {
		if count != 1 {
			s.t.Errorf("%s has %d ends: %s", id, count, s.Run("audit", "show", id, "--json").Stdout)
		}
	}
	s.t.Logf("%d records, in which the time goes back %d times; %d programs were seen to run", len(records), setBack, seen)
	if setBack == 0 || seen == 0 {
		s.t.Error("that shows nothing")
	}
}

// checkApplied wants each apply whole or not at all, and whole if it was reported.
func (s *soak) checkApplied() {
	folders, err := os.ReadDir(s.Workspace)
	harness.Check(s.t, err)
	for _, folder := range folders {
		s.applied.Store(folder.Name(), true)
	}
	for token := range s.applied.Range {
		for _, name := range appliedFiles {
			if text, err := os.ReadFile(filepath.Join(s.Workspace, token.(string), name)); string(text) != token.(string)+"\n" {
				s.t.Errorf("%s/%s holds %q: %v", token, name, text, err)
			}
		}
	}
}

// pause waits for a random part of a time.
func pause(most time.Duration) { time.Sleep(rand.N(most)) }
