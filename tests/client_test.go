package tests

import (
	"debug/elf"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

const noFullBinary = "cannot start the full binary"

// loneClient has no full binary to hand over to, so whatever works is its own work.
func loneClient(t *testing.T, in *harness.Install) string {
	return in.CopyProgram(harness.Client(t), "lone/supervisor-client")
}

// A clientCase uses the command line, and says how that must end.
type clientCase struct {
	name string
	use  func(in *harness.Install) harness.Output
	code int
	says string // on either stream
}

func withArgs(code int, says string, args ...string) clientCase {
	return clientCase{fmt.Sprintf("%.60q", args), func(in *harness.Install) harness.Output { return in.Run(args...) }, code, says}
}

var differsByRun = regexp.MustCompile(`("id":"|approve )[0-9a-z]{16}|"duration_ms":[0-9.e+-]+`)

// wantSame takes each case through the full binary and a client, which must give the same.
func wantSame(t *testing.T, in *harness.Install, client string, cases ...clientCase) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			seen := func(in *harness.Install) string {
				out := c.use(in.For(t)).WantCode(t, c.code)
				return differsByRun.ReplaceAllString("stdout: "+out.Stdout+"\nstderr: "+out.Stderr, "")
			}
			full, small := seen(in), seen(in.With(client))
			if full != small || !strings.Contains(small, c.says) {
				t.Errorf("want the same, with %q. The full binary gave\n%.2000s\nand the client\n%.2000s", c.says, full, small)
			}
		})
	}
}

func signalled(sig syscall.Signal, code int) clientCase {
	return clientCase{sig.String(), func(in *harness.Install) harness.Output {
		p := in.Start("exec", "--session", "s", "--", "sh", "-c", "echo started; exec sleep 600")
		p.Expect("started")
		p.Signal(sig)
		return p.Wait()
	}, code, "started"}
}

func TestClientServesExec(t *testing.T) {
	in := mixed(t, patient(`output = "8MiB"`)+"[agents.other]\nenv = { WHO = \"the other\" }\npolicy = \"mixed.toml\"\n"+unattended)
	in.Serve()
	inS := func(code int, says string, args ...string) clientCase {
		return withArgs(code, says, append([]string{"exec", "--session", "s"}, args...)...)
	}
	large := strings.Repeat("0123456789\x00\xff\n", 20_000)
	wantSame(t, in, loneClient(t, in),
		withArgs(0, "a b", "exec", "-c", "printf 'a b'"),
		withArgs(0, "the other", "--json", "--config="+in.Config, "exec", "--agent", "other", "printenv", "WHO"),
		withArgs(125, "nobody", "exec", "--agent=nobody", "true"),
		withArgs(125, `"status":"error"`, "exec", "--json", "--agent=nobody", "true"),
		inS(3, "out\n\nstderr: err", "--", "sh", "-c", "echo out; echo err >&2; exit 3"),
		inS(0, "-i --json", "printf", "%s %s", "-i", "--json"),
		inS(0, "\xff\x1b", "printf", `\377\033`),
		inS(126, "not valid UTF-8", "printf", "\xff"),
		inS(0, `"stdout":"\u001b\u202e<"`, "--json", "printf", "\x1b\u202e<"),
		inS(126, "denied", "-c", "rm x"),
		inS(126, `"status":"denied"`, "--json", "-y", "-c", "rm x"),
		inS(126, "declined", "--command", "echo asked"),
		inS(0, "asked", "--yes", "--command=echo asked"),
		inS(127, "not installed", "no-such-program"),
		inS(1, "supervisor: ", "touch", "/usr/x"),
		inS(125, "over 4MiB", append([]string{"true"}, slices.Repeat([]string{strings.Repeat("\x01", 100_000)}, 8)...)...),
		clientCase{"input", func(in *harness.Install) harness.Output {
			return in.RunInput(large, "exec", "--session", "s", "-i", "cat")
		}, 0, large},
		clientCase{"input that was not asked for", func(in *harness.Install) harness.Output {
			return in.RunInput("unread", "exec", "--session", "s", "wc", "-c")
		}, 0, "0\n"},
		clientCase{"a closed output", func(in *harness.Install) harness.Output {
			closed, output, err := os.Pipe()
			harness.Check(t, err)
			defer output.Close()
			harness.Check(t, closed.Close())
			cmd := in.Command("exec", "--session", "s", "yes")
			cmd.Stdout = output
			return in.StartCommand(cmd).Wait()
		}, 141, ""},
		clientCase{"here", func(in *harness.Install) harness.Output {
			in.Write("project/file", "in the project")
			cmd := in.Command("exec", "--here", "--preset", "develop", "cat", "file")
			cmd.Dir = in.Path("project")
			return in.StartCommand(cmd).Wait()
		}, 0, "in the project"},
		signalled(syscall.SIGINT, 130), signalled(syscall.SIGTERM, 130), signalled(syscall.SIGHUP, -1),
	)
}

