package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Difference is something that one policy permits and another may not.
type Difference struct {
	// Subject is a setting, or the commands concerned: "git status|log".
	Subject string
	// Strict and Loose are the subject's value in each of the two policies.
	Strict, Loose string
	// Risk says why the program deserves a closer look; it is often "".
	Risk string
}

// Beyond lists what p permits and base may not. If the list is empty, no command
// gets a weaker decision from p than from base. The reverse does not hold: what
// cannot be shown to be within base is listed.
func (p *Policy) Beyond(base *Policy) []Difference {
	var found []Difference
	for ; base != nil; base = base.also {
		for _, d := range slices.Concat(p.settingsBeyond(base), p.rulesBeyond(base), p.childrenBeyond(base)) {
			if !slices.Contains(found, d) {
				found = append(found, d)
			}
		}
	}
	return found
}

func (p *Policy) settingsBeyond(base *Policy) []Difference {
	var found []Difference
	if p.Pipelines() && !base.Pipelines() {
		found = append(found, Difference{Subject: "pipelines", Strict: "false", Loose: "true"})
	}
	if p.Globs() && !base.Globs() {
		found = append(found, Difference{Subject: "globs", Strict: "false", Loose: "true"})
	}
	if p.shell && !base.shell {
		found = append(found, Difference{Subject: "shell", Strict: "false", Loose: "true"})
	}
	switch {
	case base.anyChild:
	case p.checked && base.checked:
		if p.unlisted > base.unlisted {
			found = append(found, Difference{Subject: "unlisted_children", Strict: base.unlisted.String(), Loose: p.unlisted.String()})
		}
	case p.anyChild, base.checked, p.checked && p.unlisted != Deny:
		found = append(found, Difference{Subject: "children", Strict: base.childrenKey(), Loose: p.childrenKey()})
	}
	if p.write > base.write {
		found = append(found, Difference{Subject: "write", Strict: base.write.String(), Loose: p.write.String()})
	}
	return found
}

func (p *Policy) childrenKey() string {
	switch {
	case p.checked:
		return "checked"
	case p.anyChild:
		return "any"
	}
	return "listed"
}

// childrenBeyond lists the restrictions of base that p drops. Where children are
// checked, a rule restricts more than it names: unlisted children, the program
// under another rule's name, and a subcommand behind options.
func (p *Policy) childrenBeyond(base *Policy) []Difference {
	if !p.checked || !base.checked {
		return nil
	}
	weakest := p.unlisted
	for _, r := range p.rules {
		weakest = max(weakest, p.ceiling(r))
	}
	var found []Difference
	for _, b := range base.rules {
		listed := slices.ContainsFunc(p.rules, func(r Rule) bool { return r.admits() && programsOverlap(r.Program, b.Program) })
		for _, part := range b.split() {
			part.restrictions(func(option string, was Decision) {
				if now := min(weakest, p.limit(part, part.Program, option)); now > was {
					subject := part.subject(option)
					if !listed && p.unlisted <= was {
						subject += " under another name"
					}
					found = append(found, Difference{subject, was.String(), now.String(), risk(part.Program)})
				}
			})
		}
	}
	return found
}

// restrictions yields each bound that r sets, with its option if it has one.
func (r *Rule) restrictions(yield func(option string, bound Decision)) {
	if len(r.Options) == 0 {
		yield("", r.Decision)
	}
	for _, option := range r.Options {
		yield(option, r.Decision)
	}
	for _, option := range r.DenyOptions {
		yield(option, Deny)
	}
}

func (r *Rule) subject(option string) string {
	if option == "" {
		return r.usage()
	}
	return r.usage() + " with " + show(option)
}

// rulesBeyond rests on two conditions. What p admits, base must admit; and where
// a rule of base restricts what p admits, a rule of p must restrict it as much.
func (p *Policy) rulesBeyond(base *Policy) []Difference {
	var found []Difference
	for _, r := range p.rules {
		if p.ceiling(r) == Deny {
			continue
		}
		note := func(part Rule, option string, was Decision) {
			if now := p.limit(part, r.Program, option); now > was {
				found = append(found, Difference{part.subject(option), was.String(), now.String(), risk(part.Program)})
			}
		}
		for _, part := range r.split() {
			if !base.admitsAll(part) {
				note(part, "", Deny)
				continue
			}
			for _, b := range base.rules {
				if shared, ok := part.intersect(b); ok {
					b.restrictions(func(option string, was Decision) { note(shared, option, was) })
				}
			}
		}
	}
	return found
}

