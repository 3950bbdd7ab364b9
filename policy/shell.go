package policy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Step is the decision on one command of a shell line.
type Step struct {
	Decision Decision `json:"decision"`
	Rule     string   `json:"rule"`
	Reason   string   `json:"reason"`
	// Builtin marks what the shell does itself, which no rule decides.
	Builtin bool `json:"builtin,omitempty"`
	// Open marks a command with words that show only when it runs. They are
	// given as written, and the command is decided again then.
	Open bool `json:"open,omitempty"`
}

// decideShell decides on a line for bash, and reports false for a plain one.
// What it reads from the line serves to refuse early and to ask once. It need
// not be all that bash will run, since each program is decided as it starts.
func (p *Policy) decideShell(line string, plain []command, env Environment) (Verdict, bool) {
	line = strings.Trim(line, space)
	isPlain := plain != nil && !slices.ContainsFunc(plain, command.needsShell)
	if isPlain && !strings.Contains(line, "{") {
		return Verdict{}, false
	}
	script, err := readScript(line, cmp.Or(env.Dir, env.Workspace, workspace))
	if err != nil {
		return refusal(err), true
	} else if isPlain && !script.hasBraces {
		return Verdict{}, false
	}

	env = env.Cached()
	var all tally
	var parts []Stage
	var steps []Step
	var asked []string
	for _, c := range script.calls {
		part, step := Stage{Argv: c.written}, Step{Open: slices.ContainsFunc(c.words, isOpen)}
		v := Verdict{Decision: Allow, Reason: "the shell does this itself"}
		if step.Builtin = c.builtin || script.functions[c.words[0]]; !step.Builtin {
			var decided bool
			if part.Path, v, decided = p.decideCall(c, env); !decided {
				v, step.Open = Verdict{Decision: Allow, Reason: "decided when it runs"}, true
			} else {
				all.add(v)
			}
		}
		if v.Decision == Ask {
			asked = append(asked, strings.TrimSuffix(show(c.written[0])+": "+v.Reason, ": "))
		}
		step.Decision, step.Rule, step.Reason = v.Decision, v.Rule, v.Reason
		parts, steps = append(parts, part), append(steps, step)
	}
	all.add(Verdict{Decision: Allow, Reason: "each program is decided when it runs"})
	verdict := all.verdict()
	if verdict.Decision == Ask {
		verdict.Reason = summary(asked)
	}
	bash, _ := lookInSystemFolders("bash")
	// With -p it reads no BASH_ENV, and takes no functions or options from variables.
	verdict.Shell = &Stage{Path: bash, Argv: []string{"bash", "--noprofile", "--norc", "-p", "-c", "--", line}}
	verdict.Stages, verdict.Steps = parts, steps
	return verdict, true
}

// decideCall reports false if only the running line can tell.
func (p *Policy) decideCall(c call, env Environment) (file string, v Verdict, decided bool) {
	name := c.words[0]
	if isOpen(name) || name == "" {
		return "", v, false
	}
	if isPath(name) && name[0] != '/' {
		if c.dir == "" {
			return "", v, false
		}
		name = absoluteFrom(c.dir, name)
	}
	prog := resolve(name, env)
	v = p.decideFirst(prog, c.words, env)
	if v.Decision == Deny && v.Rule == "" && c.pathChanged && prog.path == "" {
		return "", v, false
	}
	open := slices.IndexFunc(c.words, isOpen)
	if open < 0 || v.Decision == Allow {
		return prog.path, v, true
	}
	// The words to come may yet fit a rule that admits, or an exception.
	known := c.words[1:open]
	for layer := p; layer != nil; layer = layer.also {
		for _, r := range layer.rules {
			admitting := Rule{Args: r.Args[:min(len(r.Args), len(known))]}
			if v.Rule == "" && r.admits() && prog.is(r.Program) && admitting.takes(known) || v.Rule == r.ID && len(r.Except) > 0 {
				return prog.path, v, false
			}
		}
	}
	return prog.path, v, true
}

func summary(reasons []string) string {
	const most = 8
	var distinct []string
	for _, reason := range reasons {
		if !slices.Contains(distinct, reason) {
			distinct = append(distinct, reason)
		}
	}
	if len(distinct) > most {
		distinct = append(distinct[:most], fmt.Sprintf("and %d more", len(distinct)-most))
	}
	return strings.Join(distinct, "; ")
}

// shellMayRead reports whether a line that parse refused is one for bash.
func shellMayRead(err error) bool {
	return !slices.ContainsFunc([]error{errEmpty, errTooLong, errNUL, errEncoding}, func(e error) bool { return errors.Is(err, e) })
}

// needsShell reports whether only a shell can make sense of the first word.
func (c command) needsShell() bool {
	_, isPattern := translate(c.patterns[0])
	return isPattern || hasWord(shellKeywords, c.words[0]) || hasWord(shellBuiltins, c.words[0])
}

func hasWord(list, word string) bool {
	return slices.Contains(strings.Fields(list), word)
}

const (
	shellKeywords = `! [[ ]] { } case coproc do done elif else esac fi for function if in select then time until while`
	shellBuiltins = `. : [ alias bg bind break builtin caller cd command compgen complete compopt continue declare dirs
		disown enable eval exec exit export fc fg getopts hash help history jobs let local logout mapfile popd pushd read
		readarray readonly return set shift shopt source suspend times trap type typeset ulimit umask unalias unset wait`
	// alsoPrograms are builtins that a plain line runs as programs.
	alsoPrograms = `echo false kill printf pwd test true`
)
