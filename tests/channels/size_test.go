package channels

import (
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func (s *site) logSize() (size int64) {
	harness.Check(s.t, filepath.Walk(s.State+"/audit", func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += info.Size()
		}
		return nil
	}))
	return size
}

var loud = "rm " + strings.Repeat("x", 60_000)

func TestANoisySenderIsRefusedAndOthersGoOn(t *testing.T) {
	s := newSite(t).serve("[audit]\nmax_size = '2MiB'\nsegment_size = '128KiB'\nretention = '30d'\n" + httpTable + "[[routes]]\nwhen = { channel = 'http' }\ntools = ['shell']\nagent = 'quiet'\n[agents.quiet]\npolicy = 'allow-all.toml'\n")
	s.http().post("/v1/exec", `{"command":"ls; the-first"}`)
	var flood sync.WaitGroup
	for range 8 {
		flood.Go(func() {
			for range 10 {
				if _, err := s.service.TryExec(t.Context(), harness.Request{Command: loud}); err != nil {
					t.Error(err)
				}
			}
		})
	}
	flood.Wait()
	for _, again := range []func(){func() {}, s.restart, func() { s.service.Kill(); s.service = s.Serve() }} {
		again()
		s.Run("exec", "-c", loud).WantCode(t, 125).WantError(t, "its share", "audit.max_size")
		s.http().post("/v1/exec", `{"command":"ls"}`).want(200, `"status":"exited"`)
	}
	s.service.Stop()
	s.Run("exec", "-c", loud).WantError(t, "its share")
	if size := s.logSize(); size < 600<<10 || size > 1100<<10 {
		t.Errorf("the flood left %d bytes", size)
	}
	if total, records := s.refusals("audit.max_size"); total < 60 || records > 8 {
		t.Errorf("%d refusals are in %d records", total, records)
	}
	s.Run("audit", "verify").WantCode(t, 0)
	harness.WantAll(t, s.Run("audit", "denials", "--channel", "http").Stdout, "the-first")
}

func TestRetentionMakesRoomInALogThatRefuses(t *testing.T) {
	s := newSite(t).serve("[audit]\nmax_size = '1MiB'\nretention = '1s'\n")
	refused := func() bool {
		return strings.Contains(s.service.Exec(harness.Request{Command: loud}).Reason, "its share")
	}
	harness.WaitFor(t, "a refusal", refused)
	harness.WaitFor(t, "a pruning", func() bool { return !refused() && len(s.list("audit", "list", "--event", "pruned")) > 0 })
	s.Run("audit", "verify").WantCode(t, 0)
}

func TestKeptOutputCountsTowardsTheBound(t *testing.T) {
	s := newSite(t).serve(harness.DefaultAgent + "limits = { output = '1MiB', timeout = '1m' }\n[audit]\nmax_size = '1MiB'\nkeep_output = '1MiB'\n")
	for range 8 {
		wantEqual(t, "status", s.service.Exec(harness.Request{Command: "seq 30000"}).Status, "exited")
	}
	all := s.Run("audit", "list", "--json").Stdout
	if kept, lost := strings.Count(all, "output_hash"), strings.Count(all, "output_lost"); kept == 0 || lost == 0 || s.logSize() > 600<<10 {
		t.Errorf("%d outputs were kept and %d were not, in %d bytes", kept, lost, s.logSize())
	}
}
