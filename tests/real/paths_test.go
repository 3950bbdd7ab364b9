package real

import (
	"os"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestWhatWasBuiltOnOneSideWorksOnTheOther(t *testing.T) {
	need(t, "python3", "cmake", "gcc", "git")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure(staged + "same_path = true\n")
		in.Write("workspace/CMakeLists.txt", "cmake_minimum_required(VERSION 3.10)\nproject(hi C)\nadd_executable(hi hi.c)\n")
		in.Write("workspace/hi.c", "#include <stdio.h>\nint main(void) { puts(\"hi\"); }\n")
		in.Write("workspace/src/mine.py", "print('editable')\n")
		// What pip writes for a script and for an editable install.
		in.Write("workspace/venv.sh", `python3 -m venv --without-pip "$1"
			printf '#!%s/bin/python\nimport mine\n' "$(pwd)/$1" >"$1/bin/tool"; chmod +x "$1/bin/tool"
			echo "$(pwd)/src" >"$(echo "$1"/lib/*/site-packages)/mine.pth"`)
		onHost(t, in, "sh venv.sh outer; cmake -S . -B build")

		shell(in, "pwd; readlink -f /workspace; cmake --build build >/dev/null; build/hi; sh venv.sh inner").Want(t, in.Workspace+"\n"+in.Workspace+"\nhi\n")
		in.Exec("--", "outer/bin/tool").Want(t, "editable\n")
		in.Run("workspace", "apply", "--yes", "--risky").WantCode(t, 0)
		if got := onHost(t, in, "inner/bin/tool; echo >>hi.c; cmake --build build >/dev/null; build/hi"); got != "editable\nhi\n" {
			t.Errorf("on the host: %q", got)
		}
	})
}

func TestRulesMeanTheSameFilesAtTheSamePath(t *testing.T) {
	in := harness.New(t)
	harness.Check(t, os.Chmod(in.Write("workspace/bin/tool", "#!/bin/sh\necho $0\n"), 0o755))
	harness.Check(t, os.Chmod(in.Write("workspace/other", "#!/bin/sh\n"), 0o755))
	in.Write("p.toml", "version = 1\n[[rule]]\nprogram = './bin/tool'\ndecision = 'allow'\n[[rule]]\nprogram = '"+in.Dir+"/*'\ndecision = 'allow'\n")
	in.Configure("[agents.default]\npolicy = 'p.toml'\nworkspace = 'workspace'\nsame_path = true\n")
	in.Exec("--", "./bin/tool").Want(t, in.Workspace+"/bin/tool\n")
	in.Exec("--", in.Workspace+"/bin/tool").Want(t, in.Workspace+"/bin/tool\n")
	in.Exec("--", "/workspace/bin/tool").Want(t, "/workspace/bin/tool\n")
	in.Run("exec", "--", in.Workspace+"/other").WantCode(t, 126)
}

func TestAMountWithNoTargetIsAtItsOwnPathAndStaysThere(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("home/tools/kit/.npmrc", "kit\n")
		in.Write("home/canary", "canary")
		const read = "cd $DIR/home; find . -type f; ! mv tools moved 2>/dev/null; ! touch tools/kit/new 2>/dev/null"
		in.Configure(harness.DefaultAgent + "env = { DIR = '$DIR' }\nmounts = [{ source = '~/tools/kit' }]\n")
		shell(in, read+"; test -d tools/kit").Want(t, "")
		in.Configure(harness.DefaultAgent + "env = { DIR = '$DIR' }\nmounts = [{ source = '~/tools/kit', toolchain = true }]\n")
		shell(in, read+"; cat tools/kit/.npmrc").Want(t, "./tools/kit/.npmrc\nkit\n")
	})
}

