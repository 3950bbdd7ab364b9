package core

import (
	"context"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/who"
)

// withRules has checked children, and allows env and whatever the rules leave out.
func (r *rig) withRules(rules string) {
	path := filepath.Join(r.dir, "supervisor.toml")
	cfg, err := config.Restore(path, map[string][]byte{
		path: []byte("state_dir = 'state'\nagents.default.policy = 'p.toml'\n"),
		filepath.Join(r.dir, "p.toml"): []byte("version = 1\nchildren = 'checked'\nunlisted_children = 'allow'\n" +
			"rule = [{ program = 'env', decision = 'allow' }, " + rules + "]"),
	})
	if err != nil {
		r.t.Fatal(err)
	}
	r.Reload(cfg)
}

func (r *rig) start(ctx context.Context, c who.Caller, argv ...string) *Process {
	r.t.Helper()
	process, result := r.Start(ctx, Request{Caller: c, Argv: argv})
	if process == nil {
		r.t.Fatalf("%+v", result)
	}
	return process
}

func TestKillReachesAProcessThatStartsMeanwhile(t *testing.T) {
	r := newRig(t, "")
	r.withRules("")
	ctx, pass, err := r.Admit(t.Context(), Claim{Caller: who.Caller{Channel: config.ChannelSocket, Session: "s"}})
	if err != nil {
		t.Fatal(err)
	}
	defer pass.Close()
	var late *Process
	var once sync.Once
	r.options.Log = hookedLog{&r.log, func(record audit.Record) {
		if record.Event == audit.EventSignal {
			once.Do(func() { late = r.start(ctx, pass.Caller, "env", "sleep", "601") })
		}
	}}
	r.start(ctx, pass.Caller, "env", "sleep", "600")
	stopped, err := r.Kill(t.Context(), who.Caller{}, InSession(pass.Caller))
	if err != nil || len(stopped.Processes) != 2 || late.Info().State != StateExited {
		t.Errorf("%+v, %v; the second is %s", stopped, err, late.Info().State)
	}
}

func TestAReloadEndsAProcessWhoseChildItDenies(t *testing.T) {
	r := newRig(t, "")
	r.withRules("")
	start := func(argv ...string) *Process {
		process := r.start(t.Context(), who.Caller{Session: "s"}, argv...)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go process.Write([]byte("ready\n")) //nolint:errcheck // without it the watch never ends
		_, _ = process.Watch(ctx, 0, func(Chunk) error { cancel(); return nil })
		return process
	}
	denied, other := start("env", "tee"), start("env", "cat")
	r.withRules("{ program = 'tee', decision = 'deny' }")
	select {
	case <-denied.Done():
		if !strings.Contains(denied.result.Reason, "changed what this program may do") {
			t.Errorf("%+v", denied.result)
		}
	case <-time.After(20 * time.Second):
		t.Error("the denied child runs on")
	}
	other.CloseInput()
	if <-other.Done(); other.result.Status != StatusExited || other.result.ExitCode != 0 {
		t.Errorf("the other: %+v", other.result)
	}
}
