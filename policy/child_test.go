package policy

import (
	"cmp"
	"path"
	"strings"
	"testing"
)

// machine has the links of a Debian system, with busybox for ls and rm.
func machine() Environment {
	links := map[string]string{
		"/usr/bin/python3": "/usr/bin/python3.11", "/usr/bin/sh": "/usr/bin/dash", "/usr/bin/rbash": "/usr/bin/bash",
		"/usr/bin/awk": "/usr/bin/mawk", "/usr/bin/ls": "/usr/bin/busybox", "/usr/bin/rm": "/usr/bin/busybox",
		"/usr/bin/npm": "/usr/lib/npm/npm-cli.js", "/usr/bin/git-receive-pack": "/usr/bin/git", "/usr/bin/linked": "/workspace/tool",
		"/usr/bin/cat": "/usr/bin/coreutils",
	}
	return Environment{
		LookPath: func(name string) (string, bool) { return "/usr/bin/" + name, name != "absent" },
		Follow:   func(file string) (string, bool) { return cmp.Or(links[file], file), true },
	}
}

// childOf reads "PATH[>FILE] ARGV0 ARG…".
func childOf(text string) Child {
	words := strings.Fields(text)
	given, file, linked := strings.Cut(words[0], ">")
	if !linked {
		file, _ = machine().Follow(given)
	}
	return Child{Path: given, File: file, Argv: words[1:], Dir: workspace}
}

func expectChildren(t *testing.T, p *Policy, want Decision, children string) {
	t.Helper()
	for text := range strings.SplitSeq(strings.ReplaceAll(children, "\n", "¦"), "¦") {
		if v := p.DecideChild(childOf(text), machine().Cached()); v.Decision != want || want == Deny && v.Reason == "" {
			t.Errorf("%s: got %+v, want %v", strings.TrimSpace(text), v, want)
		}
	}
}

const restricting = `children = "checked"
	unlisted_children = "allow"
	rule = [
	{ program = "git", decision = "allow" },
	{ id = "push", program = "git", args = [["push", "send-pack"]], decision = "ask" },
	{ program = "npm", args = ["publish"], decision = "ask" },
	{ program = "twine", args = ["upload"], decision = "ask" },
	{ program = "rm", decision = "deny" }, { program = "awk", decision = "deny" }, { program = "perl", decision = "deny" },
	{ program = "/usr/bin/sh", args = ["-i"], decision = "deny" },
	{ program = "tail", options = ["--follow"], decision = "deny" }]`

func TestARestrictionHoldsUnderAnyName(t *testing.T) {
	p := mustLoad(t, restricting)
	expectChildren(t, p, Ask, `/usr/bin/git git push ¦ /tmp/x>/usr/bin/git ls push ¦ /proc/self/fd/3>/usr/bin/git x push
		/usr/bin/git git-push ¦ /usr/lib/git-core/git-push>/usr/lib/git-core/git git-push origin ¦ /usr/lib/git-core/git git push
		/usr/libexec/git-core/git-push git-push ¦ /usr/libexec/git-core/git-log git-push ¦ /usr/libexec/git-core/git-log x push
		/usr/bin/git git -C x -c a=b push ¦ /usr/bin/git git --git-dir=x --no-pager push ¦ /tmp/git git push
		/usr/bin/npm npm --registry x publish ¦ /usr/bin/node node /usr/bin/npm publish ¦ /usr/bin/node node -r x /usr/lib/npm/npm-cli.js publish
		/usr/bin/python3 python3 -I -m twine upload ¦ /usr/bin/python3 python3 -mtwine upload ¦ /workspace/.venv/bin/twine twine upload
		/usr/lib/ld-linux-x86-64.so.2 ld.so /usr/bin/git push
		/usr/bin/git -git-status push ¦ /usr/bin/git git-status/ push ¦ /usr/libexec/git-core/git-log git-log/ push`)
	expectChildren(t, p, Deny, `/usr/bin/rm rm x ¦ /usr/bin/ls rm x ¦ /usr/bin/busybox busybox rm x ¦ /usr/bin/mawk x ¦ /tmp/x>/usr/bin/mawk x
		/usr/bin/coreutils -cat --coreutils-prog=rm x ¦ /usr/bin/busybox busybox busybox rm x ¦ /usr/bin/perl5.36.0 x ¦ /usr/bin/dash x -i ¦ /tmp/t>/usr/bin/tail t -qf x
		/usr/lib/ld-linux-x86-64.so.2 ld.so /tmp/x push ¦ /usr/lib/ld-linux-x86-64.so.2 ld.so --argv0 git-push /usr/bin/git
		/usr/lib/ld-linux-x86-64.so.2 ld.so /usr/../tmp/x ¦ /usr/lib/ld-linux-x86-64.so.2 ld.so /usr/bin/linked`)
	expectChildren(t, p, Allow, `/usr/bin/git git stash push ¦ /usr/bin/git git --no-pager -c a=b stash push ¦ /usr/bin/git git-stash push
		/usr/bin/git git commit -m push ¦ /usr/bin/git ¦ /usr/bin/ls ls ¦ /usr/bin/npm npm run publish ¦ /usr/bin/tail tail -n 1
		/usr/bin/sh sh -c rm ¦ /usr/lib/ld-linux-x86-64.so.2 ld.so --list ./a.out`)
	if v := p.DecideLine("git -C x push", machine()); v.Decision != Ask || v.Rule != "mine/push" {
		t.Errorf("as a first command: %+v", v)
	}
}

