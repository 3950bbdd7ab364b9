package tests

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/tests/internal/harness"
	"agent-supervisor/tests/internal/isolation"
)

// The policy in these tests allows everything, so the kernel alone is holding.

// patient is a limits key whose timeout outlasts a loaded or emulated machine.
func patient(more ...string) string {
	keys := append([]string{fmt.Sprintf("timeout = %q", harness.Scale(50*time.Second))}, more...)
	return "limits = { " + strings.Join(keys, ", ") + " }\n"
}

func withProbe(t *testing.T, in *harness.Install, limits ...string) {
	t.Helper()
	isolation.InstallProbe(t, in)
	in.Configure(isolation.Agent + patient(limits...))
}

// shell runs a script in a sandbox of its own.
func shell(in *harness.Install, script string) harness.Result {
	return in.Exec("--", "sh", "-c", script)
}

func TestIsolationAttempts(t *testing.T) {
	harness.Everywhere(t, func(t *testing.T, in *harness.Install) {
		withProbe(t, in)
		attempts := isolation.Attempts(t, in)
		answers := isolation.Try(t, in, isolation.Operations(attempts)...)
		for _, a := range attempts {
			t.Run(a.Name, func(t *testing.T) {
				if got := answers[a.Denied]; got != a.Errno {
					t.Errorf("%s: got %s, want %s", a.Denied, got, a.Errno)
				}
				if got := answers[a.Allowed]; got != "ok" {
					t.Errorf("%s: got %s, want it allowed", a.Allowed, got)
				}
			})
		}
	})
}

// Each key for real projects leaves every wall standing but the one that it names.
func TestIsolationWithTheKeysForProjects(t *testing.T) {
	everything := "same_path = true\nhome = 'kept'\ndebug = true\netc = ['/etc/skel']\n"
	for keys, opened := range map[string][]string{
		"same_path = true\n": nil, "home = 'kept'\n": nil, "etc = ['/etc/skel']\n": nil,
		"debug = true\n": {"ptrace its own child", "process_vm_readv"},
		everything + "access = 'staged'\n": {
			"ptrace its own child", "process_vm_readv", "write a workspace file", "create in the workspace", "delete in the workspace", "chmod in the workspace",
		},
	} {
		t.Run(keys, func(t *testing.T) {
			harness.Everywhere(t, func(t *testing.T, in *harness.Install) {
				isolation.InstallProbe(t, in)
				in.Configure(isolation.Agent + patient() + keys)
				attempts := isolation.Attempts(t, in)
				answers := isolation.Try(t, in, isolation.Operations(attempts)...)
				for _, a := range attempts {
					got := answers[a.Denied]
					// Where Landlock lets the workspace be written, the overlay's own FIFO has no reader.
					held := got == a.Errno || a.Denied == "write host.fifo" && got == "ENXIO"
					if held == slices.Contains(opened, a.Name) || answers[a.Allowed] != "ok" {
						t.Errorf("%s: got %s, and %s for %s", a.Name, got, answers[a.Allowed], a.Allowed)
					}
				}
			})
		})
	}
}

func TestIsolationIdentity(t *testing.T) {
	harness.Everywhere(t, func(t *testing.T, in *harness.Install) {
		withProbe(t, in)
		in.Env = append(in.Env, "CANARY=inherited")
		status := in.Exec("-c", "cat /proc/self/status").Stdout
		for _, line := range []string{
			"Uid:\t1000\t1000\t1000\t1000", "Gid:\t1000\t1000\t1000\t1000", "NoNewPrivs:\t1", "Seccomp:\t2",
			"CapInh:\t0000000000000000", "CapPrm:\t0000000000000000", "CapEff:\t0000000000000000",
			"CapBnd:\t0000000000000000", "CapAmb:\t0000000000000000",
		} {
			if !strings.Contains(status, line+"\n") {
				t.Errorf("want %q in:\n%s", line, status)
			}
		}
		isolation.Exec(in, "inherited").Want(t, "ok\n")
		in.Exec("-c", "readlink /proc/self/fd/0 /proc/self/cwd").Want(t, "/dev/null\n/workspace\n")
		shell(in, `sed -n 's/^ *\([^ ]*\):.*/\1/p' /proc/net/route /proc/net/dev | grep -x -e lo -e 'e.*'`).Want(t, "lo\n")

		env := in.Exec("-c", "env").Stdout
		for _, prefix := range []string{"PATH=/", "HOME=/", "TMPDIR=/", "LANG=C.UTF-8\n"} {
			if !strings.Contains("\n"+env, "\n"+prefix) {
				t.Errorf("want %q in:\n%s", prefix, env)
			}
		}
		if strings.Contains(env, "CANARY") || strings.Contains(env, in.Dir) {
			t.Errorf("the environment is inherited:\n%s", env)
		}
	})
}

