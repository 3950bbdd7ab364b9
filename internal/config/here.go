package config

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/roles"
	"agent-supervisor/internal/who"
	"agent-supervisor/policy"
)

// HereName returns the name of the folder's agent that starts from a configured one.
// Sessions, stages and homes go by that name, so each folder has its own.
func HereName(base, folder string) string { return cmp.Or(base, DefaultAgent) + "@" + folder }

// SplitAgent returns the configured agent behind a name and, for an agent that
// was made for a folder, that folder. No configured name holds an @.
func SplitAgent(name string) (base, folder string) {
	base, folder, _ = strings.Cut(name, "@")
	return base, folder
}

// herePolicy gives develop the build tools that are newer than that preset. A
// debugger needs it, as it cannot start a checked child.
func herePolicy(preset string) (*policy.Policy, error) {
	const tools = `ant autoreconf bazel bun bundle conda deno dotnet gdb getent gradle lscpu meson mvn pnpm poetry
		rake strace tox valgrind yarn`
	if strings.HasSuffix(preset, ".toml") {
		return nil, fault.New("a preset is not a file").Hint("give a policy file to an agent in the configuration")
	}
	if preset != "develop" {
		return policy.Load(cmp.Or(preset, "coding-agent"), nil)
	}
	text := "version = 1\nextends = 'develop'\n"
	for name := range strings.FieldsSeq(tools) {
		text += fmt.Sprintf("[[rule]]\nid = %q\nprogram = %[1]q\ndecision = 'ask'\nreason = 'can change files and run code'\n", name)
	}
	return policy.Load("develop.toml", func(string) ([]byte, error) { return []byte(text), nil })
}

// AgentOf is Agent for a caller, whose agent may be a folder's. Without Here,
// such an agent has no toolchains, which is enough to settle its stages.
func (c *Config) AgentOf(caller who.Caller) (*Agent, error) {
	name, here := caller.Agent, caller.Here
	baseName, folder := SplitAgent(name)
	if folder == "" {
		agent, err := c.Agent(name)
		if err == nil && caller.Channel == ChannelE2B {
			agent = agent.forE2B()
		}
		return agent, err
	}
	base, err := c.Agent(baseName)
	if err != nil {
		return nil, err
	}
	here = cmp.Or(here, &who.Here{Folder: folder})
	if err := checkFolder(here); err != nil {
		return nil, err
	}
	// The base agent's folders and variables were meant for other work, and stay out.
	a := &Agent{
		Name: name, Workspace: folder, Access: Staged, SamePath: true, Home: KeptHome, Env: here.Env,
		Model: base.Model, Network: base.Network, Egress: base.Egress, Hide: base.Hide, Etc: base.Etc, Debug: base.Debug,
		MaxSteps: max(base.MaxSteps, 40), MaxToolOutput: max(base.MaxToolOutput, 8000), Limits: base.limitsOr(buildLimits()),
	}
	for _, dir := range here.Toolchains {
		if !filepath.IsAbs(dir) || holdsHome(dir) {
			return nil, fault.Errorf("%.200q cannot be a toolchain", dir).Hint("give an absolute path, and not the home folder")
		}
		a.Mounts = append(a.Mounts, Mount{Source: dir, Toolchain: !slices.Contains(here.Loose, dir)})
	}
	if a.Policy, err = herePolicy(here.Preset); err != nil {
		return nil, err
	}
	if person := c.PersonOf(caller); caller.Other || person.Bound() {
		a.Policy, a.Limits = base.Policy, base.Limits
	} else if person.Quota.Memory > 0 && base.written.Memory == 0 {
		a.Limits.Memory = min(a.Limits.Memory, person.Quota.Memory)
	}
	a.PolicyRef = a.Policy.Name()
	return a, cmp.Or(a.checkEnv(), a.Limits.resolve(), a.checkSamePath(), a.resolveMounts(&loader{}))
}

// PermitHere refuses to run anything for a folder's agent that would lend too much to files
// of the caller's own choice. No policy bounds those: a Makefile decides what make does.
func (c *Config) PermitHere(caller who.Caller) error {
	name, folder := SplitAgent(caller.Agent)
	base := c.Agents[name]
	if folder == "" || base == nil {
		return nil
	}
	const remedy = "leave --here out, or choose with --agent one that has "
	switch person := c.PersonOf(caller); {
	case person.Name != "" && person.Role != roles.Operator && base.hasCredential():
		return fault.Errorf("the agent %s has a credential, which only an operator can use with --here", name).Hint(remedy + "none")
	case caller.Other && slices.ContainsFunc(base.Egress, func(e Egress) bool { return !e.Asks() }):
		return fault.Errorf("this route has approvals = \"other\", and --here would open the hosts of the agent %s to this folder's code with nobody asked", name).
			Hint(remedy + "only egress rules that ask")
	}
	return nil
}

func (a *Agent) hasCredential() bool {
	return slices.ContainsFunc(a.Egress, func(e Egress) bool { return e.Credential != "" })
}

func checkFolder(h *who.Here) error {
	switch {
	case !utf8.ValidString(h.Folder) || strings.ContainsRune(h.Folder, utf8.RuneError) || strings.ContainsFunc(h.Folder, func(r rune) bool { return r < ' ' }):
		return fault.Errorf("the path %s is not plain UTF-8 text", escape.Line(h.Folder)).Hint("rename the folder")
	case !filepath.IsAbs(h.Folder) || realPath(h.Folder) != h.Folder:
		return fault.Errorf("%.200q is not a folder's real path", h.Folder).Hint("give it in full, with no links in it")
	case holdsHome(h.Folder):
		return fault.Errorf("%s is or holds your home folder, which no sandbox is shown", h.Folder).
			Hint("change to the project's own folder first")
	}
	return nil
}

func holdsHome(dir string) bool {
	home, err := os.UserHomeDir()
	return err == nil && Inside(realPath(home), realPath(dir)) || slices.Contains([]string{"/", "/home", "/root"}, dir)
}

// limitsOr returns the limits that the agent's table names, and others for the rest.
func (a *Agent) limitsOr(others Limits) Limits {
	return Limits{
		Timeout: ifWritten(a.written.Timeout, a.Limits.Timeout, others.Timeout),
		Memory:  ifWritten(a.written.Memory, a.Limits.Memory, others.Memory),
		Pids:    ifWritten(a.written.Pids, a.Limits.Pids, others.Pids),
		CPUs:    ifWritten(a.written.CPUs, a.Limits.CPUs, others.CPUs),
		Output:  ifWritten(a.written.Output, a.Limits.Output, others.Output),
		Tmp:     ifWritten(a.written.Tmp, a.Limits.Tmp, others.Tmp),
		Stage:   ifWritten(a.written.Stage, a.Limits.Stage, others.Stage),
		Home:    ifWritten(a.written.Home, a.Limits.Home, others.Home),
	}
}

// ifWritten takes the value in force, which is lower than the written one while
// a change is held.
func ifWritten[T comparable](written, inForce, other T) T {
	if written == *new(T) {
		return other
	}
	return inForce
}
