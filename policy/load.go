package policy

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/stricttoml"
)

const (
	formatVersion = 1
	maxExtends    = 16
	maxRules      = 4096
)

// A file is a policy as written. An unset key is inherited.
type file struct {
	Version   *int       `toml:"version"`
	Extends   string     `toml:"extends"`
	Pipelines *bool      `toml:"pipelines"`
	Globs     *bool      `toml:"globs"`
	Children  *children  `toml:"children"`
	Unlisted  *Decision  `toml:"unlisted_children"`
	Shell     *bool      `toml:"shell"`
	Write     *Decision  `toml:"write"`
	Rules     []fileRule `toml:"rule"`
}

type fileRule struct {
	ID          string     `toml:"id"`
	Program     string     `toml:"program"`
	Args        []any      `toml:"args"` // each a string or a list of strings
	Exact       bool       `toml:"exact"`
	Except      [][]string `toml:"except"`
	Options     []string   `toml:"options"`
	DenyOptions []string   `toml:"deny_options"`
	Decision    *Decision  `toml:"decision"`
	Reason      string     `toml:"reason"`
	Match       []string   `toml:"match"`
	NotMatch    []string   `toml:"not_match"`
}

type children struct{ unrestricted, checked bool }

func (c *children) UnmarshalText(text []byte) error {
	c.unrestricted, c.checked = string(text) == "any", string(text) == "checked"
	if !c.unrestricted && !c.checked && string(text) != "listed" {
		return fault.Errorf("%.40q is not a choice", text).Hint("write \"checked\", \"listed\" or \"any\"")
	}
	return nil
}

// Load returns the preset named ref, or reads the policy file ref, whose name
// must end in ".toml", and checks its examples. Every file, extended ones
// included, is read through read; nil reads the disk.
func Load(ref string, read func(path string) ([]byte, error)) (*Policy, error) {
	if read == nil {
		read = stricttoml.ReadFile
	}
	return load(ref, read, nil)
}

func load(ref string, read func(string) ([]byte, error), extenders []string) (*Policy, error) {
	if !strings.HasSuffix(ref, ".toml") {
		if p := preset(ref); p != nil {
			return p, nil
		}
		return nil, fault.Errorf("there is no policy preset %.80q", ref).
			Hintf("the presets are %s; the name of a policy file ends in .toml", presetNames)
	}
	ref = filepath.Clean(ref)
	if slices.Contains(extenders, ref) {
		return nil, fault.Errorf("%s extends itself, in a cycle", ref).Hint("let one of these files extend a preset, or nothing")
	}
	if len(extenders) == maxExtends {
		return nil, fault.Errorf("more than %d policy files extend one another", maxExtends).Hint("merge some of them")
	}
	f, text, err := readFile(ref, read)
	if err != nil {
		return nil, err
	}
	p := &Policy{}
	if f.Extends != "" {
		if p, err = load(locate(f.Extends, ref), read, append(extenders, ref)); err != nil {
			return nil, fmt.Errorf("%s: extends: %w", ref, err)
		}
	}
	if len(p.sources) == 0 {
		p.base = p.name
	}
	p.sources = append(p.sources, source{filepath.Base(ref), text})
	p.name = strings.TrimSuffix(filepath.Base(ref), ".toml")
	if err := p.apply(f); err != nil {
		return nil, fmt.Errorf("%s: %w", ref, err)
	}
	return p, nil
}

func readFile(name string, read func(string) ([]byte, error)) (_ *file, text string, _ error) {
	data, err := read(name)
	if errors.Is(err, os.ErrNotExist) {
		return nil, "", fault.Errorf("cannot read the policy: %w", err).Hintf("create the file, or name one of the presets %s", presetNames)
	} else if err != nil {
		return nil, "", fmt.Errorf("cannot read the policy: %w", err)
	}
	var f file
	if err := stricttoml.Decode(name, data, &f); err != nil {
		return nil, "", err
	}
	switch {
	case reflect.DeepEqual(f, file{}):
		// More often a failed save than a wish to deny everything.
		return nil, "", fault.Errorf("%s is empty", name).Hintf("a policy starts with version = %d", formatVersion)
	case f.Version != nil && *f.Version != formatVersion:
		return nil, "", fault.Errorf("%s has version %d, which this program cannot read", name, *f.Version).
			Hintf("write version = %d, or upgrade", formatVersion)
	case len(f.Rules) > maxRules:
		return nil, "", fault.Errorf("%s has more than %d rules", name, maxRules).Hint("join rules by listing alternatives in args")
	}
	return &f, string(data), nil
}

