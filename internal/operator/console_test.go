package operator

import (
	"os"
	"path/filepath"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/broker"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
)

// The test is in the console's place, on a real line.
func TestTheConsoleGetsNothingWithoutASignIn(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(t.TempDir(), "supervisor.toml")
	check(os.WriteFile(path, []byte("state_dir = 'state'\n"), 0o600))
	cfg, err := config.Load(path)
	check(err)
	log, err := audit.Open(cfg.AuditDir(), audit.Options{})
	check(err)
	defer log.Close()
	a := &API{Pipeline: core.New(cfg, core.Options{Log: log})}
	defer a.Pipeline.Close()
	a.Broker = broker.New(broker.Options{Pipeline: a.Pipeline, Log: log})
	defer a.Broker.Close()

	ours, theirs, err := link.Pair()
	check(err)
	defer ours.Close()
	handlers := a.ConsoleCalls()
	go link.Open(theirs).Serve(t.Context(), handlers...)
	if len(handlers) == 0 {
		t.Fatal("the console has no calls")
	}
	type request struct{ Key string }
	for _, h := range handlers {
		for _, key := range []string{"", "made-up"} {
			_, err := link.Method[request, link.None, link.None]{Name: h.Name()}.Call(t.Context(), ours, request{key})
			if fault.KindOf(err) != fault.Withheld {
				t.Errorf("%s with the key %q gave %v", h.Name(), key, err)
			}
		}
	}
}
