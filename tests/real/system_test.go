package real

import (
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestSystemFilesAnswerAsOnTheHost(t *testing.T) {
	need(t, "python3", "fc-match", "lscpu")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure(staged)
		const script = `getent services https; getent protocols tcp; id -u root; fc-match sans; lscpu | grep '^CPU(s)'
			python3 -c 'import mimetypes; print(mimetypes.guess_type("a.odt"))'`
		shell(in, script).Want(t, onHost(t, in, script))
		shell(in, "cut -d: -f1 /etc/passwd; cat /etc/hostname").Want(t, "root\nsandbox\nnobody\nsandbox\n")
		shell(in, `for f in /etc/shadow /etc/ssh /etc/machine-id /etc/resolv.conf /etc/ssl/private /etc/maven/settings.xml \
			/etc/pip.conf /sys/class /sys/block /sys/firmware; do if [ -e $f ]; then echo $f; fi; done`).Want(t, "")
	})
}

func TestRuntimesSeeTheSandboxsLimits(t *testing.T) {
	need(t, "javac", "node")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		if in.UID != 0 && !in.Delegate() {
			t.Skip("an ordinary user has no cgroup here")
		}
		in.Configure(harness.DefaultAgent + "limits = { timeout = '2m', memory = '1GiB', cpus = 1 }\n")
		in.Write("workspace/Hi.java", `class Hi { public static void main(String[] a) {
			System.out.println(Runtime.getRuntime().availableProcessors() + " " + (Runtime.getRuntime().maxMemory() < 1<<29)); } }`)
		shell(in, "javac -d /tmp Hi.java; java -cp /tmp Hi; nproc; node -p 'process.constrainedMemory()'").Want(t, "1 true\n1\n1073741824\n")
		r := shell(in, "cd /sys/fs/cgroup; for f in pids.max pids/pids.max; do if [ -e $f ]; then echo max >$f; fi; done")
		wantIn(t, r.Stderr, "Read-only file system")
	})
}

func TestHeadlessChromiumDraws(t *testing.T) {
	need(t, "chromium")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure(staged)
		in.Write("workspace/page.html", `<canvas id=c></canvas><script>document.write(c.getContext("2d").measureText("fonts").width > 10)</script>`)
		r := shell(in, "chromium --headless --no-sandbox --disable-gpu --screenshot=/tmp/page.png --dump-dom page.html; test -s /tmp/page.png")
		if r.ExitCode != 0 || !strings.Contains(r.Stdout, "</script>true") {
			t.Errorf("%+v", r)
		}
	})
}

func TestMatplotlibPlots(t *testing.T) {
	if exec.Command("/usr/bin/python3", "-c", "import matplotlib").Run() != nil {
		harness.Missing(t, "python3-matplotlib")
	}
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure(staged)
		in.Write("workspace/plot.py", `import hashlib, io, matplotlib.pyplot as plt
plt.plot([1, 3, 2]); plt.title("fonts é")
plt.savefig(image := io.BytesIO(), format="png")
print(hashlib.sha256(image.getvalue()).hexdigest())
`)
		const script = "/usr/bin/python3 plot.py"
		shell(in, script).Want(t, onHost(t, in, script))
	})
}

func TestMavenReadsAProject(t *testing.T) {
	need(t, "mvn")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("workspace/pom.xml", "<project><modelVersion>4.0.0</modelVersion><groupId>g</groupId><artifactId>a</artifactId><version>1</version></project>")
		out := runIn(in, "workspace", "exec", "--here", "--yes", "--", "mvn", "--offline", "--batch-mode", "validate").WantCode(t, 0)
		wantIn(t, out.Stdout, "Building a 1", "BUILD SUCCESS")
	})
}

// privateEtc runs the installation's verbs with folders of the test's laid over
// /etc, in a mount namespace of their own.
func privateEtc(t *testing.T, in *harness.Install, args ...string) harness.Output {
	t.Helper()
	const script = `mount -t overlay -o "lowerdir=$0:/etc" overlay /etc && exec setpriv --reuid "$1" --regid "$1" --clear-groups sh -c 'shift; exec "$@"' - "$@"`
	cmd := in.Command(args...)
	cmd.Path, cmd.SysProcAttr.Credential = harness.NeedProgram(t, "unshare"), nil
	cmd.Args = append([]string{"unshare", "--mount", "sh", "-c", script, in.Path("etc"), strconv.Itoa(in.UID)}, cmd.Args...)
	return in.StartCommand(cmd).Wait()
}

