package policy

import (
	"slices"
	"strings"
	"testing"
)

// Whatever its words and its name, a denied file does not run.
func FuzzChild(f *testing.F) {
	for _, seed := range []string{
		"/usr/bin/git git -C x push", "/usr/lib/git-core/git-push git-push", "/usr/bin/busybox busybox busybox rm", "/usr/bin/python3 python3 -I -m twine",
		"/usr/lib/ld-linux-x86-64.so.2 ld --argv0 x /usr/bin/sudo", "/usr/bin/cat --coreutils-prog=rm", "/usr/bin/env",
	} {
		f.Add(seed)
	}
	p, err := loadFiles(map[string]string{"/p/mine.toml": `version = 1
children = "checked"
unlisted_children = "allow"
rule = [{ program = "sudo", decision = "deny" }, { program = "git", args = ["push"], decision = "ask" }, { program = "rm", decision = "ask" }]
`})
	if err != nil {
		f.Fatal(err)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "\x00") || !strings.HasPrefix(text, "/") { // as the kernel has them
			return
		}
		child := childOf(text)
		v := p.DecideChild(child, machine())
		if v.Decision == Deny && v.Reason == "" || strings.ContainsAny(v.Reason, "\n\x1b") || v.AnsweredBy(nil) {
			t.Errorf("%+v", v)
		}
		if child.File = "/usr/bin/sudo"; p.DecideChild(child, machine()).Decision != Deny {
			t.Errorf("%+v may run", child)
		}
	})
}

// A yes to words that are all known covers those words alone.
func FuzzQuestion(f *testing.F) {
	f.Add("push origin", `push" "origin`)
	f.Add("a b", "a  b")
	f.Fuzz(func(t *testing.T, approved, asked string) {
		yes, words := strings.Split(approved, " "), strings.Split(asked, " ")
		if !strings.Contains(approved+asked, openEnd) && covers(question("r", "/f", yes), question("r", "/f", words)) != slices.Equal(yes, words) {
			t.Errorf("%q and %q", yes, words)
		}
	})
}
