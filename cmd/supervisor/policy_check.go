package main

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/stricttoml"
	"agent-supervisor/policy"
)

// A checkedPolicy is one line of `policy check --json`.
type checkedPolicy struct {
	ID       string   `json:"id"`
	Agents   []string `json:"agents"`
	Rules    int      `json:"rules"`
	Examples int      `json:"examples"`
	Warnings []string `json:"warnings"`
}

func newCheckCommand(a *app) *cobra.Command {
	var strict bool
	cmd := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Validate the policies on disk and run their examples",
		Long: `Load the configuration's policies as they are on disk, or else FILE, which is a
policy, a preset or another configuration. Run their examples, and warn of rules
that admit more than they seem to or that can never win.

The exit code is 1 after an error. With --json it prints one policy a line: id,
agents, rules, examples and warnings.`,
		Example: "  supervisor policy check\n  supervisor policy check --strict team.toml",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			checked, err := a.checkPolicies(args)
			if err != nil {
				return err
			}
			if a.json {
				err = printEach(checked)
			} else {
				err = printChecked(checked)
			}
			if err == nil && strict && slices.ContainsFunc(checked, func(c *checkedPolicy) bool { return len(c.Warnings) > 0 }) {
				return cli.ExitError(1)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&strict, "strict", false, "exit 1 after a warning too")
	return cmd
}

func (a *app) checkPolicies(args []string) ([]*checkedPolicy, error) {
	var file candidate
	var err error
	if len(args) == 0 {
		file.config, err = a.loadConfig()
	} else {
		file, err = loadCandidate(args[0])
	}
	if err != nil {
		return nil, err
	}
	if file.policy != nil {
		return []*checkedPolicy{checkPolicy(file.path, file.policy)}, nil
	}
	var checked []*checkedPolicy
	for _, name := range file.config.AgentNames() {
		agent := file.config.Agents[name]
		i := slices.IndexFunc(checked, func(c *checkedPolicy) bool { return c.ID == agent.PolicyRef })
		if i < 0 {
			i, checked = len(checked), append(checked, checkPolicy(agent.PolicyRef, agent.Policy))
		}
		checked[i].Agents = append(checked[i].Agents, name)
	}
	return checked, nil
}

func checkPolicy(ref string, p *policy.Policy) *checkedPolicy {
	c := &checkedPolicy{ID: ref, Agents: []string{}, Warnings: append([]string{}, p.Warnings()...)}
	for _, rule := range p.Rules() {
		c.Rules++
		c.Examples += len(rule.Match) + len(rule.NotMatch)
	}
	return c
}

func printChecked(checked []*checkedPolicy) error {
	var text strings.Builder
	for _, c := range checked {
		name := c.ID
		if len(c.Agents) > 0 {
			name += " (for " + strings.Join(c.Agents, ", ") + ")"
		}
		fmt.Fprintf(&text, "%s: ok, %s, %s\n", escape.Line(name), counted(c.Rules, "rule"), counted(c.Examples, "example"))
		for _, warning := range c.Warnings {
			fmt.Fprintf(&text, "  warning: %s\n", escape.Text(warning))
		}
	}
	_, err := fmt.Print(text.String())
	return err
}

func counted(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// A candidate is a policy or a configuration named on the command line.
type candidate struct {
	path    string
	sources map[string][]byte
	policy  *policy.Policy
	config  *config.Config
}

func loadCandidate(name string) (candidate, error) {
	path, err := filepath.Abs(name)
	if err != nil {
		return candidate{}, err
	}
	c := candidate{path: path, sources: map[string][]byte{}}
	data, err := stricttoml.ReadFile(path)
	if preset, presetErr := policy.Load(name, nil); err != nil && presetErr == nil {
		return candidate{path: name, policy: preset}, nil
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return c, fault.Errorf("there is no file %s", path).Hint("name a policy file, a configuration or a preset")
	case err != nil:
		return c, err
	case !isPolicy(data):
		if c.config, err = config.Load(path); err == nil {
			c.sources = c.config.Sources
		}
		return c, err
	case !strings.HasSuffix(path, ".toml"):
		return c, fault.Errorf("%s holds a policy, but its name does not end in .toml", path).Hint("rename it")
	}
	c.policy, err = policy.Load(path, func(file string) ([]byte, error) {
		data, err := stricttoml.ReadFile(file)
		c.sources[file] = data
		return data, err
	})
	return c, err
}

// isPolicy tells a policy from a configuration, with which it shares no key.
func isPolicy(data []byte) bool {
	// The real reading reports whatever is wrong; the keys before it will do here.
	var keys map[string]any
	_ = stricttoml.Decode("", data, &keys)
	for key := range strings.FieldsSeq("version extends rule pipelines globs children write") {
		if _, ok := keys[key]; ok {
			return true
		}
	}
	return len(keys) == 0
}
