package review

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/pattern"
	"agent-supervisor/internal/redact"
	"agent-supervisor/internal/who"
	"agent-supervisor/policy"
)

// A Fix explains one denial, under the configuration in force.
type Fix struct {
	// Rule is the TOML of the policy's rule that refused, if one did.
	Rule string `json:"rule"`
	// Advice says what to do with TOML or, where there is none, why not.
	Advice string `json:"advice"`
	// TOML is the narrowest change that would let it through.
	TOML     string   `json:"toml"`
	Warnings []string `json:"warnings"`
}

// FixFor says what would have let a refused request through. It changes nothing.
func FixFor(r audit.Record, cfg *config.Config) Fix {
	_, remedy := fault.Split(r.Reason)
	name, folder := config.SplitAgent(r.Agent)
	agent, err := cfg.AgentOf(who.Caller{Agent: r.Agent, Channel: r.Channel, Sender: r.Sender})
	switch {
	case !r.Denial():
		return Fix{Advice: "Nothing was refused."}
	case r.Layer == audit.LayerApproval:
		return Fix{Advice: "The policy asks about this, and it got no yes. Send it again, and approve it."}
	case r.Agent == "" || r.Layer == audit.LayerChannel:
	case err != nil:
		return Fix{Advice: "Its agent is no longer in the configuration."}
	case r.Layer == audit.LayerPolicy && len(r.Stages) > 0 && r.Rule != core.RuleScreen:
		fix := fixCommands(r, cfg, agent)
		if folder != "" && fix.TOML != "" {
			fix.Advice = "--here takes only a preset. Give the folder an agent of its own, and this file as its policy."
		}
		return fix
	case r.Rule == "egress/host" || r.Rule == "egress/request":
		if fix := fixConnection(r, name); fix.TOML != "" {
			return fix
		}
	case r.Rule == "seccomp/ptrace":
		return Fix{Advice: "Add this to the agent's table in the configuration, then run: supervisor reload", TOML: "debug = true\n"}
	}
	if remedy != "" {
		return Fix{Advice: "No rule can be written for this. Its record says: " + remedy}
	}
	return Fix{Advice: "No rule can be written for this. The reason above is all that is known."}
}

func fixConnection(r audit.Record, agent string) Fix {
	host, err := pattern.CleanHost(r.Detail["host"])
	if err != nil || strings.Contains(host, "*") {
		return Fix{}
	}
	fix := Fix{Advice: "Add this to the configuration, then run: supervisor reload"}
	port, _ := strconv.ParseUint(r.Detail["port"], 10, 16)
	if port == 0 {
		port, fix.Warnings = 443, []string{"Only the name was looked up, so the port is a guess."}
	}
	if strings.Contains(agent, ".") {
		agent = tomlString(agent)
	}
	fix.TOML = fmt.Sprintf("[[agents.%s.egress]]\nhost = %s\nport = %d\n", agent, tomlString(host), port)
	method, target := r.Detail["method"], r.Detail["path"]
	switch {
	case method != "" && strings.HasPrefix(target, "/") && !strings.ContainsAny(target, "*?{") && !r.Clipped && !strings.Contains(target, redact.Mark):
		fix.TOML += fmt.Sprintf("methods = %s\npaths = %s\n", tomlStrings([]string{method}), tomlStrings([]string{target}))
	case r.Rule == "egress/request":
		return Fix{}
	default:
		fix.Warnings = append(fix.Warnings, "It opens the host to any request, and a command can send it whatever it can read.")
	}
	return fix
}