// locate returns what the file from means by ref.
func locate(ref, from string) string {
	if rest, ok := strings.CutPrefix(ref, "~/"); ok {
		if home, err := os.UserHomeDir(); err == nil {
			return filepath.Join(home, rest)
		}
	}
	if !strings.HasSuffix(ref, ".toml") || filepath.IsAbs(ref) {
		return ref
	}
	return filepath.Join(filepath.Dir(from), ref)
}

// apply lays a file over the policy that it extends.
func (p *Policy) apply(f *file) error {
	if f.Version == nil {
		p.notes = append(p.notes, fmt.Sprintf("policy %q has no version; add version = %d", p.name, formatVersion))
	}
	if err := p.applySettings(f); err != nil {
		return err
	}
	inherited := slices.Clone(p.rules)
	seen := map[string]bool{}
	for i, written := range f.Rules {
		r, err := written.rule()
		if err == nil {
			err = p.identify(&r, i, inherited)
		}
		if err == nil && seen[r.key] {
			err = fault.New("an earlier rule has the same id").Hint("give each rule an id of its own")
		}
		if err != nil {
			return fmt.Errorf("rule %d (%s): %w", i+1, show(written.ID), err)
		}
		if written.Decision == nil {
			p.notes = append(p.notes, fmt.Sprintf("rule %s has no decision, so it denies", r.ID))
		}
		seen[r.key] = true
		if at := slices.IndexFunc(inherited, func(old Rule) bool { return old.key == r.key }); at >= 0 {
			p.rules[at] = r
		} else {
			p.rules = append(p.rules, r)
		}
	}
	return nil
}

func (p *Policy) applySettings(f *file) error {
	override(&p.pipelines, f.Pipelines)
	override(&p.globs, f.Globs)
	override(&p.shell, f.Shell)
	override(&p.unlisted, f.Unlisted)
	override(&p.write, f.Write)
	if f.Children != nil {
		p.anyChild, p.checked = f.Children.unrestricted, f.Children.checked
	}
	switch {
	case p.shell && !p.checked:
		return fault.New("shell = true needs children = \"checked\", or what a shell starts would go unchecked").
			Hint("add children = \"checked\", or write shell = false")
	case f.Unlisted != nil && !p.checked:
		return fault.New("unlisted_children has no effect without children = \"checked\"").Hint("add that, or remove unlisted_children")
	case p.shell && (f.Pipelines != nil && !*f.Pipelines || f.Globs != nil && !*f.Globs):
		return fault.New("a shell always has pipelines and globs").Hint("remove those keys, or write shell = false")
	}
	return nil
}

func override[T bool | Decision](setting, written *T) {
	if written != nil {
		*setting = *written
	}
}

// identify gives r, the rule at index in its file, its full id and its key. An
// inherited rule may be named with or without its policy: "inspect/df" or "df".
func (p *Policy) identify(r *Rule, index int, inherited []Rule) error {
	if r.ID == "" {
		// The space keeps any other rule from having this key.
		r.ID = fmt.Sprintf("%s/rule-%d", p.name, index+1)
		r.key = fmt.Sprintf("%s %d", r.ID, len(inherited))
		return nil
	}
	r.key = strings.TrimPrefix(r.ID, p.name+"/")
	owner, key, qualified := strings.Cut(r.key, "/")
	var ids []string
	for _, old := range inherited {
		if qualified && (old.ID == r.ID || preset(owner) != nil && old.key == key) {
			r.key, ids = old.key, nil
			break
		}
		if qualified && strings.HasPrefix(old.ID, owner+"/") {
			ids = append(ids, old.ID)
		}
	}
	if len(ids) > 0 {
		return fault.New("there is no such rule to replace").
			Hintf("did you mean %q? A new rule takes an id without %q", stricttoml.Nearest(r.ID, ids), owner+"/")
	}
	r.ID = p.name + "/" + r.key
	return nil
}

