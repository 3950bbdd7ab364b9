//go:build stress

package stress

import (
	"syscall"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

// killAndHang kills and stops the process of a role in turn, and wants it back within 2 s.
func killAndHang(t *testing.T, s *harness.Service, role string, clients int64, served func() int64, carriesOn func()) {
	// Each client may have had one answer on its way, so one more proves a new process.
	answers := func() {
		before := served()
		harness.WaitFor(t, "answers from the "+role+" process", func() bool { return served() > before+clients })
	}
	answers()
	for round := range size(4, 20) {
		signal, pid := []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP}[round%2], s.Worker(role)
		if pid == 0 {
			t.Fatalf("there is no %s process", role)
		}
		began := time.Now()
		harness.Check(t, syscall.Kill(pid, signal))
		harness.WaitFor(t, "the process to end", func() bool { return !harness.Alive(pid) })
		answers()
		took := time.Since(began)
		if t.Logf("%v: back after %v", signal, took); took > harness.Scale(2*time.Second) {
			t.Error("that is over 2 s")
		}
		carriesOn()
	}
}
