package core

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/workspace"
)

// perSession stands, in an agent's spec, for a folder that each session has its own of.
const perSession = "(the session's)"

// agentSpec describes the sandbox that all of an agent's sessions start from.
func (p *Pipeline) agentSpec(gen *generation, agent *config.Agent) (runner.Spec, error) {
	cfg, limits := gen.config, agent.Limits
	spec := runner.Spec{
		Workspace: agent.Workspace, SamePath: agent.SamePath, Debug: agent.Debug, Etc: agent.Etc,
		Hide: agent.Hidden(), HideTracked: agent.Hide, User: agent.User,
		Limits: runner.Limits{
			Memory: int64(limits.Memory), Pids: limits.Pids, CPUs: limits.CPUs,
			Tmp: int64(limits.Tmp), Stage: int64(limits.Stage), Home: int64(limits.Home),
		},
		RequireLandlock: cfg.Requires("landlock"),
		RequireCgroup:   cfg.Requires("cgroup"),
	}
	if agent.Writable() {
		spec.Stage = perSession + agent.Access // each kind has a folder of its own
	}
	if agent.Home == config.KeptHome {
		spec.Home = perSession
	}
	spec.CheckExecs = agent.Policy.ChecksChildren()
	spec.Executables, spec.AnyExecutable = agent.Policy.Children(Environment(agent))
	for _, m := range agent.Mounts {
		spec.Mounts = append(spec.Mounts, runner.Mount{Source: m.Source, Target: m.Target})
		if m.Toolchain {
			spec.Unsearched = append(spec.Unsearched, m.Target)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(agent.Env)) {
		spec.Env = append(spec.Env, name+"="+agent.Env[name])
	}
	return spec, cmp.Or(addGPUs(&spec, cfg, agent), p.addEgress(&spec, gen, agent), p.addRepository(&spec, cfg, agent),
		cfg.CheckSystemFolders(), cfg.CheckAgentFolders(agent))
}

// specVaries reports whether an agent's spec can change with no reload: that of
// a folder with each request, and a list of programs with what a mount holds.
func specVaries(agent *config.Agent) bool {
	_, folder := config.SplitAgent(agent.Name)
	return folder != "" || agent.Env["PATH"] != ""
}

// addRepository brings in the git data of a workspace that is a linked worktree.
func (p *Pipeline) addRepository(spec *runner.Spec, cfg *config.Config, agent *config.Agent) error {
	if !agent.SamePath {
		return nil
	}
	found, err := runner.FindRepository.Do(context.Background(), p.runner, workspace.Path(agent.Workdir()))
	if err != nil || found.Dir == "" {
		return err
	}
	spec.Repository = string(found.Dir)
	for _, path := range found.Neighbours {
		spec.Hide = append(spec.Hide, globLiteral(string(path)))
	}
	return cfg.CheckAgentFolders(&config.Agent{Name: agent.Name, Mounts: []config.Mount{{Source: spec.Repository}}})
}
