package tests

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestAgentsHaveTheirOwnSettings(t *testing.T) {
	in := harness.New(t)
	in.Write("a/of-a", "")
	in.Write("b/of-b", "")
	in.Write("documents/paper", "text\n")
	in.Configure(`[agents.a]
policy = "allow-all.toml"
workspace = "a"
mounts = [{ source = "documents", target = "/documents" }]
env = { COLOUR = "red" }

[agents.b]
workspace = "b"
limits = { output = "1KiB" }
`)
	s := in.Serve()
	run := func(agent, line string) harness.Result {
		return s.Exec(harness.Request{Agent: agent, Session: "s", Command: line, Approve: true})
	}
	run("a", "ls").Want(t, "of-a\n")
	run("b", "ls").Want(t, "of-b\n")
	run("default", "ls").Want(t, "")
	run("a", "cat /documents/paper").Want(t, "text\n")
	wantMissing(t, run("b", "cat /documents/paper"))
	run("a", "printenv COLOUR").Want(t, "red\n")
	wantStatus(t, run("b", "printenv COLOUR"), "denied")
	run("a", "head -c 2000 /dev/zero").Want(t, strings.Repeat("\x00", 2000))
	wantKilled(t, run("b", "head -c 2000 /dev/zero"), "output")
}

func wantMissing(t *testing.T, r harness.Result) {
	t.Helper()
	if r.Status != "exited" || r.Stdout != "" || !strings.Contains(r.Stderr, "No such file") {
		t.Errorf("want no such file, got %+v", r)
	}
}

func TestSessionsAreApart(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure(harness.DefaultAgent + patient() + "[agents.other]\npolicy = \"allow-all.toml\"\n")
		s := in.Serve()
		const files = `/tmp/mine /dev/shm/mine "$HOME/mine"`
		inSession(in, "s", "sh", "-c", "touch "+files).Want(t, "")
		look := []string{"sh", "-c", "ls -U " + files + " 2>/dev/null | wc -l; cat /proc/[0-9]*/comm | grep -cx sleep; :"}
		inSession(in, "s", look...).Want(t, "3\n0\n")

		start(in, lingering, "--session", "s")
		waitForProgram(t, s, "sleep")
		for _, other := range [][]string{{"--session", "t"}, {"--session", "S"}, {"--session", "s", "--agent", "other"}, {}} {
			in.Exec(append(append(other, "--"), look...)...).Want(t, "0\n0\n")
		}
		if os.Getuid() != in.UID { // the same name from another sender
			s.Exec(harness.Request{Session: "s", Argv: look}).Want(t, "0\n0\n")
		}
	})
}

func TestSessionRunsCommandsInTurn(t *testing.T) {
	in := mixed(t, patient())
	s := in.Serve()
	var results []<-chan harness.Result
	for range 8 {
		results = append(results, post(t.Context(), s, harness.Request{Session: "s", Command: "sh -c 'mkdir /tmp/turn && sleep 0.02 && rmdir /tmp/turn'"}))
	}
	for _, r := range results {
		(<-r).Want(t, "")
	}
}

func TestSessionReset(t *testing.T) {
	in := harness.New(t)
	in.Serve()
	inSession(in, "kept", "touch", "/tmp/mine").Want(t, "")
	inSession(in, "spent", "touch", "/tmp/mine").Want(t, "")
	harness.WantAll(t, in.Run("session", "list", "--json").WantCode(t, 0).Stdout, `"id"`, "kept", "spent")
	in.Run("session", "reset", "--session", "spent").WantCode(t, 0)
	wantMissing(t, inSession(in, "spent", "ls", "/tmp/mine"))
	inSession(in, "kept", "ls", "/tmp/mine").Want(t, "/tmp/mine\n")
}

func TestSessionIdleSandboxIsReleased(t *testing.T) {
	in := mixed(t, patient()+"[service]\nidle_timeout = \"100ms\"\npool = 0\n")
	s := in.Serve()
	// Being busy for longer than that is not being idle.
	inSession(in, "s", "sh", "-c", "sleep 0.5; touch /tmp/mine").Want(t, "")
	harness.WaitFor(t, "the sandbox to go", func() bool { return len(harness.Descendants(s.Cmd.Process.Pid)) == 0 })
	wantMissing(t, inSession(in, "s", "ls", "/tmp/mine"))
}

func TestPoolNeverReusesASandbox(t *testing.T) {
	in := mixed(t, patient()+"[service]\npool = 2\n")
	s := in.Serve()
	for range 6 {
		s.Exec(harness.Request{Command: "mkdir /tmp/used"}).Want(t, "")
	}
	harness.WaitFor(t, "the pool to hold two", func() bool { return len(harness.Descendants(s.Cmd.Process.Pid)) == 2 })

	// A sandbox that was built in advance shows the workspace as it is now.
	in.Write("workspace/late", "late\n")
	in.Write("workspace/.env", "canary")
	if r := s.Exec(harness.Request{Command: "cat late .env"}); r.Stdout != "late\n" {
		t.Errorf("want only the ordinary file, got %+v", r)
	}
}

func TestServiceLimitsSessions(t *testing.T) {
	in := mixed(t, patient()+"[service]\nmax_sessions = 2\n")
	s := in.Serve()
	busy := []*harness.Process{start(in, gated, "--session", "a"), start(in, gated, "--session", "b")}
	in.Run("exec", "--session", "c", "-c", "true").WantCode(t, 125).WantError(t, "max_sessions")
	in.Write("workspace/gate", "")
	for _, p := range busy {
		p.Wait().WantCode(t, 0)
	}
	s.Exec(harness.Request{Session: "a", Command: "true"}).Want(t, "")
}

