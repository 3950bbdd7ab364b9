// Package policy turns a command line into parts and decides whether they are
// allowed, need a person's approval or are denied. It runs nothing.
//
// A command that no rule admits is denied. Of the rules that match it the
// strictest wins, so their order never matters.
package policy

import (
	"slices"

	"agent-supervisor/internal/fault"
)

// Decision is what a policy says about a command. The lesser of two decisions
// is the stricter, and the zero value denies.
type Decision int

// The decisions, strictest first.
const (
	Deny Decision = iota
	Ask
	Allow
)

func (d Decision) String() string {
	switch d {
	case Allow:
		return "allow"
	case Ask:
		return "ask"
	default:
		return "deny"
	}
}

// MarshalText returns "deny", "ask" or "allow".
func (d Decision) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText reads what MarshalText writes.
func (d *Decision) UnmarshalText(text []byte) error {
	for _, known := range []Decision{Deny, Ask, Allow} {
		if known.String() == string(text) {
			*d = known
			return nil
		}
	}
	return fault.Errorf("%.40q is not a decision", text).Hint("write \"allow\", \"ask\" or \"deny\"")
}

// Verdict is the decision on one command.
type Verdict struct {
	Decision Decision
	// Stages holds the command, or each command of a pipeline. It is empty
	// when Syntax is set.
	Stages []Stage
	// Rule is the id of the rule that decided, or "" if none matched.
	Rule string
	// Reason is one line. That of a denial says what to write instead.
	Reason string
	// Syntax reports that the command was refused before any rule was read.
	Syntax bool
	// Questions names, where children are checked, what an Ask verdict asks
	// about. See AnsweredBy.
	Questions []string
	// Shell is set for a line that needs bash, and is what runs. Stages then has
	// the commands that could be read from the line, and Steps their decisions.
	Shell *Stage
	Steps []Step
}

// Stage is one program and its arguments, exactly as they were checked.
type Stage struct {
	// Path is the file to execute, or "" if the program is not installed.
	Path string
	Argv []string
}

// Policy is a set of rules. It never changes, and is safe for concurrent use.
// The zero value denies everything.
type Policy struct {
	name      string
	pipelines bool
	globs     bool
	anyChild  bool
	checked   bool
	unlisted  Decision
	shell     bool
	write     Decision
	rules     []Rule
	// notes are warnings that arose while reading files.
	notes []string
	// sources are its files, the most extended first, and base the preset under them.
	sources []source
	base    string
	// also, if set, must agree to every command too.
	also *Policy
}

// Stricter returns a policy that gives each command the stricter of the
// verdicts of a and b. It has the name of a.
func Stricter(a, b *Policy) *Policy {
	both := *a
	both.pipelines = a.Pipelines() && b.Pipelines()
	both.globs = a.Globs() && b.Globs()
	both.shell = a.shell && b.shell
	both.write = min(a.write, b.write)
	both.also = b
	if a.also != nil {
		both.also = Stricter(a.also, b)
	}
	return &both
}

// Name is the name of the preset, or that of the file without ".toml".
func (p *Policy) Name() string { return p.name }

// Write is the decision on writing a file without running a command.
func (p *Policy) Write() Decision { return p.write }

// Pipelines reports whether commands may be joined with "|".
func (p *Policy) Pipelines() bool { return p.pipelines || p.shell }

// Globs reports whether unquoted patterns are expanded.
func (p *Policy) Globs() bool { return p.globs || p.shell }

// Shell reports whether a line may use all of bash's syntax.
func (p *Policy) Shell() bool { return p.shell }

// Rules returns a copy of the rules, inherited ones first. For the result of
// Stricter, they are those of both policies.
func (p *Policy) Rules() []Rule {
	rules := []Rule{}
	for ; p != nil; p = p.also {
		earlier := rules
		for _, r := range p.rules {
			if !slices.ContainsFunc(earlier, r.equal) {
				rules = append(rules, r.clone())
			}
		}
	}
	return rules
}

// Children lists the files, and the folders of files, that a running command
// may execute, or reports that it may execute any. Checked children may be any
// file, since each is decided as it starts.
func (p *Policy) Children(env Environment) (paths []string, unrestricted bool) {
	paths, unrestricted = p.ownChildren(env)
	if p.also == nil {
		return paths, unrestricted
	}
	others, othersUnrestricted := p.also.Children(env)
	switch {
	case unrestricted:
		return others, othersUnrestricted
	case othersUnrestricted:
		return paths, false
	}
	within := func(path string, list []string) bool {
		return slices.ContainsFunc(list, func(l string) bool { return sameFile(path, l) || beneath(path, l) })
	}
	all := slices.Compact(slices.Sorted(slices.Values(slices.Concat(paths, others))))
	return slices.DeleteFunc(all, func(path string) bool { return !within(path, paths) || !within(path, others) }), false
}

func (p *Policy) ownChildren(env Environment) (paths []string, unrestricted bool) {
	if p.anyChild || p.checked {
		return nil, true
	}
	for _, r := range p.rules {
		if p.ceiling(r) == Deny {
			continue
		}
		if r.Program == anyProgram {
			return nil, true
		}
		if dir, ok := folderOf(r.Program); ok {
			paths = append(paths, dir)
		} else if file := resolve(r.Program, env).path; file != "" {
			paths = append(paths, file)
		} else { // it may yet be installed
			for _, dir := range systemFolders {
				paths = append(paths, dir+"/"+r.Program)
			}
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths), false
}
