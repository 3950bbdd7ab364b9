// Package keeper is the monitor's side of the egress process. It reads the files
// that the process cannot, keeps each sandbox's listening socket, and checks all
// that the process asks for. It reads nothing from those sockets.
package keeper

import (
	"context"
	"sync"
	"sync/atomic"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/egress"
	"agent-supervisor/internal/egress/grants"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/worker"
)

// A Keeper implements core.Egress.
type Keeper struct {
	worker    *worker.Worker
	authority *egress.Authority
	grants    *grants.Book
	service   bool
	inForce   atomic.Pointer[rules]

	enforcing sync.Mutex
	release   func() // of the hold that the rules in force have on the process

	lastID    atomic.Uint64
	sandboxes sync.Map // of *sandbox, by id
}

// New returns a Keeper with no process. A service has one while any agent has
// rules. A verb with no service runs the proxy itself, while a sandbox needs it.
func New(stateDir string, service bool, db *store.Store, record func(audit.Record) error) *Keeper {
	return keep(egress.Role, stateDir, service, db, record)
}

func keep(role worker.Role, stateDir string, service bool, db *store.Store, record func(audit.Record) error) *Keeper {
	k := &Keeper{authority: egress.NewAuthority(stateDir), service: service, release: func() {}}
	k.grants = grants.New(db, record, k.stands)
	k.worker = worker.New(worker.Options{
		Role: role, InProcess: !service, Record: record,
		RequireLandlock: func() bool { return k.inForce.Load().config.Requires("landlock") },
		Configure: func(ctx context.Context, line *link.Line) error {
			_, err := egress.Configure.Call(ctx, line, k.inForce.Load().settings)
			return err
		},
		Handlers: []link.Handler{
			egress.Accepted.Handler(k.accepted),
			egress.Record.Handler(k.record),
			egress.Programs.Handler(k.identify), egress.Permit.StreamHandler(k.permit),
			egress.Listen.Handler(k.listen), egress.Dial.Handler(k.dial),
			egress.OwnPort.Handler(func(_ context.Context, port int) (bool, error) { return listening(port) }),
			egress.Root.Handler(func(context.Context, link.None) ([]byte, error) { return k.authority.Root() }),
		},
	})
	return k
}

// Close ends the process.
func (k *Keeper) Close() { k.worker.Close() }

// rules implements core.EgressRules.
type rules struct {
	keeper   *Keeper
	settings *egress.Settings
	config   *config.Config
}

// Prepare reads a configuration's keys.
func (k *Keeper) Prepare(cfg *config.Config) core.EgressRules {
	return &rules{k, egress.ReadSettings(cfg), cfg}
}

func (r *rules) Inside(agent string, env map[string]string) (core.EgressInside, error) {
	in, err := r.settings.Inside(agent, env, r.keeper.authority)
	if r.settings.MayAsk(agent) {
		in.Env = append(in.Env, patientEnv...)
	}
	return core.EgressInside{Env: in.Env, Files: in.Files, Port: egress.Port}, err
}

func (r *rules) Enforce() {
	k := r.keeper
	k.enforcing.Lock()
	defer k.enforcing.Unlock()
	old := k.inForce.Swap(r)
	k.worker.Reconfigure()
	k.reviewGrants(old, r)
	defer k.release()
	k.release = func() {}
	if k.service && len(r.settings.Rules) > 0 {
		k.release = k.worker.Hold()
	}
}
