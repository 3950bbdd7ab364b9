package policy

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"
)

const withShell = `children = "checked"
	unlisted_children = "allow"
	shell = true
	rule = [
	{ program = "make", decision = "allow" }, { program = "tail", decision = "allow" }, { program = "ls", decision = "allow" },
	{ program = "git", args = ["status"], decision = "allow" }, { program = "git", args = ["push"], decision = "ask", reason = "publishes" },
	{ program = "touch", decision = "ask" }, { program = "rm", decision = "deny" }, { program = "./sub/run", decision = "allow" },
	{ program = "tail", options = ["--follow"], decision = "deny" }]`

func TestShellLines(t *testing.T) {
	p := mustLoad(t, withShell)
	for want, lines := range map[Decision][]string{
		Allow: {
			"cd sub && make 2>&1 | tail", "X=1 make > out", "for f in *.c; do ls $f; done", "cd sub", "time make", "ls {a,b}",
			"make <<'E'\n$(rm x)\nE", "f() { ls; }; f", "echo rm; command -v rm", "$CMD x", "git $x", "cd sub && ./run", "(cd /tmp); sub/run",
			"cd $d; ./other", ". env/bin/activate; absent", "X=1", "[ -f x ] || exit 3", "ls ~", "ls\nls",
		},
		Ask: {"make && git push", "ls $(touch x)", "touch $f", "git push $remote; touch y", "exec touch x"},
		Deny: {
			"ls; rm x", "ls && curl x", "ls $(rm x)", "ls `rm x`", "ls <(rm x)", "make <<E\n$(rm x)\nE", "X=$(rm x)", "ls ${x:-$(rm x)}",
			"if false; then rm x; fi", "f() { rm x; }", "ls > $(rm x)", `ls; \r'm' x`, "ls; command rm x", "rm $f", "ls; tail -f $log",
			"git log $x", "curl $url", "ls; ./run", "cd sub; ./other", "ls; absent", "export X=$(rm x)", "[[ $(rm x) ]]", "exec echo", "touch x; rm x",
		},
	} {
		for _, line := range lines {
			v := p.DecideLine(line, machine())
			if v.Decision != want || v.Syntax || v.Shell == nil || !slices.Contains(v.Shell.Argv, line) || len(v.Steps) != len(v.Stages) {
				t.Errorf("%q: got %+v, want %v", line, v, want)
			}
			if v := develop().DecideLine(line, machine()); v.Shell != nil {
				t.Errorf("%q gets a shell from develop", line)
			}
		}
	}
	for _, line := range []string{"ls -l", "make | tail -n 3", "ls '{a,b}' {} 'a;b'", "ls *.c"} {
		if v := p.DecideLine(line, machine()); v.Decision != Allow || v.Shell != nil {
			t.Errorf("%q is plain, and got %+v", line, v)
		}
	}
	v := p.DecideLine(`cd sub && touch "a b" $f; git push`, machine())
	if got := fmt.Sprintf("%q", argvs(v)); got != `[["cd" "sub"] ["touch" "a b" "$f"] ["git" "push"]]` || v.Reason != "touch; git: publishes" ||
		!v.Steps[0].Builtin || !v.Steps[1].Open || v.Steps[2].Decision != Ask {
		t.Errorf("got %+v", v)
	}
	if v := Stricter(p, develop()).DecideLine("ls; ls", machine()); !v.Syntax {
		t.Errorf("one policy's shell serves both: %+v", v)
	}
}

func TestShellLimits(t *testing.T) {
	p := mustLoad(t, withShell)
	nested := func(n int) string { return strings.Repeat("ls $(", n) + "ls" + strings.Repeat(")", n) }
	for line, want := range map[string]string{
		"": "empty", "ls; \x00": "NUL", "ls; \xff": "UTF-8", "ls 'x": "not valid bash", "if ls": "not valid bash", "ls\r\nls": "CR LF",
		strings.Repeat("ls;", maxCalls+1): "1024 commands", nested(maxNesting + 1): "64 levels", nested(1000): "64 levels",
		"ls;" + strings.Repeat("x", maxBytes): "64 KiB",
	} {
		if v := p.DecideLine(line, machine()); !v.Syntax || !strings.Contains(v.Reason, want) {
			t.Errorf("%.40q: got %.200q, want %q", line, v.Reason, want)
		}
	}
	for _, line := range []string{nested(maxNesting), strings.Repeat("ls && ", maxCalls-1) + "ls"} {
		if v := p.DecideLine(line, machine()); v.Decision != Allow {
			t.Errorf("%.40q: %s", line, v.Reason)
		}
	}
}

func TestWordsAreThoseOfBash(t *testing.T) {
	for _, words := range []string{`a\ b "c\d\$\"\\" 'e\'f`, `"" '' a""b $'x' \* "*" \~ a~`, "a\\\nb \"c\\\nd\" é", `{} {a} [ a] $ "$" a#b \{a,b}`} {
		line := `printf '%s\0' ` + words
		out, err := exec.CommandContext(t.Context(), "bash", "-c", line).Output()
		s, readErr := readScript(line, workspace)
		if err != nil || readErr != nil {
			t.Fatal(err, readErr)
		}
		if got := strings.Join(s.calls[0].words[2:], "\x00") + "\x00"; got != string(out) {
			t.Errorf("%s: got %q, bash has %q", words, got, out)
		}
	}
}

func TestCodingAgent(t *testing.T) {
	p := codingAgent()
	expect(t, p, Allow, `cd sub && make 2>&1 | tail ¦ git commit -am push ¦ git stash push ¦ npm install ¦ rm -rf build ¦ ./configure ¦ codex
		mvn -q test ¦ gh pr view 1 ¦ cargo test publish`)
	expect(t, p, Ask, `git push ¦ make; git -C x push ¦ npm --registry x pub ¦ cargo +nightly publish ¦ python3 -m twine upload x ¦ mvn clean deploy
		./gradlew publish ¦ gh pr create ¦ ssh host ¦ .venv/bin/twine upload`)
	expect(t, p, Deny, "sudo ls")
	ids := map[string]bool{}
	for _, r := range p.rules {
		if ids[r.ID] {
			t.Errorf("two rules are %s", r.ID)
		}
		ids[r.ID] = true
	}
	if found := p.Beyond(p); len(found) > 0 {
		t.Errorf("beyond itself: %v", found)
	}
}

func FuzzShellLine(f *testing.F) {
	for _, seed := range []string{"cd a && make 2>&1 | tail", "f() { touch $1/*; }; f `ls \\`ls\\``", "ls <<E\n${x:-$(rm é)}\nE", "((x=a[1])); ls {a,b} @(x)"} {
		f.Add(seed)
	}
	p, err := loadFiles(map[string]string{"/p/mine.toml": withShell})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, line string) {
		v := p.DecideLine(line, machine())
		if v.Decision == Deny && v.Reason == "" || v.Decision == Ask && !v.AnsweredBy(v.Questions) || strings.ContainsAny(v.Reason, "\n\x00\x1b") {
			t.Fatalf("%+v", v)
		}
		for i, step := range v.Steps {
			words := strings.Join(v.Stages[i].Argv, " ")
			if step.Decision < v.Decision || len(v.Stages[i].Argv) == 0 || strings.Contains(words, openEnd) || !utf8.ValidString(words) {
				t.Fatalf("%+v", v)
			}
		}
	})
}
