package policy

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
)

// A view is one thing that a child may be taken for. Whoever starts a program
// chooses its path and its argv[0], so either is enough for a rule to restrict
// it, while only its file can get it admitted.
type view struct {
	// names are all that the program goes by.
	names []string
	// told is the name in argv[0].
	told       string
	path, file string
	args       []string
	// multiCall marks a file that is a different program under each name.
	multiCall bool
	// helperOf names the installed program that the file is a part of.
	helperOf string
	// guessed marks a view that can only restrict.
	guessed bool
}

var (
	multiCallFiles = []string{"busybox", "toybox", "coreutils", "rustup", "mise", "volta-shim", "ccache", "sccache", "snap"}
	interpreters   = []string{"python", "pypy", "node", "nodejs", "bun", "perl", "ruby", "php", "sh", "dash", "bash"}
	// gitTransfers do the work of "git push".
	gitTransfers = []string{"send-pack", "receive-pack", "http-push"}
)

func viewsOf(c Child, env Environment) []view {
	own := path.Base(c.File)
	v := view{path: c.Path, file: c.File}
	if len(c.Argv) > 0 { // A login shell's name starts with a dash.
		v.told, v.args = strings.TrimPrefix(path.Base(c.Argv[0]), "-"), c.Argv[1:]
	}
	v.names = []string{v.told, path.Base(c.Path), own}
	if v.path = path.Clean(c.Path); c.Path == "" || strings.Contains(c.Path, "/../") {
		v.path = c.File
	}
	isGit := own == "git" || strings.HasPrefix(own, "git-")
	if len(c.Argv) > 0 && (isGit || own == "coreutils") {
		// Under a name such as "-git-log" or "ls/", their first argument says what they do.
		_, v.told = path.Split(c.Argv[0])
	}
	switch {
	case isGit:
		return gitViews(v, own, env)
	case slices.Contains(multiCallFiles, own):
		v.multiCall = true
		if v.told != own && env.installed(v.told) == v.file {
			v.names = []string{v.told}
		} else if len(v.args) > 0 { // busybox rm
			args := v.args
			for len(args) > 1 && strings.HasPrefix(path.Base(args[0]), own) { // it is one of its own applets
				args = args[1:]
			}
			applet := path.Base(strings.TrimPrefix(args[0], "--coreutils-prog="))
			return []view{v, {names: []string{applet}, args: args[1:], guessed: true}}
		}
	case slices.Contains(interpreters, stem(own)):
		return append(scriptViews(v.args, c.Dir, env), v)
	}
	return []view{v}
}

// gitViews reads git-push, by its file or by its argv[0], as "git push".
func gitViews(v view, own string, env Environment) []view {
	v.multiCall = true
	git := v
	git.names, git.told = []string{"git"}, "git"
	prefix := path.Dir(path.Dir(env.installed("git")))
	if dir := path.Dir(v.file); dir == prefix+"/lib/git-core" || dir == prefix+"/libexec/git-core" {
		git.helperOf = "git"
	}
	as := func(name string, guessed bool) view {
		sub := git
		if command, dashed := strings.CutPrefix(name, "git-"); dashed {
			sub.args = append([]string{command}, v.args...)
		}
		sub.guessed = guessed
		return sub
	}
	if own == "git" {
		if !strings.HasPrefix(v.told, "git-") {
			return []view{as(own, false), v}
		}
		// Rules for git, by name or by path, must not see these words without their subcommand.
		v.names, v.path, v.file, v.guessed = []string{v.told}, "", "", env.installed(v.told) != v.file
		v.helperOf = v.told
		return []view{as(v.told, false), v}
	}
	// The file is a program of its own, or a hard link to git that goes by argv[0].
	return []view{as(v.told, !strings.HasPrefix(v.told, own)), as(own, true), v}
}

// scriptViews reads "node /usr/bin/npm publish" and "python3 -m twine upload"
// as the programs that they are.
func scriptViews(args []string, dir string, env Environment) []view {
	const maxOptions = 32
	var views []view
	for i, word := range args[:min(len(args), maxOptions)] {
		module, joined := strings.CutPrefix(word, "-m")
		switch {
		case word == "-c":
			return views
		case joined && module != "":
			views = append(views, view{names: []string{module}, args: args[i+1:], guessed: true})
		case !isOption(word):
			file := env.follow(absoluteFrom(cmp.Or(dir, workspace), word))
			views = append(views, view{names: []string{path.Base(word), path.Base(file)}, file: file, args: args[i+1:], guessed: true})
			if i == 0 || !isOption(args[i-1]) || args[i-1] == "-m" {
				return views
			}
		}
	}
	return views
}