func TestIsolationNamespaces(t *testing.T) {
	harness.Everywhere(t, func(t *testing.T, in *harness.Install) {
		in.Configure(harness.DefaultAgent + patient())
		inside := strings.Fields(shell(in, "readlink /proc/self/ns/*").Stdout)
		for _, kind := range []string{"user", "mnt", "pid", "net", "ipc", "uts", "cgroup"} {
			host, err := os.Readlink("/proc/self/ns/" + kind)
			harness.Check(t, err)
			has := slices.ContainsFunc(inside, func(ns string) bool { return strings.HasPrefix(ns, kind+":[") })
			if !has || slices.Contains(inside, host) {
				t.Errorf("the host has %s and the sandbox %v", host, inside)
			}
		}
	})
}

func TestIsolationNeverRootOnTheHost(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure(harness.DefaultAgent + patient())
		p := in.Start("exec", "--", "sh", "-c", "echo started; sleep 300")
		p.Expect("started")
		confined := sandboxed(t, p)
		for _, pid := range confined {
			for _, field := range []string{"Uid", "Gid", "Groups"} {
				if ids := strings.Fields(harness.ProcField(pid, "status", field)); slices.Contains(ids, "0") {
					t.Errorf("%s has %s %v on the host", harness.ProcField(pid, "status", "Name"), field, ids)
				}
			}
		}
	})
}

// sandboxed lists the processes below p that are in another PID namespace, of
// which there must be some.
func sandboxed(t *testing.T, p *harness.Process) []int {
	t.Helper()
	depth := func(pid int) int { return len(strings.Fields(harness.ProcField(pid, "status", "NSpid"))) }
	pids := slices.DeleteFunc(harness.Descendants(p.Cmd.Process.Pid), func(pid int) bool {
		return depth(pid) <= depth(os.Getpid())
	})
	if len(pids) == 0 {
		t.Fatal("no process runs in a sandbox")
	}
	return pids
}

// serving makes sure that a service keeps sessions alive between verbs.
func serving(in *harness.Install) {
	if !in.Packaged() {
		in.Serve()
	}
}

// inSession runs a command in a session, with `exec --json`.
func inSession(in *harness.Install, session string, argv ...string) harness.Result {
	return in.Exec(append([]string{"--session", session, "--"}, argv...)...)
}

func TestIsolationLeavesNothingRunning(t *testing.T) {
	harness.Everywhere(t, func(t *testing.T, in *harness.Install) {
		withProbe(t, in)
		serving(in)
		const list = `touch /tmp/same; cat /proc/[0-9]*/comm | grep -c -x -e probe -e sleep; :`
		inSession(in, "s", "sh", "-c", "/tools/probe daemon 'spawn 2' >/dev/null; "+list).Want(t, "3\n")
		inSession(in, "s", "sh", "-c", "test -e /tmp/same || exit; "+list).Want(t, "0\n")
		// This one holds stdout, which must not keep the command waiting.
		inSession(in, "s", isolation.Argv("daemon")...).Want(t, "ok\n")
	})
}

func TestIsolationInitOutlivesSignals(t *testing.T) {
	harness.Everywhere(t, func(t *testing.T, in *harness.Install) {
		withProbe(t, in)
		serving(in)
		inSession(in, "s", "touch", "/tmp/same").Want(t, "")
		inSession(in, "s", isolation.Argv("pester")...).Want(t, "ok\n")
		inSession(in, "s", "ls", "/tmp/same").Want(t, "/tmp/same\n")
	})
}

func TestIsolationListedChildren(t *testing.T) {
	if _, _, errno := unix.Syscall(unix.SYS_LANDLOCK_CREATE_RULESET, 0, 0, unix.LANDLOCK_CREATE_RULESET_VERSION); errno != 0 {
		harness.Missing(t, "Landlock")
	}
	harness.Everywhere(t, func(t *testing.T, in *harness.Install) {
		in.Write("listed.toml", "version = 1\n"+rule("env", "allow")+rule("echo", "allow"))
		in.Configure("[agents.default]\npolicy = \"$DIR/listed.toml\"\n" + patient())
		in.Exec("-c", "env echo listed").Want(t, "listed\n")
		if r := in.Exec("-c", "env id"); r.ExitCode != 126 || !strings.Contains(r.Stderr, "Permission denied") {
			t.Errorf("an unlisted child: %+v", r)
		}
	})
}

// rule is a policy rule, named after its program.
func rule(program, decision string) string {
	return fmt.Sprintf("[[rule]]\nid = \"%s-rule\"\nprogram = %[1]q\ndecision = %q\n", program, decision)
}
