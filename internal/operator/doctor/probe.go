package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/who"
	"agent-supervisor/policy"
)

// probePolicy admits the probes, which are fixed in this package. It must leave
// out the program that the Landlock probe expects to be refused.
func probePolicy() (*policy.Policy, error) {
	text := "version = 1\n"
	for _, program := range []string{"sh", "cat", "dd", "ls", "readlink", "unshare", "true"} {
		text += fmt.Sprintf("[[rule]]\nid = %q\nprogram = %[1]q\ndecision = \"allow\"\n", program)
	}
	return policy.Load("doctor.toml", func(string) ([]byte, error) { return []byte(text), nil })
}

const (
	// channel marks the probes in the audit log.
	channel = "doctor"
	// bareAgent has no workspace. No configured agent can have this name.
	bareAgent    = "(doctor)"
	probeMemory  = 32 << 20
	probeTimeout = time.Minute
)

// A prober runs commands through a pipeline of its own, which writes to the
// real audit log. So the probes need nothing from the agents' policies, and
// touch none of their sessions or staged changes.
type prober struct {
	pipeline *core.Pipeline
	sender   string
	dir      string // the state folder
	close    func() error
}

func newProber(s Subject) (*prober, error) {
	rules, err := probePolicy()
	if err != nil {
		return nil, err
	}
	defaults, err := config.Load("")
	if err != nil {
		return nil, err
	}
	bare := *defaults.Agents[config.DefaultAgent]
	bare.Name, bare.Limits.Memory, bare.Limits.Tmp = bareAgent, probeMemory, probeMemory/2

	cfg := *s.Config
	// A missing layer is for the probes to find, and must not stop them.
	cfg.Require, cfg.Service, cfg.Agents = nil, defaults.Service, map[string]*config.Agent{}
	add := func(agent config.Agent) {
		agent.Policy, agent.Egress, agent.Env, agent.Limits.Timeout.Duration = rules, nil, nil, probeTimeout
		agent.Network = config.NetworkRules
		cfg.Agents[agent.Name] = &agent
	}
	add(bare)
	for _, agent := range s.Config.Agents {
		add(*agent)
	}
	pipeline, remove := s.Pipeline.Apart(cfg)
	return &prober{pipeline, s.Sender, cfg.StateDir, remove}, nil
}

// exec returns a command's result and all that it printed.
func (p *prober) exec(ctx context.Context, agent string, argv ...string) (core.Result, string) {
	var output strings.Builder
	caller := who.Caller{Agent: agent, Channel: channel, Sender: p.sender, Session: channel}
	result := p.pipeline.Exec(ctx, core.Request{Caller: caller, Argv: argv, Stdout: &output, Stderr: &output})
	return result, strings.TrimSpace(output.String())
}

// output returns what a command printed, and an error unless it succeeded.
func (p *prober) output(ctx context.Context, agent string, argv ...string) (string, error) {
	result, output := p.exec(ctx, agent, argv...)
	switch {
	case result.Status != core.StatusExited:
		return "", errors.New(result.Reason)
	case result.ExitCode != 0:
		return "", fmt.Errorf("%s exited with %d: %.500s", argv[0], result.ExitCode, output)
	}
	return output, nil
}

// refuses checks that a line of shell fails in the sandbox. The line's own
// errors are dropped, so that the log does not count them as denials.
func (p *prober) refuses(ctx context.Context, what, line string, args ...string) error {
	script := "if (" + line + ") >/dev/null 2>&1; then echo allowed; else echo refused; fi"
	output, err := p.output(ctx, bareAgent, append([]string{"sh", "-c", script, "sh"}, args...)...)
	if err == nil && output != "refused" {
		return errors.New("a command could " + what)
	}
	return err
}

func checkSandboxes(ctx context.Context, s Subject) (checks []Check) {
	p, err := newProber(s)
	if err != nil {
		return []Check{Failed("sandbox", err, "report this")}
	}
	defer func() {
		if err := p.close(); err != nil {
			checks = append(checks, Failed("cleanup", err, "remove "+p.pipeline.Config().StateDir))
		}
	}()
	if _, err := p.output(ctx, bareAgent, "true"); err != nil {
		return []Check{noSandbox(err)}
	}
	checks = append([]Check{passed("sandbox", "a command ran in a real sandbox, and was recorded")}, p.checkLayers(ctx, s.Config)...)
	for _, name := range s.Config.AgentNames() {
		checks = append(checks, p.checkAgent(ctx, s.Config, s.Config.Agents[name]))
	}
	return checks
}

// checkAgent builds a sandbox with the agent's own folders, limits and devices.
func (p *prober) checkAgent(ctx context.Context, cfg *config.Config, agent *config.Agent) Check {
	id, folders := "agent/"+agent.Name, []string{"/workspace"}
	if err := cfg.CheckAgentFolders(agent); err != nil {
		return unseenFolder(id, agent.Workspace, err)
	}
	for _, mount := range agent.Mounts {
		folders = append(folders, mount.Target)
	}
	const script = `for path; do [ -r "$path" ] || { echo "$path cannot be read"; exit 1; }; done`
	if _, err := p.output(ctx, agent.Name, append([]string{"sh", "-c", script, "sh"}, folders...)...); err != nil {
		return Failed(id, err, "let "+userName(p.pipeline.RunnerUID())+" read the agent's workspace and mounts")
	}
	return passed(id, "its sandbox starts, and can read "+strings.Join(folders, ", "))
}
