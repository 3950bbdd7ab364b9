package tests

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

const wallLine = "supervisor: probably stopped by the sandbox: "

// wantWall checks that a script fails with one line that has want, or with none.
func wantWall(t *testing.T, in *harness.Install, script, want string) {
	t.Helper()
	out := in.Run("exec", "--", "sh", "-c", script)
	_, line, found := strings.Cut(out.Stderr, wallLine)
	if found != (want != "") || !strings.Contains(line, want) || strings.Count(line, "\n") > 1 {
		t.Errorf("%s: want %q, got %v", script, want, out)
	}
}

func TestAWallNamesItsKey(t *testing.T) {
	harness.NeedProgram(t, "unshare")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("workspace/.env", "canary\n")
		in.Write("workspace/private.txt", "canary\n")
		in.Mkdir("data")
		outside := in.Write("elsewhere/a file", "canary\n")
		in.Configure(fmt.Sprintf("[agents.default]\npolicy = \"allow-all.toml\"\nworkspace = \"workspace\"\nhide = [\"private.*\"]\n"+
			"mounts = [{ source = %q, target = \"/data\" }]\nlimits.tmp = \"1MiB\"\n", in.Path("data")))
		in.Serve()
		for script, want := range map[string]string{
			"head -c 2000000 /dev/zero > /tmp/big":         "agents.default.limits.tmp",
			"touch new":                                    `agents.default.access = "staged"`,
			"touch new 2>&1; seq 1000; exit 2":             "agents.default.access",
			"touch /data/new":                              "/data is read-only",
			"touch /usr/new":                               "/usr/new is among the system's files",
			"cat .env":                                     `add ".env" to agents.default.reveal`,
			"cat /workspace/private.txt":                   "agents.default.hide",
			"cat '" + outside + "'":                        "agents.default.mounts",
			"ls " + in.Path("workspace"):                   "agents.default.same_path",
			"unshare --user true":                          "the system call unshare is refused",
			"echo connect: Network is unreachable; exit 1": "agents.default.egress",

			"touch new; true":            "",
			"exit 1":                     "",
			"cat missing .npmrc /nofile": "",
			"echo x | dd of=/dev/full":   "",
		} {
			wantWall(t, in, script, want)
		}
		harness.WantAll(t, in.Run("exec", "--json", "touch", "new").WantCode(t, 1).Stdout, `"wall":"probably stopped`)
		harness.WantAll(t, in.Terminal("run", "touch", "new").Wait().WantCode(t, 1).Stdout, wallLine+"the workspace is read-only")
	})
}

func TestAWallIsNoOracleAtSandboxTrust(t *testing.T) {
	in := mixed(t, lowered+"tools = [\"shell\"]\n")
	in.Write("workspace/.env", "canary\n")
	wantWall(t, in, "cat "+in.Write("elsewhere/file", "canary\n"), "")
	for _, name := range []string{".env", ".netrc"} { // one is there and one is not
		wantWall(t, in, "cat "+name, "agents.default.reveal")
	}
}

func TestAnUnlistedChildNamesThePolicy(t *testing.T) {
	in := harness.New(t)
	in.Write("sh.toml", "version = 1\n"+rule("sh", "allow")+rule("cat", "allow"))
	harness.Check(t, os.Chmod(in.Write("workspace/script", "#!/bin/sh\n"), 0o755))
	harness.Check(t, os.Chmod(in.Write("workspace/locked", ""), 0))
	in.Configure("[agents.default]\npolicy = \"sh.toml\"\nworkspace = \"workspace\"\n")
	if strings.Contains(in.Run("exec", "sh", "-c", ":").Stderr, "Landlock") {
		harness.Missing(t, "Landlock")
	}
	wantWall(t, in, "ls; exit 2", "ls is not among the programs")
	wantWall(t, in, "./script", "add it to children")
	wantWall(t, in, "cat locked", "")
}

// A build reports a child that was killed, or a fork that failed, as any failure.
func TestALimitThatABuildHidesNamesItsKey(t *testing.T) {
	withCgroup(t, func(t *testing.T, in *harness.Install) {
		in.Configure("[agents.default]\npolicy = \"allow-all.toml\"\nlimits.memory = \"64MiB\"\nlimits.pids = 16\n")
		for key, script := range map[string]string{
			"memory": "dd if=/dev/zero of=/dev/null bs=200M count=1",
			"pids":   "for i in $(seq 64); do sleep 5 & done",
		} {
			in.Run("exec", "--", "sh", "-c", "("+script+") 2>/dev/null; exit 2").WantError(t, "agents.default.limits."+key)
		}
	})
}