func TestRenamingARealFolder(t *testing.T) {
	need(t, "python3", "git")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure(staged)
		onHost(t, in, `for d in dir a b c tracked; do mkdir -p $d/sub/shut $d/empty; echo $d >$d/sub/shut/file; ln -s sub $d/link; chmod 555 $d/sub/shut; done
			chmod 750 dir; touch -d 2001-02-03 dir/sub dir/sub/shut/file; echo canary >dir/.env; mkdir full; touch full/file
			git init -q; git add tracked; git -c user.name=n -c user.email=e commit -qm one`)
		in.Write("workspace/move.py", `import ctypes, errno, os
os.rename("dir", "d2")
inside = os.open("a", os.O_RDONLY)
os.rename("sub/", "/workspace/out", src_dir_fd=inside)
assert ctypes.CDLL(None).renameat2(-100, b"b", -100, b"c", 2) == 0
for source, target in ("a", "full"), ("a", "/tmp/a"), ("none", "x"):
    try: os.rename(source, target)
    except OSError as e: print(errno.errorcode[e.errno])
`)
		in.Exec("--", "python3", "move.py").Want(t, "ENOTEMPTY\nEXDEV\nENOENT\n")
		const look = `cat d2/link/shut/file out/shut/file b/sub/shut/file c/sub/shut/file; stat -c %a d2 d2/sub/shut; date -r d2/sub/shut/file +%F; ls -A d2 a`
		const seen = "dir\na\nc\nb\n750\n555\n2001-02-03\na:\nempty\nlink\n\nd2:\nempty\nlink\nsub\n"
		shell(in, "git mv tracked moved; git status --porcelain -uno; ls -A | grep supervisor || "+look).
			Want(t, "R  tracked/link -> moved/link\nR  tracked/sub/shut/file -> moved/sub/shut/file\n"+seen)
		onHost(t, in, "test -e dir/sub/shut/file -a ! -e d2")
		in.Run("workspace", "apply", "--yes").WantCode(t, 0)
		if got := onHost(t, in, look+"; ls -A dir"); got != seen+".env\n" {
			t.Errorf("after the apply: %q", got)
		}
	})
}

func TestAKeptHomeLastsAndIsNotShared(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		const kept = "policy = '$DIR/allow-all.toml'\nhome = 'kept'\nlimits = { home = '8MiB' }\n"
		in.Configure("[agents.default]\n" + kept + "[agents.other]\n" + kept + "[agents.plain]\npolicy = '$DIR/allow-all.toml'\n")
		const write = "mkdir -p ~/cache/shut; cp /bin/echo ~/cache/shut; chmod 500 ~/cache/shut"
		shell(in, write, "--session", "one").Want(t, "")
		shell(in, write, "--agent", "plain").Want(t, "")
		shell(in, "ls ~", "--agent", "plain").Want(t, "")
		shell(in, "ls ~", "--agent", "other").Want(t, "")
		in.Serve()
		shell(in, `~/cache/shut/echo kept; getent passwd sandbox | grep -c ":$HOME:"`, "--session", "two").Want(t, "kept\n1\n")

		in.Run("exec", "--", "sh", "-c", "for i in 1 2 3; do head -c 5M /dev/zero >~/big$i; done").WantCode(t, 137).WantError(t, "agents.default.limits.home")
		in.Run("session", "reset", "--home").WantCode(t, 0)
		shell(in, "ls ~; touch ~/again", "--session", "two").Want(t, "")
		shell(in, "ls ~").Want(t, "again\n")
	})
}

func TestAReloadKeepsTheSandboxesThatItDoesNotChange(t *testing.T) {
	in := harness.New(t)
	in.Serve()
	shell(in, "touch /tmp/mark", "--session", "s").Want(t, "")
	for _, c := range [][2]string{{"", "mark\n"}, {"instructions = 'Be brief.'\n", "mark\n"}, {"limits = { pids = 100 }\n", ""}} {
		in.Configure(harness.DefaultAgent + c[0])
		in.Run("reload", "--yes").WantCode(t, 0)
		shell(in, "ls /tmp", "--session", "s").Want(t, c[1])
	}
}

func TestAListedProgramThatAppearsInAMountRuns(t *testing.T) {
	in := harness.New(t)
	in.Mkdir("kit/bin")
	in.Write("p.toml", "version = 1\n[[rule]]\nprogram = 'late'\ndecision = 'allow'\n[[rule]]\nprogram = 'true'\ndecision = 'allow'\n")
	in.Configure("[agents.default]\npolicy = 'p.toml'\nmounts = [{ source = 'kit', target = '/kit' }]\nenv = { PATH = '/kit/bin' }\n")
	in.Serve()
	in.Exec("--session", "s", "--", "true").Want(t, "")
	in.Run("exec", "--", "late").WantCode(t, 127)
	harness.Check(t, os.Chmod(in.Write("kit/bin/late", "#!/bin/sh\necho late\n"), 0o755))
	in.Exec("--", "late").Want(t, "late\n")
	in.Exec("--session", "s", "--", "late").Want(t, "late\n")
}