func TestServiceLimitsQueues(t *testing.T) {
	in := mixed(t, patient()+"[service]\nmax_queue = 2\n")
	s := in.Serve()
	start(in, gated, "--session", "s")
	results := make(chan harness.Result, 6)
	for range cap(results) {
		go func() { results <- <-post(t.Context(), s, harness.Request{Session: "s", Command: "true"}) }()
	}
	// The refusals come while the session is still busy.
	for range 4 {
		harness.WantAll(t, (<-results).Reason, "max_queue")
	}
	in.Write("workspace/gate", "")
	if first, second := <-results, <-results; first.Status != "exited" && second.Status != "exited" {
		t.Errorf("nothing was queued: %+v, %+v", first, second)
	}
}

func TestWorkspaceMayNotExposeTheSupervisor(t *testing.T) {
	const rest = `
[channels.socket]
path = "sockets/supervisor.sock"
[credentials.example]
file = "keys/example.key"
env = "EXAMPLE_KEY"
`
	in := harness.New(t)
	in.Mkdir("var/state")
	in.Mkdir("sockets")
	in.Write("keys/example.key", "canary-key")
	harness.Check(t, os.Symlink("var", in.Path("link")))
	configure := func(key string) {
		in.Configure("state_dir = \"var/state\"\n[agents.default]\npolicy = \"allow-all.toml\"\n" + key + rest)
	}
	for folder, why := range map[string]string{"var": "state", "var/state": "state", "link": "state", "sockets": "socket", "keys": "example.key"} {
		for _, key := range []string{"workspace = %q", `mounts = [{ source = %q, target = "/data" }]`} {
			configure(fmt.Sprintf(key, folder))
			in.Run("exec", "-c", "echo ran").Want(t, 125, "").WantError(t, why, "hint: ")
			in.Run("serve").WantError(t, why, "hint: ")
		}
	}
	configure(`workspace = "workspace"`)
	in.Run("exec", "-c", "echo ran").Want(t, 0, "ran\n")
}

func TestIsolationHidesSecrets(t *testing.T) {
	harness.Everywhere(t, func(t *testing.T, in *harness.Install) {
		for _, folder := range []string{"workspace/", "workspace/project/", "documents/"} {
			for _, name := range []string{".ssh/id", ".aws/credentials", ".gnupg/key", ".netrc", ".env", "plain"} {
				in.Write(folder+name, "canary")
			}
		}
		agent := harness.DefaultAgent + patient() + "mounts = [{ source = \"$DIR/documents\", target = \"/documents\" }]\n"
		search := []string{"sh", "-c", "grep -rls canary /workspace /documents | sort"}
		const plain = "/documents/plain\n/workspace/plain\n/workspace/project/plain\n"
		in.Configure(agent)
		serving(in)
		inSession(in, "s", search...).Want(t, plain)
		// Editors save by renaming, which must not uncover a file.
		harness.Check(t, os.Rename(in.Write("draft", "canary"), in.Path("workspace/.env")))
		inSession(in, "s", search...).Want(t, plain)

		in.Configure(agent + "reveal = [\".env\"]\nhide = [\"plain\"]\n")
		in.Run("reload", "--yes").WantCode(t, 0)
		inSession(in, "s", search...).Want(t, strings.ReplaceAll(plain, "plain", ".env"))
	})
}

func TestDependenciesDoNotCrowdOutTheSearchForSecrets(t *testing.T) {
	in := harness.New(t)
	for i := range 2100 {
		in.Mkdir(fmt.Sprint("workspace/node_modules/", i))
	}
	in.Write("workspace/apps/web/config/.env", "canary")
	in.Write("workspace/apps/web/config/plain", "canary")
	in.Exec("-c", "grep -rl canary apps").Want(t, "apps/web/config/plain\n")
}

func TestStatusListsSandboxesAndProcessesWithTheirOwners(t *testing.T) {
	in := harness.New(t)
	in.Configure(harness.DefaultAgent + patient())
	s := in.Serve()
	type object struct {
		ID, State, Sandbox, Command string
		Owner                       struct{ Agent, Channel, Session string }
	}
	list := func() (status struct{ Sandboxes, Commands []object }) {
		_, body := s.Do("GET", "/v1/status", "")
		harness.Check(t, json.Unmarshal([]byte(body), &status))
		return status
	}
	inSession(in, "quiet", "true").Want(t, "")
	client := in.Start("exec", "--session", "busy", "--", "sleep", "600")
	waitForProgram(t, s, "sleep")
	status := list()
	if len(status.Sandboxes) != 2 || len(status.Commands) != 1 {
		t.Fatalf("%+v", status)
	}
	quiet, busy, process := status.Sandboxes[0], status.Sandboxes[1], status.Commands[0]
	if quiet.State != "idle" || quiet.Owner.Session != "quiet" || busy.State != "running" || busy.ID == quiet.ID ||
		process.State != "running" || process.Sandbox != busy.ID || process.Owner != busy.Owner || process.Command != "sleep 600" {
		t.Errorf("%+v", status)
	}
	harness.WantAll(t, in.Run("audit", "list", "--json").Stdout, `"id":"`+process.ID+`"`)
	client.Signal(syscall.SIGINT)
	in.Run("session", "reset", "--session", "quiet").WantCode(t, 0)
	harness.WaitFor(t, "the process and the reset sandbox to go", func() bool {
		status = list()
		return len(status.Commands) == 0 && len(status.Sandboxes) == 1
	})
}
