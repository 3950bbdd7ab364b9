package review

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/internal/config"
)

func TestLedger(t *testing.T) {
	dir := t.TempDir()
	limits := func(text string) *config.Config { return parse(t, dir, agent+"limits = { "+text+" }") }
	var waiting *Proposal
	// Each step reads the ledger anew, as a restart does.
	offer := func(text string, wantPids int, wantCPUs float64, wantHeld bool) {
		t.Helper()
		if err := Update(dir, func(l *Ledger) error {
			cfg, _, err := l.Offer(limits(text))
			if err != nil {
				return err
			}
			waiting = l.Waiting()
			if got := cfg.Agents["default"].Limits; got.Pids != wantPids || got.CPUs != wantCPUs || (waiting != nil) != wantHeld {
				t.Fatalf("%s: %d pids and %v cpus are in force, and %+v waits", text, got.Pids, got.CPUs, waiting)
			}
			return nil
		}); err != nil {
			t.Fatal(err)
		}
	}
	accept := func(id, onDisk string) error {
		return Update(dir, func(l *Ledger) error { _, err := l.Accept(id, limits(onDisk)); return err })
	}
	offer("pids = 50, cpus = 5", 50, 5, false)
	offer("pids = 40, cpus = 5", 40, 5, false)
	offer("pids = 60, cpus = 4", 40, 4, true)
	first := waiting.ID
	offer("pids = 70, cpus = 5", 40, 4, true)
	if accept(first, "pids = 70, cpus = 5") == nil || accept(waiting.ID, "pids = 80, cpus = 5") == nil {
		t.Fatal("accepted what was not reviewed")
	}
	if err := Update(dir, func(l *Ledger) error { _, err := l.Reject(waiting.ID); return err }); err != nil {
		t.Fatal(err)
	}
	offer("pids = 70, cpus = 5", 40, 4, false)
	offer("pids = 71, cpus = 5", 40, 4, true)
	if err := accept(waiting.ID, "pids = 71, cpus = 5"); err != nil {
		t.Fatal(err)
	}
	offer("pids = 71, cpus = 5", 71, 5, false)
}

func TestADamagedLedgerAcceptsNothing(t *testing.T) {
	for _, text := range []string{"", "{}", `{"version": 2, "layers": [{}]}`} {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, ledgerName), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Read(dir); err == nil || !strings.Contains(err.Error(), "hint: ") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}
