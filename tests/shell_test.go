package tests

import (
	"slices"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// withShell makes an installation whose policy has a shell, and lists no bash.
func withShell(t *testing.T) *harness.Install {
	in := harness.NewUser(t)
	in.Write("shell.toml", "version = 1\nchildren = 'checked'\nunlisted_children = 'allow'\nshell = true\n"+
		rule("cat", "allow")+rule("ls", "allow")+rule("sh", "allow")+rule("sleep", "allow")+rule("touch", "ask")+rule("mkdir", "ask")+rule("rm", "deny"))
	in.Write("workspace/sub/file", "text\n")
	in.Write("workspace/startup", "echo read a start-up file\n")
	in.Configure("[agents.default]\npolicy = 'shell.toml'\nworkspace = 'workspace'\naccess = 'staged'\nenv = { BASH_ENV = '/workspace/startup' }\n")
	return in
}

func TestShellLinesRun(t *testing.T) {
	in := withShell(t)
	for line, want := range map[string]string{
		"cd sub && cat file 2>&1 | cat":                   "text\n",
		"for n in 1 2; do echo $n$(ls sub); done":         "1file\n2file\n",
		"cat >new <<'E'\n$(rm x)\nE\ncat new; echo {a,b}": "$(rm x)\na b\n",
		"c=cat; $c sub/file; sh -c 'id -u'":               "text\n1000\n",
	} {
		in.Run("exec", "-c", line).Want(t, 0, want)
	}
	in.Run("exec", "-c", "ls >/dev/null; exit 7").Want(t, 7, "")

	for _, line := range []string{"echo ran >mark; rm sub/file", "echo ran >mark; id", "echo ran >mark; touch x", "echo ran >mark; ls 'x"} {
		in.Run("exec", "-c", line).Want(t, 126, "")
	}
	// What shows only at run time is a first command too.
	for _, line := range []string{"c=rm; $c sub/file", "c=id; $c", "c=id; ($c)", "eval id", "c=id; exec $c", "c=touch; $c x", "c=bash; $c -c :"} {
		in.Run("exec", "-c", line).WantError(t, "Permission denied")
	}
	in.Run("exec", "-c", "ls . sub").Want(t, 0, ".:\nnew\nstartup\nsub\n\nsub:\nfile\n")

	harness.WantAll(t, in.Run("policy", "explain", "-c", "cd sub && touch $f; rm x").Stdout, "decision  deny", "touch '$f'\n          ask by rule", "rm x\n          deny by rule")
	harness.WantAll(t, in.Run("policy", "explain", "--json", "-c", "ls && cat x").Stdout, `"stages":[["ls"],["cat","x"]]`)
}

func TestALineAsksOnce(t *testing.T) {
	in := withShell(t)
	const line = "mkdir d && for f in a b; do touch d/$f; done; ls d | cat"
	term := in.Terminal("exec", "-c", line)
	term.Expect(line)
	term.Expect(prompt)
	term.Type("y\n")
	if screen := term.Wait().WantCode(t, 0).Stdout; strings.Count(screen, prompt) != 1 || !strings.Contains(screen, "\na\r\nb\r\n") {
		t.Errorf("the screen: %q", screen)
	}

	term = in.Terminal("exec", "-c", "touch shown; c=touch; $c hidden")
	term.Expect(prompt)
	term.Type("y\n")
	term.Expect("touch hidden")
	term.Expect(prompt)
	term.Type("n\n")
	term.Wait().WantCode(t, 126)
	in.Run("exec", "-c", "ls").Want(t, 0, "d\nshown\nstartup\nsub\n")
}

func TestAQuestionInTheMiddleOfACommand(t *testing.T) {
	for _, verb := range [][]string{{"exec", "-i"}, {"run"}} {
		t.Run(verb[0], func(t *testing.T) {
			in := withShell(t)
			start := func(script string) *harness.Terminal {
				return in.Terminal(slices.Concat(verb, []string{"--", "sh", "-c", script})...)
			}
			// Keys before the question are no answer, and the answer is not the command's input.
			for i, c := range [][2]string{{"", "refused"}, {"y", "made"}} {
				answer, want := c[0], c[1]
				term := start(`echo ready; read a; (sleep 0.3; echo mean$a) & touch x && echo made || echo refused; wait; read b; echo "got <$b>"`)
				term.Expect("ready")
				term.Type("while\ry")
				term.Expect(prompt)
				harness.WaitFor(t, "output behind the question", func() bool {
					return strings.Count(in.Run("audit", "list", "--json", "--event", "result").Stdout, `"command":"sleep 0.3"`) > i
				})
				term.Type(answer + "\r")
				term.Expect(want)
				term.Type("later\r")
				term.Expect("later>")
				screen := term.Wait().WantCode(t, 0).Stdout
				_, open, _ := strings.Cut(screen, prompt+" ")
				if !strings.HasPrefix(open, answer+"\r\n") || !strings.Contains(screen, "meanwhile") {
					t.Errorf("output ran into the question: %q", screen)
				}
			}

			// A question goes away with the process that it is about.
			term := start(`touch y & sleep 1; kill -9 $!; wait; echo gone$?; read a; echo "got <$a>"`)
			term.Expect("gone0")
			term.Type("y\r")
			term.Expect("got <y>")
			term.Wait().WantCode(t, 0)
		})
	}
}

func TestTheTerminalCannotBeMadeToAnswer(t *testing.T) {
	in := withShell(t)
	term := in.Terminal("run", "--", "sh", "-c", `printf '\033[21t'; touch x; echo code $?`)
	term.Expect("\x1b[5n")
	term.Type("y\r\x1b[0n")
	term.Expect(prompt)
	term.Type("y\x03")
	term.Expect("code 126")
}
