package policy

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

func loadFiles(files map[string]string) (*Policy, error) {
	return Load("/p/mine.toml", func(path string) ([]byte, error) {
		if text, ok := files[path]; ok {
			return []byte(text), nil
		}
		return nil, os.ErrNotExist
	})
}

func mustLoad(t *testing.T, text string) *Policy {
	t.Helper()
	p, err := loadFiles(map[string]string{"/p/mine.toml": "version = 1\n" + text})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestRules(t *testing.T) {
	p := mustLoad(t, `extends = "inspect"
		rule = [
		{ id = "find", program = "find", decision = "allow" },
		{ id = "inspect/df", program = "df", decision = "allow" },
		{ id = "my-ls", program = "ls", decision = "allow" },
		{ id = "git-read", program = "git", args = [["status", "log"]], decision = "allow", match = ["git log -1"], not_match = ["git push"] },
		{ id = "remote", program = "git", args = ["remote", ["show", "-v"]], exact = true, decision = "ask" },
		{ id = "secret", program = "cat", args = ["secret"], decision = "deny" },
		{ id = "build", program = "./build.sh", decision = "ask", match = ["/workspace/build.sh x"] },
		{ id = "tool", program = "/opt/bin/tool", decision = "ask", match = ["tool"] }]`)
	expect(t, p, Allow, "find . ¦ df ¦ git status -s ¦ /bin/df ¦ /usr/bin/df")
	expect(t, p, Ask, "ls ¦ git remote -v ¦ cat x ¦ ./build.sh ¦ /opt/bin/tool")
	expect(t, p, Deny, `find . -delete ¦ git ¦ git push ¦ git -C x status ¦ git remote -v add ¦ cat secret ¦ build.sh
		/workspace/ls ¦ /tmp/ls ¦ /usr/bin/../../workspace/ls ¦ /opt/ls ¦ /usr/local/bin/ls ¦ /usr/bin/ls/ ¦ /usr/bin/ls/x/..`)
	for line, want := range map[string]string{"ls": "inspect/ls", "df": "mine/df", "tail -f": "inspect/tail-follows", "rm": ""} {
		if v := p.DecideLine(line, Environment{}); v.Rule != want {
			t.Errorf("%s: rule %q, want %q", line, v.Rule, want)
		}
	}
	if v := p.DecideLine("git push", Environment{}); !strings.Contains(v.Reason, "git status|log") {
		t.Errorf("the reason does not say what is admitted: %s", v.Reason)
	}
}

func TestResolution(t *testing.T) {
	env := Environment{LookPath: func(name string) (string, bool) {
		file, ok := map[string]string{"ls": "/workspace/bin/ls", "cat": "/opt/bin/cat"}[name]
		return file, ok
	}}
	if v := inspect().DecideArgv([]string{"ls"}, env); v.Decision != Deny {
		t.Errorf("a workspace file passed for ls: %+v", v)
	}
	for word, want := range map[string]string{"cat": "/opt/bin/cat", "/opt/link/../bin/cat": "/opt/bin/cat", "df": ""} {
		if v := inspect().DecideArgv([]string{word, "$x;"}, env); v.Decision != Ask || v.Stages[0].Path != want {
			t.Errorf("%s: got %+v", word, v)
		}
	}
	for _, argv := range [][]string{nil, {""}, {"cat", "\x00"}, slices.Repeat([]string{"cat"}, maxWords+1)} {
		if v := inspect().DecideArgv(argv, env); v.Decision != Deny || !v.Syntax {
			t.Errorf("%.3q: got %v", argv, v.Decision)
		}
	}
	if paths, all := inspect().Children(env); all || !slices.Contains(paths, "/opt/bin/cat") {
		t.Errorf("children: %q %v", paths, all)
	}
}

func TestAnyProgram(t *testing.T) {
	p := mustLoad(t, `rule = [{ program = "*", decision = "allow" }, { program = "rm", decision = "deny" }]`)
	expect(t, p, Allow, "sh -c x ¦ ./x ¦ no-such-program")
	expect(t, p, Deny, "rm ¦ /bin/rm ¦ /proc/self/root/bin/rm")
	if _, all := p.Children(Environment{}); !all {
		t.Error("children are restricted")
	}
	expect(t, &Policy{}, Deny, "ls")
}

func TestLoadErrors(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing":                             "is empty",
		"version = 2":                           "version 2",
		"pipeline = true":                       `mine.toml:1: unknown key "pipeline"`,
		"write = 2":                             "not a decision",
		"write = 'yes'":                         "not a decision",
		"children = 'all'":                      `"listed" or "any"`,
		"[children]":                            "not a table",
		"extends = 'inspekt'":                   "no policy preset",
		"extends = 'gone.toml'":                 "cannot read",
		"extends = 'sub/other.toml'":            "cycle",
		"[[rule]]\nid = 'a'":                    "program is missing",
		"rule = [{program = 'git log'}]":        "more than one word",
		"rule = [{program = 'py*'}]":            "is a pattern",
		"rule = [{program='a',args=[1]}]":       "each of args",
		"rule = [{program = 'a', args = [[]]}]": "each of args",
		"rule = [{program = 'a', deny_options = ['--a=b']}]":                                  "without a value",
		"rule = [{id = 'x', program = 'a'}, {id = 'x', program = 'b'}]":                       "same id",
		"rule = [{program = 'a', match = ['b']}]":                                             `example "b" does not match`,
		"rule = [{program = 'a', not_match = ['a b']}]":                                       `example "a b" matches`,
		"extends = 'inspect'\nrule = [{id = 'inspect/fnd', program = 'find'}]":                `did you mean "inspect/find"`,
		"rule = [{program = 'a', decision = 'ask', deny_options = ['-x'], match = ['a -x']}]": "option -x is denied",
	} {
		_, err := loadFiles(map[string]string{"/p/mine.toml": text, "/p/sub/other.toml": "extends = '../mine.toml'"})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}

func TestSettingsAreInherited(t *testing.T) {
	p := mustLoad(t, "extends = 'develop'\nglobs = false")
	if _, all := p.Children(Environment{}); p.Globs() || !p.Pipelines() || p.Write() != Ask || !all || p.Name() != "mine" {
		t.Errorf("got %+v", p)
	}
}

func TestWarnings(t *testing.T) {
	if w := inspect().Warnings(); len(w) > 0 {
		t.Errorf("inspect: %q", w)
	}
	if w := develop().Warnings(); !strings.Contains(strings.Join(w, "\n"), "the sandbox is the boundary") {
		t.Errorf("develop: %q", w)
	}
	for program, want := range map[string]string{
		"bash": "shell", "/usr/bin/python3.12": "interpreter", "sudo": "another user", "rm": "destroys", "curl": "network",
		"env": "launcher", "xargs": "launcher", "*": "ANY PROGRAM", "ls": "can never win", "/bin/ls": "can never win",
	} {
		rule := fmt.Sprintf("extends = 'inspect'\n[[rule]]\nid = 'r'\nprogram = %q\ndecision = ", program)
		if w := mustLoad(t, rule+"'allow'").Warnings(); len(w) == 0 || !strings.Contains(w[0], want) {
			t.Errorf("%s: got %q, want %q", program, w, want)
		}
		if w := mustLoad(t, rule+"'deny'").Warnings(); len(w) > 0 {
			t.Errorf("denying %s: %q", program, w)
		}
	}
}

func TestStricter(t *testing.T) {
	p := Stricter(develop(), mustLoad(t, "extends = 'inspect'\nrule = [{ program = 'top', decision = 'allow' }]"))
	expect(t, p, Ask, "ls")
	expect(t, p, Deny, "make ¦ top ¦ find -delete")
	paths, all := p.Children(Environment{})
	if all || len(paths) == 0 || p.Globs() || p.Write() != Deny || !p.DecideLine("ls | wc", Environment{}).Syntax {
		t.Errorf("the settings are not the stricter: %+v", p)
	}
	if text := p.Describe(); strings.Contains(text, "make") || strings.Contains(text, "top") || !strings.Contains(text, "approve: cat, df") {
		t.Errorf("described as:\n%s", text)
	}
}

// An upgrade must not widen a preset unnoticed: a change here needs a release
// note.
func TestPresetsArePinned(t *testing.T) {
	for name, want := range map[string]string{
		"inspect": "8cc8e6ad87d3", "develop": "15e1896e9daf", "coding-agent": "df6fc693b0d3", "inspect-gpu": "c9d7bacc98de", "develop-gpu": "e8535dee3039",
	} {
		p := preset(name)
		rules := p.Rules()
		for i := range rules {
			rules[i].Reason = ""
		}
		data, err := json.Marshal(rules)
		if err != nil {
			t.Fatal(err)
		}
		sum := sha256.Sum256(fmt.Append(data, p.pipelines, p.globs, p.anyChild, p.write))
		if got := fmt.Sprintf("%x", sum[:6]); got != want {
			t.Errorf("%s is now %s", name, got)
		}
	}
}

func pick[T any](rng *rand.Rand, from ...T) T { return from[rng.IntN(len(from))] }

func randomRule(rng *rand.Rand) Rule {
	r := Rule{
		ID:          fmt.Sprint(rng.Uint64()),
		Program:     pick(rng, "ls", "ls", "ls", "git", "git", "*", "/bin/ls", "/opt/ls", "./ls", "./*", "/usr/*", "/*"),
		Decision:    pick(rng, Deny, Ask, Ask, Allow, Allow),
		Exact:       rng.IntN(5) == 0,
		Except:      pick(rng, nil, nil, nil, [][]string{{"a"}}, [][]string{{}, {"a", "b"}}),
		Options:     pick(rng, nil, nil, nil, nil, []string{"-R"}, []string{"-R", "--all"}),
		DenyOptions: pick(rng, nil, nil, nil, []string{"-R"}, []string{"--all"}),
	}
	if r.Options != nil {
		r.DenyOptions = nil
	}
	for range pick(rng, 0, 0, 1, 1, 2) {
		r.Args = append(r.Args, pick(rng, []string{"a"}, []string{"b"}, []string{"a", "b"}, []string{"-R"}))
	}
	return r
}

func TestNothingBeyondMeansNoWeakerDecision(t *testing.T) {
	env := Environment{LookPath: func(name string) (string, bool) { return "/usr/bin/" + name, true }}
	var commands [][]string
	for _, program := range strings.Fields("ls git rm /bin/ls /opt/ls /usr/local/bin/ls ./ls ./x") {
		for args := range strings.SplitSeq(",a,b,c,a a,a b,b a,a b c,-R,-R a,a -R,b -aR,a b --al,a a -R", ",") {
			commands = append(commands, append([]string{program}, strings.Fields(args)...))
		}
	}
	rng := rand.New(rand.NewPCG(5, 6))
	proven := 0
	for range 1500 {
		base := &Policy{}
		for range 1 + rng.IntN(4) {
			base.rules = append(base.rules, randomRule(rng))
		}
		p := &Policy{rules: slices.Clone(base.rules)}
		rng.Shuffle(len(p.rules), func(i, j int) { p.rules[i], p.rules[j] = p.rules[j], p.rules[i] })
		if found := p.Beyond(base); len(found) > 0 {
			t.Fatalf("%+v is beyond itself: %v", base.rules, found)
		}
		p.rules = p.rules[rng.IntN(2):]
		for range rng.IntN(3) {
			p.rules = append(p.rules, randomRule(rng))
		}
		if len(p.Beyond(base)) > 0 {
			continue
		}
		proven++
		for _, argv := range commands {
			if was, now := base.DecideArgv(argv, env).Decision, p.DecideArgv(argv, env).Decision; now > was {
				t.Fatalf("%q went from %v to %v\nold %+v\nnew %+v", argv, was, now, base.rules, p.rules)
			}
		}
	}
	if proven < 500 {
		t.Errorf("only %d changes were narrowings", proven)
	}
}

func BenchmarkLoadAndDecide(b *testing.B) {
	for b.Loop() {
		develop().DecideLine("tail -n 5 notes.txt", Environment{})
	}
}