func TestEtcShowsOnlyWhatEveryoneCanRead(t *testing.T) {
	if os.Getuid() != 0 {
		t.Skip("only root can lay files over /etc")
	}
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		harness.Check(t, os.Chmod(in.Write("etc/tool/sub/open.conf", "open\n"), 0o644))
		harness.Check(t, os.Chmod(in.Write("etc/tool/shut/inner.conf", "canary"), 0o644))
		harness.Check(t, os.Chmod(in.Path("etc/tool/shut"), 0o750))
		harness.Check(t, os.Symlink(in.Write("canary", "canary"), in.Path("etc/tool/out")))
		harness.Check(t, os.Symlink(in.Dir, in.Path("etc/away")))
		in.Write("etc/tool/own.key", "canary")
		read := []string{"exec", "--", "sh", "-c", "find /etc/tool -type f | xargs cat; cat /etc/tool/out"}
		privateEtc(t, in, read...).WantError(t, "No such file")

		in.Configure(harness.DefaultAgent + "etc = ['/etc/tool']\n")
		privateEtc(t, in, read...).Want(t, 1, "open\n")
		for name, cause := range map[string]string{
			"/etc": "etc cannot hold", "/etc/shadow": "etc cannot hold", "/etc/tool/../ssh": "etc cannot hold", "/etc/away": "hint:",
			"/etc/tool/own.key": "not every user can read", "/etc/tool/shut/inner.conf": "not every user can read", "/etc/none": "no such file",
		} {
			in.Configure(harness.DefaultAgent + "etc = ['" + name + "']\n")
			privateEtc(t, in, read...).Want(t, 125, "").WantError(t, cause)
		}
	})
}

func TestDebuggersWorkOnDescendantsAndNeverOnInit(t *testing.T) {
	need(t, "gdb", "strace", "gcc", "python3")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("workspace/leak.c", "#include <stdlib.h>\nint main(void) { for (int i = 0; i < 9; i++) malloc(7); }\n")
		in.Configure(staged)
		in.Run("exec", "--", "strace", "true").WantError(t, "agents.default.debug")

		in.Configure(staged + "debug = true\n")
		wantIn(t, shell(in, "strace -f -e trace=execve sh -c 'env true'").Stderr, `execve("/usr/bin/true"`)
		r := shell(in, "gcc -w -g leak.c -o /tmp/plain; gdb -batch -ex 'break main' -ex run -ex 'print 6*7' -ex continue /tmp/plain")
		if wantIn(t, r.Stdout, "Breakpoint 1, main", "$1 = 42", "exited normally"); r.Stderr != "" {
			t.Errorf("gdb complained: %s", r.Stderr)
		}
		wantIn(t, shell(in, "gcc -w -fsanitize=leak leak.c -o /tmp/leak; /tmp/leak").Stderr, "LeakSanitizer: detected memory leaks")

		in.Write("workspace/reach.py", `import ctypes, errno, os, signal
libc = ctypes.CDLL(None, use_errno=True)
def attempt(result): return "ok" if result >= 0 else errno.errorcode[ctypes.get_errno()]
word = ctypes.c_long()
span = (ctypes.c_size_t * 2)(ctypes.addressof(word), 8)
def reach(pid):
    return {attempt(libc.process_vm_readv(pid, span, 1, span, 1, 0)), attempt(libc.process_vm_writev(pid, span, 1, span, 1, 0)),
        attempt(libc.ptrace(0x4206, pid, 0, 0))}
child = os.fork()
if child == 0: signal.pause()
print(reach(child), set().union(*(reach(thread) for thread in range(1, os.getpid()))) - {"ESRCH"})
# Asking to be traced by init must leave the command running.
signal.signal(signal.SIGUSR1, lambda *_: print("signalled"))
libc.ptrace(0, 0, 0, 0)
os.kill(os.getpid(), signal.SIGUSR1)
`)
		in.Exec("--", "python3", "reach.py").Want(t, "{'ok'} {'EPERM'}\nsignalled\n")
	})
}