func TestClientOnATerminal(t *testing.T) {
	in := mixed(t, patient())
	in.Serve()
	typing := func(keys string, code int, says string) clientCase {
		return clientCase{fmt.Sprintf("%q", keys), func(in *harness.Install) harness.Output {
			return answer(in, keys, "exec", "--session", "s", "-c", `echo -e 'r\x61n\e[2J'`)
		}, code, says}
	}
	wantSame(t, in, loneClient(t, in), typing("y\n", 0, `ran\x1b[2J`), typing("n\n", 126, "declined"))
}

func TestClientLosesTheService(t *testing.T) {
	in := mixed(t, patient())
	wantSame(t, in, harness.Client(t), clientCase{"and does not try again", func(verbs *harness.Install) harness.Output {
		s := in.Serve()
		p := verbs.Start("exec", "sh", "-c", "echo started; exec sleep 600")
		p.Expect("started")
		s.Kill()
		return p.Wait()
	}, 125, "stdout: started\n\nstderr: supervisor: the service went away"})
	in.Exec("true").Want(t, "") // which clears what the killed service left
}

func TestClientHandsOver(t *testing.T) {
	in := mixed(t, patient())
	handsOver := func(cases ...clientCase) {
		wantSame(t, in, harness.Client(t), cases...)
		lone := in.With(loneClient(t, in))
		for _, c := range cases {
			c.use(lone).Want(t, 125, "").WantError(t, noFullBinary)
		}
	}
	handsOver(clientCase{"no service", func(in *harness.Install) harness.Output {
		return in.RunInput("all of the input", "exec", "-i", "cat")
	}, 0, "all of the input"})
	in.Serve()
	misspelt := in.Write("misspelt.toml", "stat_dir = \"elsewhere\"\n")
	handsOver(
		withArgs(0, "version", "--version"),
		withArgs(0, "Usage", "exec", "--help"),
		withArgs(1, "unknown command", "exe", "true"),
		withArgs(125, "unknown flag", "exec", "--sesion", "s", "true"),
		withArgs(125, "give one command", "exec", "-c", "true", "true"),
		withArgs(125, "needs --here", "exec", "--preset", "develop", "true"),
		withArgs(125, "there is no configuration", "exec", "--config", "missing.toml", "true"),
		withArgs(125, "stat_dir", "exec", "--config", misspelt, "true"),
		withArgs(126, "denied", "exec", "-yc", "rm x"),
	)
	denials := slices.DeleteFunc(in.Audit(), func(r harness.Record) bool { return r.Command != "rm x" })
	if len(denials) != 2 {
		t.Errorf("want one record for each binary, got %v", denials)
	}
}

func TestClientFindsTheFullBinaryByItsOwnPath(t *testing.T) {
	in := harness.NewUser(t)
	planted := in.Write("planted/supervisor", "#!/bin/sh\necho planted\n")
	harness.Check(t, os.Chmod(planted, 0o755))
	in.Env = append(in.Env, "PATH="+filepath.Dir(planted))
	lone, beside := loneClient(t, in), in.Path("lone/supervisor")
	in.With(lone).Run("--version").Want(t, 125, "").WantError(t, noFullBinary, beside)

	// A link to the client does not move it.
	harness.Check(t, os.Symlink(lone, in.Path("planted/supervisor-client")))
	in.With(in.Path("planted/supervisor-client")).Run("--version").Want(t, 125, "").WantError(t, beside)

	harness.Check(t, os.Symlink(lone, beside))
	in.With(lone).Run("--version").Want(t, 125, "").WantError(t, "not a regular file")

	harness.Check(t, os.Rename(planted, beside))
	in.With(lone).Run("--version").Want(t, 0, "planted\n")
	if os.Getuid() == 0 {
		harness.Check(t, os.Chown(beside, harness.UnusedID(in.UID+1), -1))
		in.With(lone).Run("--version").Want(t, 125, "").WantError(t, "belongs to uid")
	}
}

