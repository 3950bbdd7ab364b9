package review

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/redact"
	"agent-supervisor/policy"
)

const maxSuggestions = 100

// A Suggestion is a command that was often denied, or often approved.
type Suggestion struct {
	ID       string   `json:"id"`
	Argv     []string `json:"argv"`
	Denied   int      `json:"denied"`
	Approved int      `json:"approved"`
	// Decision is one step weaker than the command gets now.
	Decision policy.Decision `json:"decision"`
	// Skipped says why there is no rule for the command after all.
	Skipped string `json:"skipped,omitempty"`

	refused bool // by a person, at least once
	// child is set if the command was first seen as one, and is decided as one.
	child *policy.Child
}

func (s *Suggestion) verdict(p *policy.Policy, env policy.Environment) policy.Verdict {
	if s.child != nil && p.ChecksChildren() {
		return p.DecideChild(*s.child, env)
	}
	return p.DecideArgv(s.Argv, env)
}

// commandsOf returns the commands in a record. Those of a child are its program
// and any interpreter, each under the name that a rule would give it.
func commandsOf(r audit.Record, agent *config.Agent) (commands []*Suggestion) {
	if r.Parent == "" {
		for _, argv := range r.Stages {
			commands = append(commands, &Suggestion{Argv: argv})
		}
		return commands
	}
	for next := new(core.ChildOf(r)); next != nil && len(next.Argv) > 0; next = cmp.Or(next.Interpreter, next.Loaded) {
		alone, program := *next, path.Clean(next.Path)
		alone.Interpreter = nil
		if named := agent.Policy.DecideArgv([]string{path.Base(program)}, core.Environment(agent)).Stages; len(named) > 0 && named[0].Path == program {
			program = path.Base(program)
		}
		if next.Loaded == nil {
			commands = append(commands, &Suggestion{Argv: append([]string{program}, next.Argv[1:]...), child: &alone})
		}
	}
	return commands
}

// Suggested is a policy that extends an agent's by the suggestions.
type Suggested struct {
	Suggestions []*Suggestion `json:"suggestions"`
	TOML        string        `json:"toml"`
	// These are set by AddHosts.
	Hosts      []*HostSuggestion `json:"hosts"`
	EgressTOML string            `json:"egress_toml"`
}

// Suggest finds the commands that an agent's policy denied or asked about at
// least least times, and writes for each a rule that covers only that command.
func Suggest(ctx context.Context, records iter.Seq2[audit.Record, error], cfg *config.Config, agent *config.Agent, least int) (Suggested, error) {
	seen, err := tally(ctx, records, agent)
	if err != nil {
		return Suggested{}, err
	}
	env := core.Environment(agent)
	found := []*Suggestion{}
	for _, line := range slices.Sorted(maps.Keys(seen)) {
		s := seen[line]
		if max(s.Denied, s.Approved) < least {
			continue
		}
		s.ID = fmt.Sprintf("suggested-%s-%.4x", strings.Map(nameRune, path.Base(s.Argv[0])), sha256.Sum256([]byte(line)))
		if s.judge(s.verdict(agent.Policy, env), least) {
			found = append(found, s)
		}
	}
	slices.SortStableFunc(found, func(a, b *Suggestion) int { return b.Denied + b.Approved - a.Denied - a.Approved })
	found = found[:min(len(found), maxSuggestions)]

	// Loading the result shows whether each rule does what it says.
	const name = "/suggested.toml"
	trial, err := policy.Load(name, func(file string) ([]byte, error) {
		if file == name {
			return []byte(render(agent, found)), nil
		}
		return cfg.Sources[file], nil
	})
	if err != nil {
		return Suggested{}, fmt.Errorf("cannot write suggestions: %w", err)
	}
	for _, s := range found {
		if v := s.verdict(trial, env); s.Skipped == "" && v.Decision != s.Decision {
			s.Skipped = "rule " + v.Rule + " would still decide"
		}
	}
	return Suggested{Suggestions: found, TOML: render(agent, found)}, nil
}

func nameRune(r rune) rune {
	if unicode.IsLetter(r) || unicode.IsDigit(r) {
		return r
	}
	return '-'
}

// tally counts, for each command, the denials for want of a rule and the
// approvals. A part of a pipeline counts as a command.
func tally(ctx context.Context, records iter.Seq2[audit.Record, error], agent *config.Agent) (map[string]*Suggestion, error) {
	seen, remembered := map[string]*Suggestion{}, 0
	for r, err := range requests(ctx, records) {
		if err != nil {
			return nil, err
		}
		if r.Agent != agent.Name || r.Decision == policy.Allow.String() || r.Approver == core.EarlierApproval {
			continue
		}
		for _, command := range commandsOf(r, agent) {
			argv := command.Argv
			line := lineOf(audit.Record{Stages: [][]string{argv}})
			s := seen[line]
			if s == nil {
				if len(argv) == 0 || len(line) > 1000 || remembered > maxRemembered || strings.Contains(line, redact.Mark) {
					continue
				}
				s = command
				seen[line], remembered = s, remembered+2*len(line)+200
			}
			switch {
			case r.Event == audit.EventStarted:
				s.Approved++
			case r.Event == audit.EventDenied:
				s.Denied++
			case r.Event == audit.EventDeclined && r.Approver != "":
				s.refused = true
			}
		}
	}
	return seen, nil
}

