package policy

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// Describe tells a model, in a few lines, what it may run and how to write it.
func (p *Policy) Describe() string {
	var allowed, asked, restricted []string
	for _, r := range p.Rules() {
		decision := Allow
		for layer := p; layer != nil; layer = layer.also {
			if !layer.admitsAll(r) {
				decision = Deny
			}
			decision = min(decision, layer.ceiling(r))
		}
		switch {
		case decision == Allow:
			allowed = append(allowed, r.usage())
		case decision == Ask:
			asked = append(asked, r.usage())
		case r.Decision == Deny:
			restricted = append(restricted, strings.TrimSpace(r.usage()+" "+strings.Join(r.Options, "|")))
		}
		if len(r.DenyOptions) > 0 && decision != Deny {
			restricted = append(restricted, r.usage()+" "+strings.Join(r.DenyOptions, "|"))
		}
	}
	if slices.Contains(allowed, anyProgram) && len(asked) > maxExceptions {
		// A model has no choice to make from them, and the list would outweigh the rest of its prompt.
		return "Any program may be run. Some commands wait for a person's approval.\n" + listLine("Always denied", restricted) + p.describeSyntax()
	}
	text := listLine("Commands that run at once", allowed) + listLine("Commands that a person must approve", asked)
	switch {
	case text == "":
		return "No command may be run."
	case slices.Contains(allowed, anyProgram) || slices.Contains(asked, anyProgram):
		text += "* stands for any program.\n"
	default:
		text += "Every other program is denied.\n"
	}
	return text + listLine("Always denied", restricted) + p.describeChildren() + p.describeSyntax()
}

// maxExceptions is the most commands that are listed as needing approval where all others run at once.
const maxExceptions = 20

func listLine(title string, items []string) string {
	if len(items) == 0 {
		return ""
	}
	return title + ": " + strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), ", ") + ".\n"
}

func (p *Policy) describeChildren() string {
	if !p.ChecksChildren() {
		return ""
	}
	unlisted := [...]string{Deny: "is denied", Ask: "needs approval", Allow: "runs"}[p.UnlistedChildren()]
	return "The same rules hold for every program that a command starts, at any depth; there, one that is not listed " + unlisted + ".\n"
}

func (p *Policy) describeSyntax() string {
	if p.shell {
		return "A line may use bash's syntax and builtins. Each line starts afresh: cd and variables do not carry over."
	}
	text := "There is no shell: quotes work, but ; && || & < > $VARIABLE $(...) NAME=value ~ and cd do not."
	if p.Pipelines() {
		text += " Commands may be joined with |."
	} else {
		text += " Nor does |, so send one command at a time."
	}
	if p.Globs() {
		return text + " Unquoted * ? [ ] expand to file names."
	}
	return text + " Patterns such as *.txt are not expanded."
}

// Warnings lists what the author of a policy should know: rules that admit more
// than they seem to, and rules that have no effect.
func (p *Policy) Warnings() []string {
	warnings := slices.Clone(p.notes)
	var fromPreset []string
	runsCode := p.anyChild
	for _, r := range p.rules {
		if winner := p.overruledBy(r); winner != nil {
			warnings = append(warnings, fmt.Sprintf("rule %s can never win: the stricter rule %s matches every command that it does; to relax that rule, replace it with id = %q",
				r.ID, winner.ID, winner.key))
		}
		if r.Decision == Deny && len(r.DenyOptions) > 0 {
			warnings = append(warnings, fmt.Sprintf("rule %s denies %s with or without its deny_options; to deny only those, list them in options", r.ID, r.usage()))
		}
		why := risk(r.Program)
		switch {
		case why == "" || p.ceiling(r) == Deny || r.preset && r.Program != anyProgram && p.admitsAny() != nil:
			continue
		case r.preset && r.Program != anyProgram:
			fromPreset = append(fromPreset, r.Program)
		default:
			warnings = append(warnings, fmt.Sprintf("rule %s admits %s, %s", r.ID, r.usage(), why))
		}
		runsCode = runsCode || strings.Contains(why, " run")
	}
	if len(fromPreset) > 0 {
		warnings = append(warnings, "the preset admits shells, interpreters and other programs that run code or delete files: "+strings.Join(fromPreset, ", "))
	}
	if p.checked && p.unlisted == Allow {
		warnings = append(warnings, `with unlisted_children = "allow", a rule that asks or denies does not stop a renamed copy of its program, or code that does the same work itself`)
	}
	if r := p.admitsAny(); r != nil && p.checked && p.unlisted != Allow {
		warnings = append(warnings, fmt.Sprintf("no child is unlisted while rule %s admits any program; replace it with id = %q", r.ID, r.key))
	}
	switch {
	case runsCode && p.checked:
		warnings = append(warnings, "once code runs, the policy sees only the programs that it starts: the sandbox is the boundary")
	case runsCode:
		warnings = append(warnings, "once code runs, the policy does not see what it does: the sandbox is the boundary")
	}
	return warnings
}

// admitsAny returns a rule that admits every command, if there is one.
func (p *Policy) admitsAny() *Rule {
	for i, r := range p.rules {
		if r.Program == anyProgram && r.admits() && len(r.Args) == 0 && !r.Exact {
			return &p.rules[i]
		}
	}
	return nil
}

func (p *Policy) overruledBy(r Rule) *Rule {
	if r.preset { // Overruling one of these is how a file tightens a preset.
		return nil
	}
	for i := range p.rules {
		s := &p.rules[i]
		if s.Decision < r.Decision && len(s.Options) == 0 && (s.covers(r) || s.argsCover(r) && namesInstalled(s.Program, r.Program)) {
			return s
		}
	}
	return nil
}

func namesInstalled(name, file string) bool {
	return path.Base(file) == name && slices.Contains(systemFolders, path.Dir(file))
}

// Risk says why admitting the rule's program admits more than it seems to, as a
// phrase to follow the program's name. For most programs it is "".
func (r *Rule) Risk() string { return risk(r.Program) }

// risk says what makes a program more than its name, or "".
func risk(program string) string {
	switch _, isFolder := folderOf(program); {
	case program == anyProgram:
		return "which is ANY PROGRAM: everything may run, and only the sandbox holds"
	case isPath(program) && untrusted(absolute(program)):
		return "which runs whatever has been written there"
	case isFolder:
		return "which runs every program beneath that folder"
	}
	name := stem(path.Base(program))
	for _, class := range [][2]string{
		{"sh bash rbash dash ash zsh ksh mksh fish csh tcsh pwsh busybox toybox", "a shell, which runs any command"},
		{"python pypy ipython perl ruby node nodejs deno bun php lua luajit tclsh expect Rscript R julia java awk gawk mawk nawk sed sqlite",
			"an interpreter, which runs any code"},
		{"sudo su doas pkexec runuser", "which runs other programs as another user"},
		{"rm shred dd", "which destroys files"},
		{"curl wget nc ncat netcat socat ssh scp sftp rsync ftp telnet", "which sends data wherever the network reaches"},
		{"env xargs nice ionice nohup timeout time stdbuf setsid chroot unshare nsenter flock watch parallel taskset chrt setpriv setarch script strace ltrace gdb systemd-run tmux screen",
			"a launcher, which runs other programs"},
		{"make cmake ninja go cargo npm npx pip uv pytest", "a build tool, which runs the project's code"},
	} {
		if slices.Contains(strings.Fields(class[0]), name) {
			return class[1]
		}
	}
	return ""
}
