package policy

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
)

// DecideLine reads line as a shell would, short of everything that needs a
// shell, and decides on it.
func (p *Policy) DecideLine(line string, env Environment) Verdict {
	commands, err := parse(line, p.pipelines)
	if err != nil {
		return refusal(err)
	}
	// A program that no arguments could get admitted is not worth a sandbox.
	if p.globs && env.Glob != nil && p.listsAll(commands, env) {
		if err := expand(commands, env.Glob); err != nil {
			return refusal(err)
		}
	}
	return p.decide(commands, env)
}

// DecideArgv decides on a command that is already split into words. They are
// taken literally.
func (p *Policy) DecideArgv(argv []string, env Environment) Verdict {
	commands := []command{{words: slices.Clone(argv)}}
	if err := checkWords(commands); err != nil {
		return refusal(err)
	}
	return p.decide(commands, env)
}

func refusal(err error) Verdict { return Verdict{Reason: err.Error(), Syntax: true} }

func (p *Policy) listsAll(commands []command, env Environment) bool {
	for _, c := range commands {
		prog := resolve(c.words[0], env)
		if !slices.ContainsFunc(p.rules, func(r Rule) bool { return r.admits() && prog.is(r.Program) }) {
			return false
		}
	}
	return true
}

func (p *Policy) decide(commands []command, env Environment) Verdict {
	var verdict Verdict
	var stages []Stage
	for i, c := range commands {
		prog := resolve(c.words[0], env)
		stages = append(stages, Stage{Path: prog.path, Argv: c.words})
		for layer := p; layer != nil; layer = layer.also {
			if v := layer.decideStage(prog, c.words); i == 0 && layer == p || v.Decision < verdict.Decision {
				verdict = v
			}
		}
	}
	verdict.Stages = stages
	return verdict
}

func (p *Policy) decideStage(prog program, argv []string) Verdict {
	var best Verdict
	var bestRule *Rule
	admitted := false
	for i := range p.rules {
		r := &p.rules[i]
		v, ok := r.judge(prog, argv[1:])
		if !ok {
			continue
		}
		admitted = admitted || r.admits() && prog.is(r.Program)
		// Ties go to the more specific rule, so that order decides nothing.
		if bestRule == nil || cmp.Or(cmp.Compare(v.Decision, best.Decision),
			cmp.Compare(bestRule.specificity(), r.specificity()), cmp.Compare(r.ID, bestRule.ID)) < 0 {
			best, bestRule = v, r
		}
	}
	if bestRule == nil || !admitted && best.Decision != Deny {
		return Verdict{Reason: p.whyUnlisted(prog, argv[0])}
	}
	return best
}

func (p *Policy) whyUnlisted(prog program, word string) string {
	var forms []string
	namesake := false
	for _, r := range p.rules {
		if r.admits() && prog.is(r.Program) && len(forms) < 8 {
			forms = append(forms, r.usage())
		}
		namesake = namesake || r.admits() && r.Program == path.Base(word)
	}
	unlisted := fmt.Sprintf("%s is not in policy %q", show(word), p.name)
	switch {
	case len(forms) > 0:
		return fmt.Sprintf("%s with these arguments is not in policy %q, which admits: %s",
			show(word), p.name, strings.Join(forms, "; "))
	case namesake && strings.Contains(word, "/"):
		return fmt.Sprintf("%s; for the installed program write %s without a path", unlisted, show(path.Base(word)))
	case word == "cd" || word == "pushd":
		return unlisted + "; every command starts in " + cmp.Or(prog.workspace, workspace) + ", so give paths from there"
	case strings.ContainsAny(word, " \t"):
		return unlisted + "; give the program and each argument as separate words"
	}
	return unlisted
}

// show makes a word fit for a one-line message.
func show(word string) string {
	if quoted := fmt.Sprintf("%.80q", word); quoted != `"`+word+`"` || word == "" || strings.Contains(word, " ") {
		return quoted
	}
	return word
}
