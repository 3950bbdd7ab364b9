package tests

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

type process struct {
	ID, Session, Command, State string
	ExitCode                    *int `json:"exit_code"`
}

func processes(t *testing.T, in *harness.Install, flags ...string) []process {
	t.Helper()
	return harness.JSONLines[process](t, in.Run(append([]string{"ps", "--json"}, flags...)...).WantCode(t, 0).Stdout)
}

func awaitProcess(t *testing.T, in *harness.Install, command, state string) (found process) {
	t.Helper()
	harness.WaitFor(t, command+" to be "+state, func() bool {
		all := processes(t, in)
		i := slices.IndexFunc(all, func(p process) bool { return strings.Contains(p.Command, command) && p.State == state })
		if i >= 0 {
			found = all[i]
		}
		return i >= 0
	})
	return found
}

func detach(t *testing.T, in *harness.Install, session, script string) string {
	t.Helper()
	return strings.TrimSpace(in.Run("run", "--detach", "--session", session, "--", "sh", "-c", script).WantCode(t, 0).Stdout)
}

func awaitLogs(t *testing.T, in *harness.Install, id, text string) {
	t.Helper()
	harness.WaitFor(t, text+" in the logs", func() bool { return strings.Contains(in.Run("logs", id).WantCode(t, 0).Stdout, text) })
}

// story returns the events of one id's records.
func story(in *harness.Install, id string) (events string) {
	for _, r := range in.Audit() {
		if r.ID == id {
			events += r.Event + " "
		}
	}
	return events
}

func TestADetachedProcessSharesItsSession(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure("[service]\nidle_timeout = \"50ms\"\n" + harness.DefaultAgent)
		in.Run("run", "--detach", "--", "true").WantCode(t, 125).WantError(t, "supervisor serve")
		s := in.Serve()
		id := detach(t, in, "dev", `trap 'echo reloaded' HUP; echo up; echo oops >&2; until test -e /tmp/stop; do sleep 0.02; done; cat /tmp/stop; exit 7`)
		awaitLogs(t, in, id, "up\n")
		follower := in.Start("logs", "-f", id)
		in.Run("kill", "--signal", "hup", id).WantCode(t, 0)
		follower.Expect("reloaded")
		if p := processes(t, in, "--session", "dev"); len(p) != 1 || p[0].ID != id || p[0].Session != "dev" || p[0].State != "running" || p[0].ExitCode != nil {
			t.Errorf("ps gave %+v", p)
		}
		harness.WantAll(t, in.Run("status").Stdout, id)

		// The idle timeout has long passed, and both verbs find the same /tmp.
		in.Run("run", "--session", "dev", "--", "sh", "-c", "echo bye >/tmp/next").Want(t, 0, "")
		in.Run("exec", "--session", "dev", "--", "mv", "/tmp/next", "/tmp/stop").Want(t, 0, "")
		follower.Wait().Want(t, 0, "up\nreloaded\nbye\n")
		if p := awaitProcess(t, in, "trap", "exited"); *p.ExitCode != 7 || story(in, id) != "started signal result " {
			t.Errorf("it ended as %+v, with the records %s", p, story(in, id))
		}
		in.Run("kill", id).WantError(t, "already exited")

		stopped := detach(t, in, "dev", "echo before the stop; exec sleep 600")
		awaitLogs(t, in, stopped, "before")
		s.Stop().WantCode(t, 0)
		logs := in.Run("logs", id).Want(t, 0, "up\nreloaded\nbye\n")
		harness.WantAll(t, logs.Stderr, "oops")
		in.Run("logs", stopped).Want(t, 0, "before the stop\n")
		harness.WantAll(t, in.Run("audit", "show", stopped, "--json").Stdout, "the service stopped")
		in.Run("logs", "../audit").WantError(t, "there is no process")
	})
}

