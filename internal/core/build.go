package core

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/who"
)

// Init takes over the process if it was started as a sandbox's init. It must
// be the first call in main.
func Init() { runner.Init() }

// A generation is one configuration with the sandboxes made ready under it.
type generation struct {
	config *config.Config
	pools  map[string]pool
	egress EgressRules
	// alike names the agents whose sandboxes the configuration before built the same way.
	alike map[string]bool
	// replaced is closed once another is in force.
	replaced chan struct{}
	rules    ruleHashes
}

type pool struct {
	runner.Pool
	spec runner.Spec
}

func (p *Pipeline) newGeneration(cfg *config.Config) *generation {
	gen := &generation{config: cfg, pools: map[string]pool{}, egress: p.options.Egress.Prepare(cfg), replaced: make(chan struct{})}
	if !p.options.Pooled {
		return gen
	}
	for _, name := range cfg.AgentNames() {
		p.rulesOf(gen, who.Caller{Agent: name}) // in force from now, whether or not they are used
	}
	for name, agent := range cfg.Agents {
		if agent.Writable() || agent.SamePath || agent.Home == config.KeptHome || *cfg.Service.Pool == 0 {
			continue
		}
		// A failure here comes again, and is reported, with each request.
		if spec, err := p.agentSpec(gen, agent); err != nil {
			continue
		} else if ready, err := p.runner.Pool(spec, *cfg.Service.Pool); err != nil {
			slog.Warn("cannot prepare sandboxes", "error", err)
		} else {
			gen.pools[name] = pool{ready, spec}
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
func (p *Pipeline) ready(ctx context.Context, s *session, c who.Caller, gen *generation) (*liveBox, error) {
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
	if hasPool && !specVaries(agent) && agent.User == "" {
		err = gen.config.CheckAgentFolders(agent)
	} else {
		spec, err = p.agentSpec(gen, agent)
	}
	if err == nil && alive && reflect.DeepEqual(spec, s.spec) {
		s.builtUnder = gen
		return s.box, nil
	}
	if alive && s.builtUnder == gen && s.busy() { // as --here from a shell with other toolchains
		return nil, cmp.Or(err, errBusy("its sandbox cannot be built again with other toolchains or another preset"))
	}
	if s.closeBox(); err != nil {
		return nil, err
	}
	box, err := p.buildFor(ctx, s, c, gen, agent, spec)
	if err != nil {
		return nil, err
	}
	s.box, s.builtUnder, s.spec = p.objects.adopt(box, who.Caller(s.key)), gen, spec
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
func (p *Pipeline) build(ctx context.Context, s *session, gen *generation, agent *config.Agent, spec runner.Spec) (runner.Box, error) {
	inbox, err := p.openInbox(ctx, s)
	if err != nil {
		return nil, err
	}
	if pool, ok := gen.pools[agent.Name]; ok && inbox == "" && reflect.DeepEqual(spec, pool.spec) {
		// A reload closes the pool under the requests that were just admitted.
		if box, err := pool.Take(ctx); err == nil || p.current.Load() == gen {
			return box, err
		}
	}
	if box := p.spares.take(s.key, gen, spec); box != nil {
		return box, nil
	}
	spec.Inbox, s.hasInbox = inbox, inbox != ""
	if spec.Home != "" {
		spec.Home = p.homeDir(s.key)
	}
	// Who the person is, is for their own work on a project, and for no other sender.
	plan := runner.Plan{Spec: spec, GitIdentity: s.key.Trust == who.HostTrust && (agent.Writable() || agent.SamePath)}
	plan.Guest = isGuest(gen.config, who.Caller(s.key))
	if spec.Stage != "" {
		if plan.Stage, err = p.openStage(ctx, s, agent, spec.Repository); err != nil {
			return nil, err
		}
	}
	return p.runner.Start(ctx, plan)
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
