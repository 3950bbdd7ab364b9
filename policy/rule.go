package policy

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// Rule gives a decision to the commands that it matches.
type Rule struct {
	// ID starts with the name of the policy that defined the rule: "inspect/df".
	ID string `json:"id"`
	// Program is a bare name, a path in the sandbox, a folder followed by "/*",
	// or "*" for any program.
	Program string `json:"program"`
	// Args holds the alternatives for each leading argument.
	Args [][]string `json:"args,omitempty"`
	// Exact admits no arguments after those.
	Exact bool `json:"exact,omitempty"`
	// Except lists whole argument lists that the rule leaves to other rules.
	Except [][]string `json:"except,omitempty"`
	// Options, if set, limits the rule to commands that have one of them. Such
	// a rule only tightens: another must admit the command.
	Options []string `json:"options,omitempty"`
	// DenyOptions turn the decision into a denial.
	DenyOptions []string `json:"deny_options,omitempty"`
	Decision    Decision `json:"decision"`
	Reason      string   `json:"reason,omitempty"`
	// Match and NotMatch are command lines that were checked against the rule.
	Match    []string `json:"match,omitempty"`
	NotMatch []string `json:"not_match,omitempty"`

	// key is the id by which a file replaces the rule.
	key    string
	preset bool
}

func (r *Rule) admits() bool { return r.Decision != Deny && len(r.Options) == 0 }

// judge returns the rule's verdict on a command, if it has one.
func (r *Rule) judge(prog program, args []string) (Verdict, bool) {
	if !prog.resembles(r.Program) || !r.takes(args) {
		return Verdict{}, false
	}
	return r.verdict(prog.name, args)
}

// verdict is judge for a command whose program and leading arguments match.
func (r *Rule) verdict(name string, args []string) (Verdict, bool) {
	v := Verdict{Decision: r.Decision, Rule: r.ID, Reason: r.Reason}
	if len(r.Options) > 0 {
		option, found := findOption(name, args, r.Options)
		if !found {
			return Verdict{}, false
		}
		v.Reason = fmt.Sprintf("option %s: %s", show(option), cmp.Or(r.Reason, "restricted by rule "+r.ID))
	}
	if option, found := findOption(name, args, r.DenyOptions); found {
		v.Decision = Deny
		v.Reason = fmt.Sprintf("option %s is denied by rule %s, in any spelling; leave it out", show(option), r.ID)
	}
	if v.Decision == Deny && v.Reason == "" {
		v.Reason = fmt.Sprintf("%s is denied by rule %s", r.usage(), r.ID)
	}
	return v, true
}

// takes reports whether Args, Exact and Except let the rule match args.
func (r *Rule) takes(args []string) bool {
	if len(args) < len(r.Args) || r.Exact && len(args) > len(r.Args) {
		return false
	}
	for i, alternatives := range r.Args {
		if !slices.Contains(alternatives, args[i]) {
			return false
		}
	}
	return !r.excepts(args)
}

func (r *Rule) excepts(args []string) bool {
	return slices.ContainsFunc(r.Except, func(except []string) bool { return slices.Equal(except, args) })
}

func (r *Rule) specificity() int {
	n := 2 * len(r.Args)
	if !strings.HasSuffix(r.Program, anyProgram) {
		n++
	}
	if len(r.Options) > 0 {
		n += 2 * maxWords
	}
	return n
}

// usage writes what the rule matches as in a synopsis: "git status|log".
func (r *Rule) usage() string {
	words := []string{show(r.Program)}
	for _, alternatives := range r.Args {
		shown := make([]string, len(alternatives))
		for i, word := range alternatives {
			shown[i] = show(word)
		}
		words = append(words, strings.Join(shown, "|"))
	}
	if r.Exact {
		words = append(words, "(no more arguments)")
	}
	return strings.Join(words, " ")
}

func (r *Rule) equal(other Rule) bool { return r.ID == other.ID && reflect.DeepEqual(*r, other) }

func (r *Rule) clone() Rule {
	c := *r
	for _, lists := range []*[][]string{&c.Args, &c.Except} {
		*lists = slices.Clone(*lists)
		for i, list := range *lists {
			(*lists)[i] = slices.Clone(list)
		}
	}
	for _, list := range []*[]string{&c.Options, &c.DenyOptions, &c.Match, &c.NotMatch} {
		*list = slices.Clone(*list)
	}
	return c
}