func TestKeptOutputIsBoundedAndSurvivesACrash(t *testing.T) {
	in := harness.New(t)
	in.Configure(harness.DefaultAgent)
	s := in.Serve()
	// A client that is attached from the start misses nothing.
	if out := in.Run("run", "--", "seq", "2000000").WantCode(t, 0); strings.Count(out.Stdout, "\n") != 2000000 {
		t.Errorf("run passed on %d bytes", len(out.Stdout))
	}
	id := detach(t, in, "s", "seq 2000000; exec sleep 600")
	harness.WaitFor(t, "the output to be saved", func() bool {
		saved, _ := os.ReadFile(filepath.Join(in.State, "processes.v1", id)) // it is replaced whole
		var chunks []struct{ Data []byte }
		_, second, _ := bytes.Cut(saved, []byte("\n"))
		return json.Unmarshal(second, &chunks) == nil && len(chunks) > 0 && bytes.HasSuffix(chunks[len(chunks)-1].Data, []byte("2000000\n"))
	})
	s.Kill()
	logs := in.Run("logs", id).WantCode(t, 0)
	if size := len(logs.Stdout); size > 1<<20 || size < 1<<19 || !strings.HasSuffix(logs.Stdout, "\n2000000\n") {
		t.Errorf("%d bytes were kept", size)
	}
	harness.WantAll(t, logs.Stderr, "were not kept")
	if p := processes(t, in); len(p) != 1 || p[0].State != "exited" || p[0].ExitCode != nil {
		t.Errorf("ps gave %+v", p)
	}
}

func TestAProgramCanBeDetachedAndAttachedAgain(t *testing.T) {
	in := harness.NewUser(t)
	in.Configure(harness.DefaultAgent + "env = { PS1 = \"ready> \" }\n")
	in.Serve()
	term := in.Terminal("run", "--", "bash", "--norc", "--noediting")
	term.Expect("ready> ")
	term.Type("n=$((6*7))\r")
	term.Expect("ready> ")
	term.Type("\x10\x11")
	term.Expect("supervisor attach")
	term.Wait().WantCode(t, 0)
	wantCooked(t, term)

	id := awaitProcess(t, in, "bash", "running").ID
	term = in.Terminal("attach", id)
	term.Expect("n=$((6*7))")
	term.Type("echo is $n\r")
	term.Expect("is 42")
	harness.Check(t, term.PTY.Close())
	in.RunInput("exit $n\n", "attach", id).WantCode(t, 42)
	if got := story(in, id); got != "started session session result " {
		t.Errorf("the records are %s", got)
	}
}

func TestAnyCommandCanBeStopped(t *testing.T) {
	in := harness.New(t)
	const patient = "limits = { timeout = \"10m\" }\n"
	in.Configure(harness.DefaultAgent + patient + strings.Replace(harness.DefaultAgent, "default", "other", 1) + patient)
	in.Serve()
	exec := in.Start("exec", "--", "sh", "-c", "setsid sleep 601 & sleep 601")
	id := awaitProcess(t, in, "601", "running").ID
	in.Run("kill", "--signal", "USR1", id).WantError(t, "supervisor run")
	in.Run("kill", "--signal", "nonsense", id).WantError(t, "no signal")
	in.Run("kill", id).WantCode(t, 0)
	exec.Wait().WantCode(t, 137).WantError(t, "stopped by socket:")
	if got := story(in, id); got != "started signal result " {
		t.Errorf("the records are %s", got)
	}

	stubborn, bystander := detach(t, in, "a", "trap '' TERM; echo set; sleep 602"), in.Start("exec", "--agent", "other", "--session", "b", "--", "sleep", "603")
	awaitLogs(t, in, stubborn, "set")
	running := in.Start("exec", "--session", "a", "--", "sleep", "604")
	awaitProcess(t, in, "604", "running")
	queued := in.Start("exec", "--session", "a", "--", "echo", "never")
	harness.WaitFor(t, "the queue", func() bool { return strings.Contains(in.Run("status").Stdout, "3 in progress") })
	id = awaitProcess(t, in, "603", "running").ID
	in.Run("kill", "--agent", "nobody").WantError(t, "there is no agent")
	in.Run("kill", "--agent", "default").WantCode(t, 0)
	running.Wait().WantCode(t, 137)
	queued.Wait().Want(t, 137, "")
	if left := slices.DeleteFunc(processes(t, in), func(p process) bool { return p.State != "running" }); len(left) != 1 || left[0].ID != id {
		t.Errorf("still running: %+v", left)
	}

	in.Run("session", "reset", "--agent", "other", "b").WantCode(t, 0)
	bystander.Wait().WantCode(t, 137)
	records := in.Audit()
	ended := slices.IndexFunc(records, func(r harness.Record) bool { return r.ID == id && r.Event == "result" })
	if reset := slices.IndexFunc(records, func(r harness.Record) bool { return strings.Contains(r.Line, `"status":"reset"`) }); ended < 0 || reset < ended {
		t.Errorf("the reset is record %d, and the command's end %d", reset, ended)
	}
}

