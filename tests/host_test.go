package tests

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// serveWithDisk starts a service that alone sees an empty disk of 16 MiB on a folder.
// It returns where the test finds that.
func serveWithDisk(t *testing.T, in *harness.Install, dir string) string {
	if os.Getuid() != 0 {
		harness.Missing(t, "root, to mount a disk")
	}
	cmd := in.Command()
	cmd.Path = harness.NeedProgram(t, "unshare")
	cmd.Args = []string{"unshare", "--mount", "sh", "-c", `mount -t tmpfs -o size=16m,mode=755 tmpfs "$1" && exec "$0" serve`, in.Binary, dir}
	return fmt.Sprintf("/proc/%d/root%s", in.Attach(in.StartCommand(cmd)).Cmd.Process.Pid, dir)
}

func TestAListedProgramThatIsInstalledLaterRuns(t *testing.T) {
	t.Parallel()
	in := harness.New(t)
	allowOnly(in, "latecomer", "true")
	bin := serveWithDisk(t, in, "/usr/local/sbin")
	program, err := os.ReadFile(harness.NeedProgram(t, "echo"))
	harness.Check(t, err)
	for _, session := range []string{"s", ""} { // one that lives on, and the pool's
		in.Run("exec", "--session", session, "--", "true").WantCode(t, 0)
	}
	in.Run("exec", "--session", "s", "--", "latecomer").WantCode(t, 127)
	harness.Check(t, os.WriteFile(bin+"/latecomer", program, 0o755))
	for _, session := range []string{"s", ""} {
		in.Run("exec", "--session", session, "--", "latecomer", "hello").Want(t, 0, "hello\n")
	}
}

func TestAStageLeavesRoomForTheLog(t *testing.T) {
	t.Parallel()
	in := harness.New(t)
	in.Configure(harness.DefaultAgent + "access = 'staged'\nlimits.timeout = '50s'\n")
	in.Write("allow-all.toml", "write = 'allow'\n"+harness.AllowAll)
	serveWithDisk(t, in, in.Mkdir("state"))
	// Of a disk this small, a command must leave half.
	in.Exec("--", "sh", "-c", "head -c 1M /dev/zero >small").Want(t, "")
	if r := in.Exec("--", "sh", "-c", "head -c 10M /dev/zero >big; sleep 600"); r.Status != "killed" || !strings.Contains(r.Reason, "stage") {
		t.Errorf("got %+v", r)
	}
	in.Run("cp", in.Write("note", "text"), ":note").WantError(t, "nearly full")
	in.Exec("--", "rm", "big").Want(t, "")
}

// Both quote the log.
func TestSuggestAndReviewNeedHostTrust(t *testing.T) {
	t.Parallel()
	in := harness.New(t)
	in.Serve()
	verbs := [][]string{{"policy", "suggest"}, {"policy", "review", "allow-all.toml"}}
	for _, verb := range verbs {
		in.Run(verb...).WantCode(t, 0)
	}
	in.Configure(harness.DefaultAgent + "[[routes]]\nwhen = { channel = 'socket' }\ntools = ['shell']\n")
	in.Run("reload", "--yes").WantCode(t, 0)
	for _, verb := range verbs {
		in.Run(verb...).Want(t, 1, "").WantError(t, "sandbox trust")
	}
}

func TestDoctorPassesATokenThatIsNotYetMade(t *testing.T) {
	t.Parallel()
	in := harness.New(t)
	in.Configure(harness.DefaultAgent + "model = { api_key_file = 'model.key' }\n[channels.http]\nlisten = '127.0.0.1:0'\ntoken_file = 'http.token'\n")
	report := runDoctor(t, in, 1)
	report.want(t, "secret/"+in.Path("http.token"), "ok", "makes it when it starts")
	report.want(t, "secret/"+in.Path("model.key"), "fail")
	if _, err := os.Stat(in.Path("http.token")); err == nil {
		t.Error("doctor made the token")
	}
}
