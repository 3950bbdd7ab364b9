package policy

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
)

// Child is a program that a running command is about to execute. Paths are as
// the sandbox sees them.
type Child struct {
	// Path is the file as it was named, made absolute. It must not be cleaned:
	// a ".." after a link leads elsewhere than it seems to.
	Path string
	// File is where Path leads, with every link followed.
	File string
	Argv []string
	// Dir is the working folder.
	Dir string
	// Interpreter is what the kernel starts if File is a "#!" script, with the
	// words that it gets.
	Interpreter *Child
	// Loaded is the program that File, an ELF loader, is proved to run.
	Loaded *Child
	// First marks a command's own program, and those that the shell of a line
	// starts. One that no rule admits is denied, whatever unlisted_children says.
	First bool
}

// ChecksChildren reports whether each program that a command starts, at any
// depth, must be put to DecideChild.
func (p *Policy) ChecksChildren() bool {
	return p != nil && (p.checked || p.also.ChecksChildren())
}

// UnlistedChildren is the decision on a checked child that no rule admits.
func (p *Policy) UnlistedChildren() Decision {
	if !p.ChecksChildren() {
		return Deny
	}
	decision := Allow
	for ; p != nil; p = p.also {
		if p.checked {
			decision = min(decision, p.unlisted)
		}
	}
	return decision
}

// DecideChild decides on a program that a running command starts. A script and
// its interpreter must both be admitted. To decide on many, use env.Cached.
func (p *Policy) DecideChild(child Child, env Environment) Verdict {
	if !p.ChecksChildren() {
		return Verdict{Reason: fmt.Sprintf("policy %q does not check children", p.name)}
	}
	var all tally
	for c := &child; c != nil; c = c.Interpreter {
		for layer := p; layer != nil; layer = layer.also {
			if layer.checked {
				all.add(layer.decideChild(*c, env, false))
			}
		}
	}
	verdict := all.verdict()
	verdict.Stages = []Stage{{Path: child.File, Argv: child.Argv}}
	return verdict
}

// decideChild is the verdict of one layer on one program. With admitted set,
// only what restricts the program is looked for.
func (p *Policy) decideChild(c Child, env Environment, admitted bool) Verdict {
	loaded := c.Loaded
	if loaded == nil && isLoader(c.File) {
		var err error
		if loaded, err = throughLoader(c, env); err != nil {
			return Verdict{Reason: err.Error()}
		}
	}
	var all tally
	if loaded != nil {
		all.add(p.decideChild(*loaded, env, admitted))
	}
	if loaded == nil || !env.fixed(c.File) { // anybody can give a file a loader's name
		all.add(p.decideFile(c, env, admitted))
	}
	return all.verdict()
}

func (p *Policy) decideFile(c Child, env Environment, admitted bool) Verdict {
	var best choice
	var questions []string
	for _, v := range viewsOf(c, env) {
		for i := range p.rules {
			r := &p.rules[i]
			admits := r.admits() && r.takes(v.args) && v.is(r.Program, env)
			restricts := r.Decision != Allow || len(r.DenyOptions) > 0
			if !admits && (!restricts || !r.mayTake(v.args) || !v.resembles(r.Program, env)) {
				continue
			}
			verdict, ok := r.verdict(v.grammar(r.Program), v.args)
			if !ok || !admits && verdict.Decision == Allow {
				continue
			}
			admitted = admitted || admits
			best.consider(r, verdict)
			if verdict.Decision == Ask {
				questions = append(questions, v.questions(r, env)...)
			}
		}
	}
	verdict := best.verdict
	if best.rule == nil {
		verdict.Decision = Allow
	}
	if !admitted && verdict.Decision != Deny {
		unlisted := p.unlistedChild(c, env)
		if best.rule == nil || unlisted.Decision < verdict.Decision {
			verdict = unlisted
		}
		questions = append(questions, unlisted.Questions...)
	}
	verdict.Questions = questions
	return verdict
}

func (p *Policy) unlistedChild(c Child, env Environment) Verdict {
	if p.unlisted == Allow && !c.First {
		return Verdict{Decision: Allow, Rule: p.name + "/unlisted-children"}
	}
	word := c.File
	if name := path.Base(c.Path); env.installed(name) == c.File {
		word = name
	}
	reason := p.whyUnlisted(resolve(word, env), word)
	if p.unlisted == Deny || c.First {
		return Verdict{Reason: reason}
	}
	return Verdict{Decision: Ask, Rule: p.name + "/unlisted-children", Reason: reason, Questions: []string{question("", c.File, c.Argv)}}
}

// mayTake is true as well when options, each with or without a value, stand
// before the words that the rule names: "git -C x push". That is enough for a
// rule to restrict a command, though not to admit it.
func (r *Rule) mayTake(args []string) bool {
	if len(r.Args) == 0 || r.excepts(args) {
		return r.takes(args)
	}
	// reached[n] is whether the words so far can be read as n of the rule's.
	reached := make([]bool, len(r.Args)+1)
	reached[0] = true
	mayBeValue := false
	for _, word := range args {
		if !r.Exact && reached[len(r.Args)] {
			return true
		}
		skippable := mayBeValue || isOption(word) || strings.HasPrefix(word, "+") // cargo +nightly
		for n := len(r.Args); n >= 0; n-- {
			reached[n] = reached[n] && skippable && n < len(r.Args) || n > 0 && reached[n-1] && slices.Contains(r.Args[n-1], word)
		}
		if !slices.Contains(reached, true) {
			return false
		}
		mayBeValue = isOption(word) && !strings.Contains(word, "=") && word != "--no-pager"
	}
	return reached[len(r.Args)]
}

// A choice is the rule that decides, of those considered so far.
type choice struct {
	rule    *Rule
	verdict Verdict
}

func (c *choice) consider(r *Rule, v Verdict) {
	// Ties go to the more specific rule, so that order decides nothing.
	if c.rule == nil || cmp.Or(cmp.Compare(v.Decision, c.verdict.Decision),
		cmp.Compare(c.rule.specificity(), r.specificity()), cmp.Compare(r.ID, c.rule.ID)) < 0 {
		c.rule, c.verdict = r, v
	}
}

// A tally keeps the first of the strictest verdicts, and the questions of all.
type tally struct {
	strictest Verdict
	questions []string
	started   bool
}

func (t *tally) add(v Verdict) {
	if !t.started || v.Decision < t.strictest.Decision {
		t.strictest, t.started = v, true
	}
	t.questions = append(t.questions, v.Questions...)
}

func (t *tally) verdict() Verdict {
	v := t.strictest
	if v.Questions = nil; v.Decision == Ask {
		v.Questions = slices.Compact(slices.Sorted(slices.Values(t.questions)))
	}
	return v
}