func TestADetachedProcessKeepsNoMoreThanItWasGranted(t *testing.T) {
	in := harness.New(t)
	in.Write("checked.toml", "version = 1\nchildren = \"checked\"\nunlisted_children = \"allow\"\n"+
		"[[rule]]\nid = \"sh\"\nprogram = \"sh\"\ndecision = \"allow\"\n[[rule]]\nid = \"id\"\nprogram = \"id\"\ndecision = \"ask\"\n")
	staged := "[agents.default]\npolicy = \"checked.toml\"\nworkspace = \"$DIR/workspace\"\naccess = \"staged\"\n"
	in.Configure(staged)
	in.Serve()
	id := detach(t, in, "main", "echo made >file; id -u; exec sleep 600")
	var waiting []process
	harness.WaitFor(t, "its question", func() bool {
		waiting = harness.JSONLines[process](t, in.Run("approvals", "list", "--json").Stdout)
		return len(waiting) == 1
	})
	in.Run("approvals", "approve", waiting[0].ID).WantCode(t, 0)
	awaitLogs(t, in, id, "1000\n")

	harness.WantAll(t, in.Run("workspace", "diff").WantCode(t, 0).Stdout, "+made")
	in.Run("workspace", "apply", "--yes").WantError(t, "supervisor kill")
	in.Run("reload").WantCode(t, 0)
	awaitProcess(t, in, "sleep 600", "running")
	in.Configure(staged + "[[routes]]\nwhen = { channel = \"socket\", path = \"/v1/exec\" }\ntrust = \"host\"\ntools = []\n")
	in.Run("reload").WantCode(t, 0)
	awaitProcess(t, in, "sleep 600", "exited")
	in.Run("workspace", "apply", "--yes").WantCode(t, 0)
}

func TestAnAttachEndsWithItsTrust(t *testing.T) {
	in := harness.New(t)
	in.Configure(harness.DefaultAgent)
	in.Serve()
	id := detach(t, in, "main", "echo ready; exec sleep 600")
	attach, logs := in.Start("attach", id), in.Start("logs", "-f", id)
	attach.Expect("ready")
	logs.Expect("ready")
	in.Run("reload").WantCode(t, 0)
	if awaitLogs(t, in, id, "ready"); attach.Done() || logs.Done() {
		t.Fatal("a reload that changed nothing ended a client")
	}
	route := func(verb string) string {
		return "[[routes]]\nwhen = { channel = \"socket\", path = \"/v1/processes/" + id + "/" + verb + "\" }\ntrust = \"sandbox\"\n"
	}
	in.Configure(harness.DefaultAgent + route("attach") + route("logs"))
	in.Run("reload").WantCode(t, 0)
	attach.Wait().WantError(t, "took away")
	logs.Wait().WantError(t, "took away")
	awaitProcess(t, in, "sleep 600", "running")
}