// fixCommands adds a rule for exactly each command that is denied, and takes just those
// out of the rules that deny them. It loads the result, to see that it works.
func fixCommands(r audit.Record, cfg *config.Config, agent *config.Agent) (fix Fix) {
	env, inherited := core.Environment(agent), slices.Clone(agent.Policy.Rules())
	ruleNamed := func(id string) int {
		return slices.IndexFunc(inherited, func(rule policy.Rule) bool { return rule.ID == id })
	}
	if i := ruleNamed(r.Rule); i >= 0 {
		fix.Rule = strings.TrimPrefix(wholeRule(inherited[i]), "\n")
	}
	cannot := func(why string) Fix { return Fix{Rule: fix.Rule, Advice: why} }
	denied := slices.DeleteFunc(commandsOf(r, agent), func(s *Suggestion) bool {
		return len(s.Argv) == 0 || s.verdict(agent.Policy, env).Decision != policy.Deny
	})
	if len(denied) == 0 {
		return cannot("The policy in force denies none of its programs with these words.")
	}
	head := "version = 1\nextends = " + tomlString(agent.PolicyRef) + "\n"
	for _, s := range denied {
		line := escape.Shell(s.Argv)
		rule := policy.Rule{
			ID:      fmt.Sprintf("allow-%s-%.4x", strings.Map(nameRune, path.Base(s.Argv[0])), sha256.Sum256([]byte(line))),
			Program: s.Argv[0], Exact: true, Decision: policy.Allow,
		}
		for _, word := range s.Argv[1:] {
			rule.Args = append(rule.Args, []string{word})
		}
		switch text := wholeRule(rule); {
		case strings.Contains(line, redact.Mark):
			return cannot("A secret was taken out of its record, so its exact words are not known.")
		case strings.ContainsAny(rule.Program, "*~ \t\r\n") || escape.Line(rule.Program) != rule.Program || strings.HasSuffix(rule.Program, "/"):
			return cannot("That is not the name of a program.")
		case !strings.Contains(head, text):
			head += text
		}
		if risk := rule.Risk(); risk != "" {
			fix.Warnings = append(fix.Warnings, "It admits "+rule.Program+", "+risk+".")
		}
	}
	var replaced []int
	for range 32 {
		fix.TOML = head
		for _, i := range replaced {
			fix.TOML += "\n# This replaces the inherited rule, and leaves out only the above." + wholeRule(inherited[i])
		}
		trial, err := loadBeside(cfg, fix.TOML)
		if err != nil {
			cause, _ := fault.Split(err.Error())
			return cannot("No rule can be written for it: " + cause)
		}
		left := slices.IndexFunc(denied, func(s *Suggestion) bool { return s.verdict(trial, env).Decision == policy.Deny })
		if left < 0 {
			if slices.ContainsFunc(denied, func(s *Suggestion) bool { return s.verdict(trial, env).Decision == policy.Ask }) {
				fix.Warnings = append(fix.Warnings, "Another rule would still ask a person about it.")
			}
			fix.Advice = fmt.Sprintf("Save this as a new file, make it the policy of the agent %s, then run: supervisor reload", agent.Name)
			return fix
		}
		v := denied[left].verdict(trial, env)
		i := ruleNamed(v.Rule)
		if i < 0 || strings.HasSuffix(inherited[i].Program, "*") {
			return cannot("No rule for just this command would let it through: " + cmp.Or(v.Reason, v.Rule))
		}
		for _, s := range denied {
			if s.verdict(trial, env).Rule == v.Rule {
				inherited[i].Except = append(slices.Clip(inherited[i].Except), s.Argv[1:])
			}
		}
		replaced, fix.Warnings = append(replaced, i), append(fix.Warnings, "The rule "+v.Rule+" denies it on purpose.")
	}
	return cannot("Too many rules deny it.")
}

func loadBeside(cfg *config.Config, text string) (*policy.Policy, error) {
	const name = "/allowed.toml"
	return policy.Load(name, func(file string) ([]byte, error) {
		if file == name {
			return []byte(text), nil
		}
		return cfg.Sources[file], nil
	})
}

func wholeRule(r policy.Rule) string {
	var b strings.Builder
	r.Match, r.NotMatch = nil, nil
	if writeRule(&b, r); len(r.Options) > 0 {
		fmt.Fprintf(&b, "options = %s\n", tomlStrings(r.Options))
	}
	return b.String()
}