// is reports whether a rule's program stands for v.
func (v *view) is(pattern string, env Environment) bool {
	switch {
	case v.guessed:
		return false
	case pattern == anyProgram:
		return v.file != ""
	case isPath(pattern):
		return v.at(pattern, env) || v.goesBy(path.Base(pattern)) && env.follow(absolute(pattern)) == v.file && v.file != ""
	case pattern == v.helperOf:
		return true
	}
	return v.file != "" && v.goesBy(pattern) && env.installed(pattern) == v.file
}

// goesBy reports whether v would behave as it does under name: rbash is not
// bash, though they are one file.
func (v *view) goesBy(name string) bool {
	name = stem(name)
	return name == stem(v.told) || name == stem(path.Base(v.file)) && (!v.multiCall || slices.Contains(v.names, name))
}

// resembles is true as well for another name, version or copy of the program.
func (v *view) resembles(pattern string, env Environment) bool {
	byFile := v.file != "" && !v.multiCall
	switch {
	case pattern == anyProgram:
		return v.path != ""
	case isPath(pattern):
		return v.at(pattern, env) || v.file != "" && (byFile || v.goesBy(path.Base(pattern))) && env.follow(absolute(pattern)) == v.file
	}
	for _, name := range v.names {
		if version, ok := strings.CutPrefix(name, pattern); ok && stem(version) == "" {
			return true
		}
	}
	return byFile && env.installed(pattern) == v.file
}

func (v *view) at(pattern string, env Environment) bool {
	return v.path != "" && program{path: v.path, workspace: env.Workspace}.is(pattern) ||
		v.file != "" && program{path: v.file, workspace: env.Workspace}.is(pattern)
}

// grammar names the program whose options v reads.
func (v *view) grammar(pattern string) string {
	switch {
	case pattern != anyProgram && !isPath(pattern):
		return pattern
	case v.multiCall:
		return v.told
	}
	return path.Base(v.file)
}

// questions says what r asks about. A shim, a script's interpreter and the
// program behind them give the same answer, so that one yes serves them all.
func (v *view) questions(r *Rule, env Environment) []string {
	file := ""
	if r.Program == anyProgram || isPath(r.Program) {
		file = merged(program{workspace: env.Workspace}.logical(cmp.Or(v.path, v.file)))
	}
	asked := question(r.ID, file, v.args)
	if r.Program != "git" || len(v.args) == 0 {
		return []string{asked}
	}
	if slices.Contains(gitTransfers, v.args[0]) && len(r.Args) > 0 && slices.Contains(r.Args[0], "push") {
		asked = question(r.ID, "transfer", v.args)
	}
	return []string{asked, onlyBelow + question(r.ID, "transfer", []string{openEnd})}
}

// stem is a name without its version: python3.11 is python.
func stem(name string) string {
	for name != "" && strings.IndexByte("0123456789.-", name[len(name)-1]) >= 0 {
		name = name[:len(name)-1]
	}
	return name
}

func isLoader(file string) bool {
	name := path.Base(file)
	return (strings.HasPrefix(name, "ld-") || strings.HasPrefix(name, "ld.") || strings.HasPrefix(name, "ld64.")) && strings.Contains(name, ".so")
}

// throughLoader returns the program that the ELF loader is told to run, or nil
// if it runs none. The loader opens that file after the check, so it must be
// one that nothing in the sandbox can change.
func throughLoader(c Child, env Environment) (*Child, error) {
	args := c.Argv[min(1, len(c.Argv)):]
	if len(args) == 0 || slices.Contains([]string{"--list", "--verify", "--version", "--help", "--list-tunables", "--list-diagnostics"}, args[0]) {
		return nil, nil //nolint:nilnil // It only prints.
	}
	if given := args[0]; path.IsAbs(given) && given == path.Clean(given) {
		if file := env.follow(given); file != "" && !isLoader(file) {
			return &Child{Path: given, File: file, Argv: args, Dir: c.Dir, First: c.First}, nil
		}
	}
	return nil, fmt.Errorf("what the ELF loader would run as %s cannot be checked; run the program itself, or see its libraries with %s --list FILE",
		show(args[0]), show(c.File))
}