func (w fileRule) rule() (Rule, error) {
	r := Rule{
		ID: w.ID, Program: w.Program, Exact: w.Exact, Except: w.Except, Options: w.Options, DenyOptions: w.DenyOptions,
		Reason: strings.Join(strings.Fields(w.Reason), " "), Match: w.Match, NotMatch: w.NotMatch,
	}
	if w.Decision != nil {
		r.Decision = *w.Decision
	}
	if strings.ContainsFunc(w.ID, func(c rune) bool { return !unicode.IsPrint(c) }) {
		return r, fault.New("the id has a character that cannot be printed").Hint("use letters, digits and dashes")
	}
	if err := checkProgram(w.Program); err != nil {
		return r, err
	}
	for _, arg := range w.Args {
		alternatives, err := alternativesOf(arg)
		if err != nil {
			return r, err
		}
		r.Args = append(r.Args, alternatives)
	}
	if len(w.Options) > 0 && len(w.DenyOptions) > 0 {
		return r, fault.New("options and deny_options do not go together").Hint("write two rules")
	}
	for _, option := range slices.Concat(w.Options, w.DenyOptions) {
		if option == "" || strings.ContainsAny(option, " \t*") || isOption(option) && strings.Contains(option, "=") {
			return r, fault.Errorf("%.80q is not the name of an option", option).
				Hint("list each option alone and without a value, such as \"--output\"")
		}
	}
	return r, r.checkExamples()
}

func checkProgram(program string) error {
	_, isFolder := folderOf(program)
	switch {
	case program == "":
		return fault.New("program is missing").Hint("add one, such as program = \"git\"")
	case !isPath(program) && strings.ContainsFunc(program, unicode.IsSpace):
		return fault.Errorf("program %.80q is more than one word", program).Hint("put the arguments in args")
	case strings.HasPrefix(program, "~") || strings.HasSuffix(program, "/"):
		return fault.Errorf("program %.80q is not a file in the sandbox", program).Hint("write a name, /absolute/path, ./path or ./folder/*")
	case strings.Count(program, "*") > 1 || strings.Contains(program, "*") && program != anyProgram && !isFolder:
		return fault.Errorf("program %.80q is a pattern", program).
			Hint("* stands alone for any program, or after a folder for the files beneath it")
	}
	return nil
}

func alternativesOf(arg any) ([]string, error) {
	list, ok := arg.([]any)
	if !ok {
		list = []any{arg}
	}
	var words []string
	for _, item := range list {
		if word, ok := item.(string); ok {
			words = append(words, word)
		}
	}
	if len(words) == 0 || len(words) < len(list) {
		return nil, fault.New("each of args must be a word in quotes, or a list of such words").
			Hint("args = [\"remote\", [\"show\", \"get-url\"]]")
	}
	return words, nil
}

func (r *Rule) checkExamples() error {
	for _, line := range r.Match {
		if why := r.mismatch(line); why != "" {
			return fault.Errorf("the match example %.200q does not match: %s", line, why).Hint("correct the rule or the example")
		}
	}
	for _, line := range r.NotMatch {
		if r.mismatch(line) == "" {
			return fault.Errorf("the not_match example %.200q matches", line).
				Hint("narrow the rule with args or deny_options, or correct the example")
		}
	}
	return nil
}

// mismatch says why no part of line gets the rule's decision from it, or "".
func (r *Rule) mismatch(line string) string {
	commands, err := parse(line, true)
	if err != nil {
		return err.Error()
	}
	// Whether a policy loads must not depend on what is installed.
	env := Environment{LookPath: func(name string) (string, bool) {
		if file := absolute(r.Program); isPath(r.Program) && path.Base(file) == name && !untrusted(file) {
			return file, true
		}
		return "", false
	}}
	why := "the rule is for " + r.usage()
	for _, c := range commands {
		prog := resolve(c.words[0], env)
		if v, ok := r.judge(prog, c.words[1:]); ok && (!r.admits() || prog.is(r.Program)) {
			if v.Decision == r.Decision {
				return ""
			}
			why = v.Reason
		}
	}
	return why
}