func TestClientIsStaticAndLight(t *testing.T) {
	file, err := elf.Open(harness.Client(t))
	harness.Check(t, err)
	defer file.Close()
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		t.Error("the client needs a loader")
	}
	out, err := exec.Command("go", "list", "-deps", "agent-supervisor/cmd/supervisor-client").Output()
	harness.Check(t, err)
	for _, pkg := range strings.Fields(string(out)) {
		if slices.Contains([]string{"net/http", "crypto/tls", "regexp", "agent-supervisor/internal/config", "agent-supervisor/internal/core"}, pkg) {
			t.Errorf("the client depends on %s, which every command would wait for", pkg)
		}
	}
}

// Units and AppArmor profiles that people copied from the first release name
// bin/supervisor, so the service must come up through it, as the same process.
func TestInstalledLayout(t *testing.T) {
	in := harness.NewUser(t)
	// The script takes its files from a checkout, and the programs from that one's bin.
	checkout, prefix := in.Mkdir("checkout"), in.Path("prefix")
	for _, name := range []string{"packaging", "scripts"} {
		source, err := filepath.Abs("../" + name)
		harness.Check(t, err)
		harness.Check(t, os.Symlink(source, filepath.Join(checkout, name)))
	}
	harness.Check(t, os.Symlink(filepath.Dir(harness.Client(t)), filepath.Join(checkout, "bin")))
	script := func(args ...string) harness.Output {
		cmd := exec.Command("packaging/install", args...)
		cmd.Dir = checkout
		return in.StartCommand(cmd).Wait()
	}
	install := func(action string) { script(action, prefix, "").WantCode(t, 0) }
	install("add")
	in.Binary = prefix + "/bin/supervisor"
	full := prefix + "/libexec/agent-supervisor/supervisor"
	for file, want := range map[string]string{
		"lib/systemd/system/agent-supervisor.service":    "ExecStart=" + in.Binary + " serve",
		"share/systemd/user/agent-supervisor.service":    "ExecStart=" + in.Binary + " serve",
		"share/apparmor/extra-profiles/agent-supervisor": `"` + prefix + `/{bin,libexec/agent-supervisor}/supervisor"`,
	} {
		text, err := os.ReadFile(filepath.Join(prefix, file))
		harness.Check(t, err)
		harness.WantAll(t, string(text), want)
	}
	in.Exec("echo", "alone").Want(t, "alone\n")
	s := in.Serve()
	// A process that is not dumpable shows its program to root alone.
	if program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", s.Cmd.Process.Pid)); program != full && !os.IsPermission(err) {
		t.Errorf("the service is %q (%v), want %s", program, err, full)
	}
	in.Exec("echo", "served").Want(t, "served\n")
	s.Stop().WantCode(t, 0)

	install("remove")
	for _, path := range []string{in.Binary, filepath.Dir(full)} {
		if _, err := os.Lstat(path); !os.IsNotExist(err) {
			t.Errorf("%s is left", path)
		}
	}

	// As a manager of dotfiles leaves ~/.local/bin.
	harness.Check(t, os.Remove(prefix+"/bin"))
	harness.Check(t, os.Symlink(in.Mkdir("dotfiles/bin"), prefix+"/bin"))
	install("add")
	in.Exec("echo", "linked").Want(t, "linked\n")
	wantProfile := func(root, program string) {
		profile, err := os.ReadFile(root + "/share/apparmor/extra-profiles/agent-supervisor")
		harness.Check(t, err)
		harness.WantAll(t, string(profile), `"`+program+`"`)
	}
	wantProfile(prefix, in.Path("dotfiles/bin/supervisor"))

	// A profile names where links lead, as seen from within DESTDIR.
	harness.Check(t, os.Symlink(filepath.Base(in.Mkdir("real")), in.Path("link")))
	script("add", "/link", in.Dir).WantCode(t, 0)
	wantProfile(in.Path("real"), "/real/{bin,libexec/agent-supervisor}/supervisor")

	harness.WantAll(t, script("add", "/", prefix).WantCode(t, 1).Stderr, "leads out of")
	harness.WantAll(t, script("add", in.Path("a@b"), "").WantCode(t, 1).Stderr, "as a pattern")
	if _, err := os.Lstat(in.Path("a@b")); !os.IsNotExist(err) {
		t.Error("a refused installation left files")
	}
}