func TestOnlyTheInstalledFileIsAdmitted(t *testing.T) {
	p := mustLoad(t, `children = "checked"
		rule = [
		{ program = "git", args = ["status"], decision = "allow" }, { program = "/usr/bin/git", args = ["log"], decision = "allow" },
		{ program = "python3", decision = "allow" }, { program = "ls", decision = "allow" }, { program = "rbash", decision = "allow" },
		{ program = "awk", decision = "allow" }, { program = "linked", decision = "allow" }, { program = "./build.sh", decision = "allow" }]`)
	expectChildren(t, p, Allow, `/usr/bin/git git status ¦ /tmp/x>/usr/bin/git x status ¦ /usr/lib/git-core/git git status ¦ /usr/bin/git git-status
		/usr/bin/git git log ¦ /usr/bin/python3.11 python3.11 ¦ /workspace/.venv/bin/python>/usr/bin/python3.11 python ¦ /usr/bin/ls ls
		/usr/bin/rbash rbash ¦ /usr/bin/awk awk ¦ /workspace/./build.sh x ¦ /workspace/a/../build.sh>/workspace/build.sh x`)
	expectChildren(t, p, Deny, `/workspace/git git status ¦ /tmp/git-core/git git status ¦ /usr/bin/git git-push status ¦ /usr/bin/git git-push log
		/usr/bin/git git -C x status ¦ /usr/lib/git-core/git-daemon git status ¦ /usr/lib/git-core/git-daemon git-status
		/usr/bin/ls rm ¦ /usr/bin/busybox busybox rm ¦ /usr/bin/rbash bash ¦ /usr/bin/curl python3 ¦ /usr/bin/linked linked
		/usr/bin/git -git-status push ¦ /usr/bin/git git-status/ push ¦ /tmp/l/../../workspace/build.sh>/usr/bin/curl x ¦ /usr/local/bin/python3 python3`)

	script := childOf("/workspace/build.sh build.sh")
	for interpreter, want := range map[string]Decision{"/usr/bin/python3": Allow, "/usr/bin/sh": Deny} {
		script.Interpreter = new(childOf(interpreter + " " + path.Base(interpreter) + " ./build.sh"))
		if v := p.DecideChild(script, machine()); v.Decision != want {
			t.Errorf("a script for %s: %+v", interpreter, v)
		}
	}
}

func TestUnlistedChildren(t *testing.T) {
	for _, want := range []Decision{Deny, Ask, Allow} {
		p := mustLoad(t, "children = 'checked'\nunlisted_children = '"+want.String()+"'")
		expectChildren(t, p, want, "/usr/bin/cc cc")
		expectChildren(t, Stricter(develop(), p), want, "/usr/bin/cc cc")
		expectChildren(t, Stricter(mustLoad(t, restricting), p), min(want, Ask), "/usr/bin/git git push")
		first := childOf("/usr/bin/cc cc")
		if first.First = true; p.DecideChild(first, machine()).Decision != Deny {
			t.Errorf("%v holds for a first command", want)
		}
	}
	expectChildren(t, develop(), Deny, "/usr/bin/cat cat")
}