// admitsAll reports whether some rule admits each command in set.
func (p *Policy) admitsAll(set Rule) bool {
	leftOut := func(args []string) bool {
		return set.takes(args) && !slices.ContainsFunc(p.rules, func(r Rule) bool {
			return r.admits() && programCovers(r.Program, set.Program) && r.takes(args)
		})
	}
	return slices.ContainsFunc(p.rules, func(r Rule) bool {
		except := r.Except
		r.Except = nil
		return r.admits() && r.covers(set) && !slices.ContainsFunc(except, leftOut)
	})
}

// ceiling is the weakest decision that a command can get through r.
func (p *Policy) ceiling(r Rule) Decision {
	if !r.admits() {
		return Deny
	}
	return p.limit(r, r.Program, "")
}

// limit bounds the decisions of p on the commands in set that are also of
// program, and that have option unless it is "".
func (p *Policy) limit(set Rule, program, option string) Decision {
	limit := Allow
	for i := range p.rules {
		r := &p.rules[i]
		if !programCovers(r.Program, set.Program) && !programCovers(r.Program, program) || !r.argsCover(set) {
			continue
		}
		if len(r.Options) > 0 && !slices.Contains(r.Options, option) {
			continue
		}
		if slices.Contains(r.DenyOptions, option) {
			return Deny
		}
		limit = min(limit, r.Decision)
	}
	return limit
}

// split divides a rule by its alternatives, which different rules may cover.
func (r *Rule) split() []Rule {
	const maxParts = 256
	parts := []Rule{*r}
	for i, alternatives := range r.Args {
		if len(parts)*len(alternatives) > maxParts {
			continue
		}
		var finer []Rule
		for _, part := range parts {
			for _, word := range alternatives {
				part.Args = slices.Clone(part.Args)
				part.Args[i] = []string{word}
				finer = append(finer, part)
			}
		}
		parts = finer
	}
	return parts
}

// covers reports whether r's program and arguments match wherever other's do.
func (r *Rule) covers(other Rule) bool {
	return programCovers(r.Program, other.Program) && r.argsCover(other)
}

func (r *Rule) argsCover(other Rule) bool {
	if len(r.Args) > len(other.Args) || r.Exact && (!other.Exact || len(r.Args) != len(other.Args)) {
		return false
	}
	for i, alternatives := range r.Args {
		if slices.ContainsFunc(other.Args[i], func(word string) bool { return !slices.Contains(alternatives, word) }) {
			return false
		}
	}
	return !slices.ContainsFunc(r.Except, other.takes)
}

// intersect describes the commands that both rules may match, if there are any.
func (r *Rule) intersect(other Rule) (Rule, bool) {
	if !programsOverlap(r.Program, other.Program) ||
		r.Exact && len(other.Args) > len(r.Args) || other.Exact && len(r.Args) > len(other.Args) {
		return Rule{}, false
	}
	shared := Rule{Program: other.Program, Exact: r.Exact || other.Exact, Except: slices.Concat(r.Except, other.Except)}
	if programCovers(other.Program, r.Program) {
		shared.Program = r.Program
	}
	short, long := r.Args, other.Args
	if len(short) > len(long) {
		short, long = long, short
	}
	shared.Args = slices.Clone(long)
	for i := range short {
		shared.Args[i] = slices.DeleteFunc(slices.Clone(long[i]), func(word string) bool { return !slices.Contains(short[i], word) })
		if len(shared.Args[i]) == 0 {
			return Rule{}, false
		}
	}
	// A single command that one of the rules excepts is nothing.
	single := shared.Exact && !slices.ContainsFunc(shared.Args, func(words []string) bool { return len(words) > 1 })
	return shared, !single || shared.takes(slices.Concat(shared.Args...))
}

func programCovers(wide, narrow string) bool {
	if wide == anyProgram || wide == narrow {
		return true
	}
	if !isPath(wide) || !isPath(narrow) {
		return false
	}
	// A folder's "*" is cleaned like the name of a file in it.
	return program{path: absolute(narrow)}.is(wide)
}

func programsOverlap(a, b string) bool {
	if programCovers(a, b) || programCovers(b, a) {
		return true
	}
	if isPath(a) == isPath(b) {
		return false
	}
	if isPath(a) {
		a, b = b, a
	}
	// Which file a name stands for depends on the machine.
	return !untrusted(absolute(b)) && (strings.HasSuffix(b, "/*") || path.Base(b) == a)
}

func (d Difference) String() string {
	return fmt.Sprintf("%s: %s → %s", d.Subject, d.Strict, d.Loose)
}
