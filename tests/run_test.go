package tests

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"agent-supervisor/tests/internal/harness"
	"agent-supervisor/tests/internal/isolation"
)

// aloneAndServed runs a test under a policy that allows everything.
func aloneAndServed(t *testing.T, more string, test func(t *testing.T, in *harness.Install)) {
	harness.EachWay(t, func(t *testing.T, start func(*harness.Install)) {
		in := harness.NewUser(t)
		isolation.InstallProbe(t, in)
		in.Configure(isolation.Agent + more)
		start(in)
		test(t, in)
	})
}

func TestRunGivesATerminal(t *testing.T) {
	aloneAndServed(t, "env = { PS1 = \"ready> \" }\n", func(t *testing.T, in *harness.Install) {
		term := in.Terminal("run", "--", "bash", "--norc", "--noediting")
		answers := func(line, want string) {
			t.Helper()
			term.Expect("ready> ")
			term.Type(line + "\r")
			term.Expect(want)
		}
		answers("tty; echo $TERM; stty size", "/dev/pts/0\r\nxterm\r\n24 80\r\n")
		harness.Check(t, pty.Setsize(term.PTY, &pty.Winsize{Rows: 50, Cols: 120}))
		answers(`until [ "$(stty size)" != "24 80" ]; do sleep 0.01; done; stty size`, "50 120\r\n")

		answers("sh -c 'echo $((6*7)); exec sleep 600'", "42\r\n")
		term.Type("\x1a")
		term.Expect("Stopped")
		answers("bg; jobs", "Running")
		answers("kill %1; sh -c 'echo $((7*7)); exec sleep 600'", "49\r\n")
		term.Type("\x03")
		answers("echo code $?", "code 130")
		answers("/tools/probe 'call tiocsti'", "EPERM")
		answers("exit 3", "exit")
		term.Wait().WantCode(t, 3)
		wantCooked(t, term)
	})
}

func wantCooked(t *testing.T, term *harness.Terminal) {
	t.Helper()
	modes, err := unix.IoctlGetTermios(int(term.PTY.Fd()), unix.TCGETS)
	if harness.Check(t, err); modes.Lflag&unix.ECHO == 0 || modes.Lflag&unix.ICANON == 0 {
		t.Errorf("the terminal was left raw: %+v", modes)
	}
}

func TestRunAsksFirst(t *testing.T) {
	in := harness.New(t)
	in.Configure("")
	term := in.Terminal("run", "--", "head", "-n", "1")
	term.Expect("[y/a/N] ")
	term.Type("y\n")
	harness.WaitFor(t, "the start", func() bool { return len(eventsNamed(in, "started")) == 1 })
	term.Type("typed\n")
	term.Expect("typed\r\n")
	term.Wait().WantCode(t, 0)

	term = in.Terminal("run", "--", "cat")
	term.Expect("[y/a/N] ")
	term.Type("n\n")
	term.Wait().WantCode(t, 126)
	harness.WantAll(t, in.Terminal("run", "--yes", "--", "bash").Wait().WantCode(t, 126).Stdout, "denied")
	in.Run("run").WantCode(t, 125).WantError(t, "name a program")
}

// The test plays the terminal, which answers a query after the program is gone.
func TestRunCannotTypeThroughTheTerminal(t *testing.T) {
	in := harness.New(t)
	in.Write("caller", `"$@" run -- printf '\033[21t'; echo back; read -r line; echo "read <$line>"`)
	supervisor := in.Binary
	in.Binary = "/bin/sh"
	term := in.Terminal("caller", supervisor)
	term.Expect("\x1b[21t")
	term.Expect("\x1b[5n")
	term.Type("\x1b]linjected\r\x1b\\\x1b[0n")
	term.Expect("back")
	term.Type("typed\n")
	term.Expect("read <typed>")
}

func TestRunHasNoLimitOnTimeOrOutput(t *testing.T) {
	aloneAndServed(t, "limits = { timeout = \"50ms\", output = \"1KiB\" }\n", func(t *testing.T, in *harness.Install) {
		input := strings.Repeat("\x1b\xff line\n", 10_000)
		in.RunInput(input, "run", "--", "sh", "-c", "sleep 0.3; cat; exit 4").Want(t, 4, input)
		in.Run("exec", "-c", "sleep 5").WantCode(t, 124)
		harness.WantAll(t, eventsNamed(in, "started")[0].Line, "long_lived")
	})
}

func TestRunEndsWithItsTerminal(t *testing.T) {
	in := harness.New(t)
	p := in.Start("run", "--", "sh", "-c", "echo started; sleep 600")
	p.Expect("started")
	confined := sandboxed(t, p)
	p.Signal(syscall.SIGHUP)
	p.Wait()
	waitGone(t, confined)
	harness.WantAll(t, eventsNamed(in, "result")[0].Reason, "cancelled")
}

func TestRunEndsWhenItsRightsAreTakenAway(t *testing.T) {
	const mount = "mounts = [{ source = \"$DIR/documents\", target = \"/documents\" }]\n"
	for name, revoke := range map[string]func(*harness.Install){
		"mount": func(in *harness.Install) { in.Configure(harness.DefaultAgent) },
		"rule":  func(in *harness.Install) { in.Write("allow-all.toml", harness.AllowAll+rule("cat", "ask")) },
	} {
		t.Run(name, func(t *testing.T) {
			in := harness.New(t)
			in.Mkdir("documents")
			in.Configure(harness.DefaultAgent + mount)
			in.Serve()
			cmd := in.Command("run", "--", "cat")
			stdin, err := cmd.StdinPipe()
			harness.Check(t, err)
			p := in.StartCommand(cmd)
			for _, word := range []string{"before", "after"} {
				_, err := fmt.Fprintln(stdin, word)
				harness.Check(t, err)
				p.Expect(word)
				in.Run("reload").WantCode(t, 0)
			}
			revoke(in)
			in.Run("reload").WantCode(t, 0)
			p.Wait().WantCode(t, 125).WantError(t, "the configuration changed")
		})
	}
}

func TestExecOutputCannotDriveATerminal(t *testing.T) {
	in := harness.New(t)
	args := []string{"exec", "--", "printf", `\033[2Jé\n`}
	unwarned(in.Terminal(args...).Wait()).Want(t, 0, `\x1b[2Jé`+"\r\n")
	in.Run(args...).Want(t, 0, "\x1b[2Jé\n")
}
