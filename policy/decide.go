package policy

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
)

// DecideLine reads line as a shell would, and decides on it. What needs a shell
// is refused, unless the policy has one.
func (p *Policy) DecideLine(line string, env Environment) Verdict {
	commands, err := parse(line, p.Pipelines())
	if p.shell && shellMayRead(err) {
		if verdict, needed := p.decideShell(line, commands, env); needed {
			return verdict
		}
	}
	if err != nil {
		return refusal(err)
	}
	// A program that no arguments could get admitted is not worth a sandbox.
	if p.Globs() && env.Glob != nil && p.listsAll(commands, env) {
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
	var all tally
	var parts []Stage
	for _, c := range commands {
		prog := resolve(c.words[0], env)
		parts = append(parts, Stage{Path: prog.path, Argv: c.words})
		all.add(p.decideFirst(prog, c.words, env))
	}
	verdict := all.verdict()
	verdict.Stages = parts
	return verdict
}

// decideFirst is the verdict of all layers on a command as it is written.
func (p *Policy) decideFirst(prog program, argv []string, env Environment) Verdict {
	var all tally
	for layer := p; layer != nil; layer = layer.also {
		all.add(layer.decidePart(prog, argv))
		if layer.checked { // What would restrict it as a child does so now.
			child := Child{Path: prog.path, File: cmp.Or(env.follow(prog.path), prog.path), Argv: argv, Dir: cmp.Or(env.Dir, env.Workspace)}
			all.add(layer.decideChild(child, env, true))
		}
	}
	return all.verdict()
}

func (p *Policy) decidePart(prog program, argv []string) Verdict {
	var best choice
	admitted := false
	for i := range p.rules {
		r := &p.rules[i]
		if v, ok := r.judge(prog, argv[1:]); ok {
			admitted = admitted || r.admits() && prog.is(r.Program)
			best.consider(r, v)
		}
	}
	if best.rule == nil || !admitted && best.verdict.Decision != Deny {
		return Verdict{Reason: p.whyUnlisted(prog, argv[0])}
	}
	return best.verdict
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
	case word == smi:
		return unlisted + `; the presets "inspect-gpu" and "develop-gpu" have it`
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