// judge fills in the decision, and reports whether the command still needs one.
func (s *Suggestion) judge(now policy.Verdict, least int) bool {
	switch {
	case now.Decision == policy.Deny && s.Denied >= least && !now.Syntax:
		s.Decision = policy.Ask
	case now.Decision == policy.Ask && s.Approved >= least:
		s.Decision = policy.Allow
	default:
		return false
	}
	// A model can be talked into repeating anything, so repetition alone must
	// not put a dangerous program before a tired person.
	rule := policy.Rule{Program: s.Argv[0]}
	switch {
	case now.Decision == policy.Deny && now.Rule != "":
		s.Skipped = "rule " + now.Rule + " denies it on purpose"
	case s.refused:
		s.Skipped = "a person has also said no to it"
	case strings.ContainsAny(rule.Program, "*~ \t\r\n") || escape.Line(rule.Program) != rule.Program || strings.HasSuffix(rule.Program, "/") ||
		slices.Contains([]string{".", "..", "cd"}, path.Base(rule.Program)):
		s.Skipped = "that is not the name of a program"
	case rule.Risk() != "":
		s.Skipped = "it admits " + rule.Program + ", " + rule.Risk()
	}
	return true
}

func render(agent *config.Agent, found []*Suggestion) string {
	var b strings.Builder
	fmt.Fprintf(&b, "# Suggestions for the agent %s. Read them, then try: supervisor policy review FILE\n", agent.Name)
	fmt.Fprintf(&b, "version = 1\nextends = %s\n", tomlString(agent.PolicyRef))
	if len(found) == 0 {
		b.WriteString("\n# Nothing was denied or approved often enough to suggest a rule.\n")
	}
	for _, s := range found {
		history := fmt.Sprintf("denied %d times", s.Denied)
		if s.Decision == policy.Allow {
			history = fmt.Sprintf("approved %d times", s.Approved)
		}
		if s.Skipped != "" {
			fmt.Fprintf(&b, "\n# No rule for %s (%s): %s.\n", escape.Shell(s.Argv), history, escape.Line(s.Skipped))
			continue
		}
		line := lineOf(audit.Record{Stages: [][]string{s.Argv}})
		rule := policy.Rule{
			ID: s.ID, Program: s.Argv[0], Exact: true, Decision: s.Decision, Reason: history,
			Match: []string{line}, NotMatch: []string{line + " --anything-else"},
		}
		for _, word := range s.Argv[1:] {
			rule.Args = append(rule.Args, []string{word})
		}
		writeRule(&b, rule)
	}
	for _, rule := range withExceptions(agent, found) {
		fmt.Fprintf(&b, "\n# The strictest rule wins, so this replaces %s by one that asks about all but the above.", escape.Line(rule.ID))
		writeRule(&b, rule)
	}
	return b.String()
}

// withExceptions returns the rules that ask about commands which are to be
// allowed, changed to leave those out. A rule on options is there on purpose, and
// one on many programs would leave out more than one command.
func withExceptions(agent *config.Agent, found []*Suggestion) []policy.Rule {
	var changed []policy.Rule
	rules, env := agent.Policy.Rules(), core.Environment(agent)
	for _, s := range found {
		if s.Skipped != "" || s.Decision != policy.Allow {
			continue
		}
		id := s.verdict(agent.Policy, env).Rule
		decides := func(r policy.Rule) bool {
			return r.ID == id && len(r.Options) == 0 && !strings.HasSuffix(r.Program, "*")
		}
		if i := slices.IndexFunc(rules, decides); i >= 0 && !slices.ContainsFunc(changed, decides) {
			rules[i].Match = nil
			changed = append(changed, rules[i])
		}
		if i := slices.IndexFunc(changed, decides); i >= 0 {
			changed[i].Except = append(changed[i].Except, s.Argv[1:])
		}
	}
	return changed
}

func writeRule(b *strings.Builder, r policy.Rule) {
	args := list(r.Args, func(words []string) string {
		if len(words) == 1 {
			return tomlString(words[0])
		}
		return tomlStrings(words)
	})
	b.WriteString("\n[[rule]]\n")
	for _, pair := range [][2]string{
		{"id", tomlString(r.ID)}, {"program", tomlString(r.Program)}, {"args", args}, {"exact", fmt.Sprint(r.Exact)},
		{"except", list(r.Except, tomlStrings)}, {"deny_options", tomlStrings(r.DenyOptions)},
		{"decision", tomlString(r.Decision.String())}, {"reason", tomlString(r.Reason)},
		{"match", tomlStrings(r.Match)}, {"not_match", tomlStrings(r.NotMatch)},
	} {
		if !slices.Contains([]string{"[]", `""`, "false"}, pair[1]) {
			fmt.Fprintf(b, "%s = %s\n", pair[0], pair[1])
		}
	}
}

func list[T any](items []T, format func(T) string) string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = format(item)
	}
	return "[" + strings.Join(texts, ", ") + "]"
}

func tomlStrings(words []string) string { return list(words, tomlString) }

// tomlString also spells out what TOML would let through to a terminal.
func tomlString(text string) string {
	var b strings.Builder
	for _, r := range text {
		switch {
		case r == '"' || r == '\\':
			b.WriteString(`\` + string(r))
		case escape.Line(string(r)) != string(r) || unicode.IsControl(r):
			fmt.Fprintf(&b, `\U%08X`, r)
		default:
			b.WriteRune(r)
		}
	}
	return `"` + b.String() + `"`
}
