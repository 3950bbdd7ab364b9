package core

import (
	"context"
	"log/slog"
	"maps"
	"path/filepath"
	"reflect"
	"strings"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/gitconfig"
	"agent-supervisor/internal/who"
	"agent-supervisor/sandbox"
)

// Init takes over the process if it was started as a sandbox's init. It must
// be the first call in main.
func Init() { sandbox.Init() }

// A builder opens the sandbox manager when it is first needed.
type builder struct {
	runDir string

	mu      sync.Mutex
	manager *sandbox.Manager
}

func newBuilder(stateDir string) *builder { return &builder{runDir: filepath.Join(stateDir, "run")} }

func (b *builder) open() (m *sandbox.Manager, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.manager == nil {
		b.manager, err = sandbox.Open(b.runDir)
	}
	return b.manager, err
}

func (b *builder) close() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.manager == nil {
		return nil
	}
	return b.manager.Close()
}

// A generation is one configuration with the sandboxes made ready under it.
type generation struct {
	config *config.Config
	pools  map[string]pool
	egress EgressRules
	// alike names the agents whose sandboxes the configuration before built the same way.
	alike map[string]bool
	// replaced is closed once another is in force.
	replaced chan struct{}
}

type pool struct {
	*sandbox.Pool
	spec sandbox.Spec
}

func (p *Pipeline) newGeneration(cfg *config.Config) *generation {
	gen := &generation{config: cfg, pools: map[string]pool{}, egress: p.options.Egress.Prepare(cfg), replaced: make(chan struct{})}
	if !p.options.Pooled {
		return gen
	}
	// A failure here comes again, and is reported, with each request.
	manager, err := p.builder.open()
	if err != nil {
		slog.Warn("cannot prepare sandboxes", "error", err)
		return gen
	}
	for name, agent := range cfg.Agents {
		if agent.Access == config.Staged || agent.SamePath || agent.Home == config.KeptHome || *cfg.Service.Pool == 0 {
			continue
		}
		if spec, err := p.agentSpec(gen, agent); err == nil {
			gen.pools[name] = pool{sandbox.NewPool(manager, spec, *cfg.Service.Pool), spec}
		}
	}
	return gen
}

func (g *generation) close() {
	for _, pool := range g.pools {
		pool.Close()
	}
}

func (p *Pipeline) alike(old, next *generation) map[string]bool {
	alike := map[string]bool{}
	for name, agent := range next.config.Agents {
		if was := old.config.Agents[name]; was != nil {
			before, beforeErr := p.agentSpec(old, was)
			after, afterErr := p.agentSpec(next, agent)
			alike[name] = beforeErr == nil && afterErr == nil && reflect.DeepEqual(before, after)
		}
	}
	return alike
}

// ready returns the session's sandbox, building one unless it has one that is
// alive and as the caller's agent would now get it. The caller holds the turn.
func (p *Pipeline) ready(ctx context.Context, s *session, c who.Caller, gen *generation) (*sandbox.Sandbox, error) {
	agent, err := gen.config.AgentOf(c)
	if err != nil {
		return nil, err
	}
	alive := s.builtUnder != nil && s.box.Alive()
	if alive && s.builtUnder == gen && !specVaries(agent) {
		return s.box, nil
	}
	pooled, hasPool := gen.pools[agent.Name]
	spec := pooled.spec
	if hasPool && !specVaries(agent) {
		err = gen.config.CheckAgentFolders(agent)
	} else {
		spec, err = p.agentSpec(gen, agent)
	}
	if err == nil && alive && reflect.DeepEqual(spec, s.spec) {
		s.builtUnder = gen
		return s.box, nil
	}
	if s.closeBox(); err != nil {
		return nil, err
	}
	if s.box, err = p.build(ctx, s, gen, agent, spec); err != nil {
		return nil, err
	}
	s.builtUnder, s.spec = gen, spec
	if err := p.serveEgress(s); err != nil {
		s.closeBox()
		return nil, err
	}
	if missing := s.box.Missing(); len(missing) > 0 {
		p.degraded.Do(func() {
			// Each command's own record names the missing layers too.
			_ = p.options.Log.AppendUnsynced(audit.Record{Event: audit.EventDegraded, Reason: missingWarning(missing)})
		})
	}
	return s.box, nil
}

// build adds what is the session's own to its agent's spec, and starts that.
func (p *Pipeline) build(ctx context.Context, s *session, gen *generation, agent *config.Agent, spec sandbox.Spec) (*sandbox.Sandbox, error) {
	inbox, err := p.openInbox(s)
	if err != nil {
		return nil, err
	}
	if pool, ok := gen.pools[agent.Name]; ok && inbox == "" && reflect.DeepEqual(spec, pool.spec) {
		// A reload closes the pool under the requests that were just admitted.
		if box, err := pool.Take(ctx); err == nil || p.current.Load() == gen {
			return box, err
		}
	}
	spec.Inbox, s.hasInbox = inbox, inbox != ""
	if spec.Home != "" {
		spec.Home = p.homeDir(s.key)
	}
	if spec.Stage != "" {
		if s.stage, err = p.openStage(s, agent, spec.Repository); err != nil {
			return nil, err
		}
		spec.Stage, spec.RepositoryStage = s.stage.Dir, s.stage.RepositoryDir()
	}
	// Who the person is, is for their own work on a project, and for no other sender.
	if s.key.Trust == who.HostTrust && (agent.Access == config.Staged || agent.SamePath) {
		files := gitconfig.Files(ctx, agent.Workspace)
		maps.Copy(files, spec.Files)
		spec.Files = files
	}
	manager, err := p.builder.open()
	if err != nil {
		return nil, err
	}
	return manager.Start(ctx, spec)
}

func missingWarning(missing []string) string {
	lost := map[string]string{
		"landlock": "no Landlock (children is not enforced)",
		"cgroup":   "no cgroup (memory and CPU are not limited)",
		"seccomp-listener": "no seccomp listener, which a container manager holds (refused calls are not recorded, " +
			"and folders of a staged workspace cannot be renamed)",
	}
	var parts []string
	for _, layer := range missing {
		parts = append(parts, lost[layer])
	}
	return "the sandbox has " + strings.Join(parts, " and ") + "; supervisor doctor gives the fix"
}