func TestOneYesServesTheSameQuestion(t *testing.T) {
	p := mustLoad(t, strings.Replace(restricting, "rule = [", `shell = true
		rule = [{ program = "npm", decision = "allow" },`, 1))
	for _, c := range []struct {
		line, child string
		covered     bool
	}{
		{"git push origin", "/usr/lib/git-core/git git-push origin", true},
		{"git push origin", "/usr/lib/git-core/git git send-pack elsewhere", false},
		{"git send-pack x", "/usr/bin/git git send-pack x", true},
		{"git send-pack x", "/usr/bin/git git send-pack y", false},
		{"git push origin", "/usr/bin/git git push other", false},
		{"git send-pack x", "/usr/bin/git git push", false},
		{"npm publish", "/usr/bin/node node /usr/bin/npm publish", true},
		{"cd x && git push origin", "/usr/bin/git git push origin", true},
		{"git push $r main", "/usr/bin/git git push -f origin main", true},
		{"git push $r main", "/usr/bin/git git push main", true},
		{"git push $r main", "/usr/bin/git git push origin domain", false},
		{"git push origin fix/$n", "/usr/bin/git git push origin fix/1", true},
		{"git push origin fix/$n", "/usr/bin/git git push origin main", false},
		{"npm publish; git $x", "/usr/bin/git git push", false},
		{"npm publish", "/usr/bin/git git send-pack", false},
	} {
		yes, later := p.DecideLine(c.line, machine()).Questions, p.DecideChild(childOf(c.child), machine())
		if later.Decision != Ask || later.AnsweredBy(yes) != c.covered {
			t.Errorf("%s, then %s: %q, then %+v", c.line, c.child, yes, later)
		}
	}
	below := p.DecideChild(childOf("/usr/bin/git git push origin"), machine()).Below()
	for child, covered := range map[string]bool{
		"/usr/lib/git-core/git git send-pack --stateless-rpc": true, "/usr/bin/git git push origin": true, "/usr/bin/git git push other": false,
	} {
		if p.DecideChild(childOf(child), machine()).AnsweredBy(below) != covered {
			t.Errorf("%s, started by a push that was approved: want %v", child, covered)
		}
	}
}

func TestChangesToCheckedChildren(t *testing.T) {
	const checked, allow = "children = 'checked'\n", "unlisted_children = 'allow'\n"
	const noCurl, dash = "[[rule]]\nprogram = 'curl'\ndecision = 'deny'\n", "[[rule]]\nprogram = 'dash'\ndecision = 'allow'\n"
	for _, c := range [][3]string{
		{checked, "", "children: checked → listed"},
		{checked, "children = 'any'", "children: checked → any"},
		{"", checked + allow, "children: listed → checked"},
		{"", checked, ""},
		{"children = 'any'", checked + allow, ""},
		{checked, checked + allow, "unlisted_children: deny → allow"},
		{checked + "pipelines = true\nglobs = true", checked + "shell = true", "shell: false → true"},
		{checked + allow + noCurl, checked + allow, "curl: deny → allow"},
		{checked + noCurl + dash, checked + dash, "curl under another name: deny → allow"},
		{checked + allow, checked + allow + noCurl, ""},
		{restricting, restricting, ""},
	} {
		var got []string
		for _, d := range mustLoad(t, c[1]).Beyond(mustLoad(t, c[0])) {
			got = append(got, d.String())
		}
		if strings.Join(got, "; ") != c[2] {
			t.Errorf("from %q to %q: got %q, want %q", c[0], c[1], got, c[2])
		}
	}
	for _, text := range []string{"shell = true", allow, checked + "shell = true\nglobs = false"} {
		if _, err := loadFiles(map[string]string{"/p/mine.toml": text}); err == nil {
			t.Errorf("%q loads", text)
		}
	}
}

func BenchmarkDecideChild(b *testing.B) {
	p, env := codingAgent(), Environment{}.Cached()
	child := Child{Path: "/usr/bin/as", File: "/usr/bin/x86_64-linux-gnu-as", Argv: []string{"as", "--64", "-o", "a.o", "a.s"}}
	for b.Loop() {
		p.DecideChild(child, env)
	}
}
