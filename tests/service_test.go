package tests

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestServiceSocketIsPrivateFromTheStart(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		cmd := in.Command()
		cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-c", `umask 0; exec "$0" serve`, in.Binary}
		p := in.StartCommand(cmd)
		info, err := os.Lstat(in.Socket)
		for err != nil && !p.Done() { // no pause, to catch the first mode that it has
			info, err = os.Lstat(in.Socket)
		}
		s := in.Attach(p)
		if info.Mode() != os.ModeSocket|0o600 {
			t.Errorf("the socket appeared as %v", info.Mode())
		}
		id := s.Exec(harness.Request{Command: "true"}).ID
		records := in.Audit()
		r := records[slices.IndexFunc(records, func(r harness.Record) bool { return r.ID == id })]
		if r.Channel != "socket" || r.Sender != strconv.Itoa(os.Getuid()) {
			t.Errorf("want the socket and the uid %d in %s", os.Getuid(), r.Line)
		}
	})
}

func TestServiceSocketGroup(t *testing.T) {
	if os.Getuid() != 0 {
		harness.Missing(t, "root, to act as several users")
	}
	in := harness.New(t)
	group := harness.UnusedID(60200)
	in.Configure(fmt.Sprintf("%s[channels.socket]\npath = \"supervisor.sock\"\ngroup = \"%d\"\n", harness.DefaultAgent, group))
	harness.Check(t, os.Chmod(in.Config, 0o644))
	in.Serve()

	member, stranger := in.For(t), in.For(t)
	member.UID, member.GID = group+1, group
	stranger.UID, stranger.GID = group+2, group+2
	member.Run("exec", "-c", "echo in").Want(t, 0, "in\n")
	if !slices.ContainsFunc(member.Audit(), func(r harness.Record) bool { return r.Sender == strconv.Itoa(member.UID) }) {
		t.Errorf("no record is from %d", member.UID)
	}
	stranger.Run("exec", "-c", "echo in").Want(t, 125, "").WantError(t, in.Socket, "usermod")
}

func TestServiceRefusesAConfinedPeer(t *testing.T) {
	in := harness.New(t)
	in.Serve()
	// No sandbox can reach the socket, so a bare PID namespace stands in for one.
	cmd := in.Command("approvals", "list")
	cmd.SysProcAttr.Pdeathsig = 0 // Go would take a parent that it cannot see for dead
	cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWUSER | syscall.CLONE_NEWPID
	cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{ContainerID: in.UID, HostID: in.UID, Size: 1}}
	in.StartCommand(cmd).Wait().WantError(t, "sandbox")
	in.Run("approvals", "list").WantCode(t, 0)
}

func TestServiceNeverTakesOverALiveSocket(t *testing.T) {
	in := harness.New(t)
	s := in.Serve()
	s.Exec(harness.Request{Command: "touch /tmp/mine", Session: "s"}).Want(t, "")
	in.Run("serve").WantError(t, "hint: ")

	rival := harness.New(t)
	rival.Configure(fmt.Sprintf("[channels.socket]\npath = %q\n", in.Socket))
	rival.Run("serve").WantError(t, in.Socket, "hint: ")
	inSession(in, "s", "ls", "/tmp/mine").Want(t, "/tmp/mine\n")
}

func TestServiceKeepsAFileAtItsSocketPath(t *testing.T) {
	in := harness.New(t)
	in.Write("supervisor.sock", "precious")
	in.Run("serve").WantError(t, in.Socket)
	if data, err := os.ReadFile(in.Socket); string(data) != "precious" {
		t.Errorf("the file holds %q: %v", data, err)
	}
}

func TestServiceGivesTheSameOutput(t *testing.T) {
	in := mixed(t, patient(`output = "1KiB"`))
	verbs := [][]string{
		{"exec", "--", "sh", "-c", "echo out; echo err >&2; exit 7"},
		{"exec", "--", "printf", "%s", "not text: \xff"},
		{"exec", "-c", "rm note"},
		{"exec", "--yes", "-c", "echo asked"},
		{"exec", "-c", "true > file"},
		{"exec", "-c", "no-such-program"},
		{"exec", "-c", "yes"},
		{"exec", "--agent", "nobody", "-c", "true"},
		{"policy", "explain", "--json", "-c", "echo hi"},
		{"approvals", "list", "--json"},
	}
	in.Run("exec", "-c", "true") // any notice of a missing layer is the same from here on
	var alone []harness.Output
	for _, args := range verbs {
		alone = append(alone, in.Run(args...))
	}
	denials := in.Run("audit", "denials").WantCode(t, 0)
	in.Serve()
	in.Run("audit", "denials").Want(t, 0, denials.Stdout)
	for i, args := range verbs {
		if served := in.Run(args...); served.String() != alone[i].String() {
			t.Errorf("alone: %v\nserved: %v", alone[i], served)
		}
	}
}

func TestServiceCancelsForAClientThatLeft(t *testing.T) {
	in := mixed(t, "limits = { timeout = \"1h\" }\n")
	s := in.Serve()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		p := start(in, lingering, "--session", "s")
		sleeping := waitForProgram(t, s, "sleep")
		p.Signal(signal)
		waitGone(t, sleeping)
	}
	ctx, hangUp := context.WithCancel(t.Context())
	post(ctx, s, harness.Request{Argv: lingering, Session: "s"})
	sleeping := waitForProgram(t, s, "sleep")
	hangUp()
	waitGone(t, sleeping)
	inSession(in, "s", "true").Want(t, "")
}

// waitForProgram waits until the service runs a program, and returns its ids.
func waitForProgram(t *testing.T, s *harness.Service, name string) (pids []int) {
	t.Helper()
	harness.WaitFor(t, name+" to run", func() bool {
		pids = slices.DeleteFunc(harness.Descendants(s.Cmd.Process.Pid), func(pid int) bool {
			return harness.ProcField(pid, "status", "Name") != name
		})
		return len(pids) > 0
	})
	return pids
}

func TestServiceRefusesBadRequests(t *testing.T) {
	s := harness.New(t).Serve()
	for _, body := range []string{
		``, `{`, `[]`, `{}`, `{"command": 1}`, `{"command": "true", "argv": ["true"]}`,
		`{"command": "true", "agnet": "x"}`, `{"command": "true", "agent": "nobody"}`,
		`{"command": "true", "session": "` + strings.Repeat("s", 100_000) + `"}`,
	} {
		if status, reply := s.Do("POST", "/v1/exec", body); status/100 != 4 || len(reply) > 2000 || reply == "" {
			t.Errorf("%.60s: status %d, %.300s", body, status, reply)
		}
	}
	// The service may hang up before all of this is sent.
	huge := `{"command": "` + strings.Repeat("x", 32<<20) + `"}`
	if status, reply, err := s.Try(t.Context(), "POST", "/v1/exec", huge); err == nil && status != http.StatusRequestEntityTooLarge {
		t.Errorf("a huge body: status %d, %.300s", status, reply)
	}
	s.Exec(harness.Request{Argv: []string{"echo", "a b"}}).Want(t, "a b\n")
}

func TestServiceReload(t *testing.T) {
	in := mixed(t, patient())
	s := in.Serve()
	inSession(in, "s", "touch", "/tmp/old").Want(t, "")

	in.Configure(mixedAgent + "acess = \"staged\"\n")
	in.Run("reload").WantError(t, "supervisor.toml", "acess", "access")
	in.Configure(mixedAgent + "[agents.broken]\npolicy = \"broken.toml\"\n")
	in.Write("broken.toml", "version = 1\n[[rule")
	in.Write("mixed.toml", harness.AllowAll)
	in.Run("reload").WantError(t, "broken.toml")
	s.Signal(syscall.SIGHUP)
	harness.WaitFor(t, "the service to say why", func() bool { return strings.Contains(s.Stderr.String(), "broken.toml") })
	wantStatus(t, inSession(in, "s", "rm", "/tmp/old"), "denied")
	inSession(in, "s", "ls", "/tmp/old").Want(t, "/tmp/old\n")

	for _, name := range []string{"verb", "signal"} {
		in.Write(name+"/"+name, "")
		in.Configure(fmt.Sprintf("[agents.default]\npolicy = \"mixed.toml\"\nworkspace = %q\n", name))
		if name == "verb" {
			in.Run("reload", "--yes").WantCode(t, 0)
		} else {
			s.Signal(syscall.SIGHUP)
			var held []harness.Record
			harness.WaitFor(t, "the reload", func() bool {
				held = harness.JSONLines[harness.Record](t, in.Run("policy", "proposals", "--json").Stdout)
				return len(held) > 0
			})
			in.Run("policy", "accept", held[0].ID).WantCode(t, 0)
		}
		inSession(in, "s", "ls").Want(t, name+"\n")
		in.Exec("-c", "ls").Want(t, name+"\n") // from the pool
	}
}

func TestServiceReloadLetsCommandsFinish(t *testing.T) {
	in := mixed(t, patient())
	s := in.Serve()
	p := start(in, gated, "--session", "s")
	old := sandboxed(t, s.Process)
	in.Configure(mixedAgent + patient("pids = 100"))
	in.Run("reload").WantCode(t, 0)
	in.Write("workspace/gate", "")
	p.Wait().Want(t, 0, "started\nfinished\n")
	waitGone(t, old)
}

func TestServiceDrains(t *testing.T) {
	in := mixed(t, patient()+"[service]\ndrain_timeout = \"1h\"\n")
	s := in.Serve()
	p := start(in, gated)
	unanswered := post(t.Context(), s, harness.Request{Command: "echo late"})
	waitingApprovals(t, in, 1)
	confined := sandboxed(t, s.Process)

	s.Signal(syscall.SIGTERM)
	wantStatus(t, <-unanswered, "declined")
	harness.WaitFor(t, "new work to be refused", func() bool {
		r, err := s.TryExec(t.Context(), harness.Request{Command: "true"})
		return err != nil || r.Status != "exited"
	})
	in.Write("workspace/gate", "")
	p.Wait().Want(t, 0, "started\nfinished\n")
	s.Wait().WantCode(t, 0)
	if _, err := os.Lstat(in.Socket); err == nil || slices.ContainsFunc(confined, harness.Alive) {
		t.Errorf("the socket (%v) or a sandbox is left", err)
	}
}

func TestServiceDrainIsBounded(t *testing.T) {
	in := mixed(t, "limits = { timeout = \"1h\" }\n[service]\ndrain_timeout = \"100ms\"\n")
	s := in.Serve()
	p := start(in, lingering)
	s.Stop()
	p.Wait().WantError(t, "supervisor: ")
	in.Run("audit", "verify").WantCode(t, 0)
}

func TestServiceRecoversFromSIGKILL(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Delegate()
		in.Configure(harness.DefaultAgent + patient())
		s := in.Serve()
		inSession(in, "s", "true").Want(t, "")
		s.Stop().WantCode(t, 0)
		clean := leftovers(in)

		s = in.Serve()
		finished := inSession(in, "s", "true")
		p := start(in, lingering, "--session", "s")
		records := in.Audit()
		running := records[slices.IndexFunc(records, func(r harness.Record) bool { return strings.Contains(r.Command, "sleep") })]
		confined := sandboxed(t, s.Process)
		s.Kill()
		p.Wait().WantCode(t, 125)
		waitGone(t, confined)

		for range 2 { // the second start must not report it again
			in.Serve().Stop().WantCode(t, 0)
		}
		records = in.Audit()
		interruptions := func(id string) int {
			return len(slices.DeleteFunc(strings.Split(recordsOf(records, id), "\n"), func(line string) bool { return !strings.Contains(line, "interrupted") }))
		}
		if interruptions(running.ID) != 1 || interruptions(finished.ID) != 0 {
			t.Errorf("want only the first interrupted, once:\n%s\n%s", recordsOf(records, running.ID), recordsOf(records, finished.ID))
		}
		if got := leftovers(in); !slices.Equal(got, clean) {
			t.Errorf("after the next start there is %q, want only %q", got, clean)
		}
		in.Run("audit", "verify").WantCode(t, 0)
	})
}

func TestServiceDeadSocketIsNoObstacle(t *testing.T) {
	in := harness.New(t)
	in.Serve().Kill()
	in.Run("exec", "-c", "echo alone").Want(t, 0, "alone\n")
	in.Run("reload").WantError(t, "hint: ")
}

func TestServiceStatus(t *testing.T) {
	in := mixed(t, patient()+"[agents.archivist]\n")
	harness.WantAll(t, in.Run("status").WantCode(t, 0).Stdout, in.Config, in.Socket, in.State+"/audit", "archivist")
	s := in.Serve()
	inSession(in, "morning", "true").Want(t, "")
	post(t.Context(), s, harness.Request{Command: "echo pending"})
	waitingApprovals(t, in, 1)
	for _, args := range [][]string{{"status"}, {"status", "--json"}} {
		harness.WantAll(t, in.Run(args...).WantCode(t, 0).Stdout, in.Config, in.Socket, in.State+"/audit", "archivist", "morning", "echo pending")
	}
}

func TestInitWritesAWorkingConfiguration(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Env = slices.DeleteFunc(in.Env, func(v string) bool { return strings.HasPrefix(v, "SUPERVISOR_CONFIG=") })
		const folder = `my "notes" é\`
		in.Write(folder+"/note", "hello\n")
		in.Run("init", "--workspace", folder).WantCode(t, 0)
		path := filepath.Join(in.Dir, "home/.config/agent-supervisor/supervisor.toml")
		written, err := os.ReadFile(path)
		harness.Check(t, err)
		harness.WantAll(t, string(written), "# ")
		harness.WantAll(t, in.Run("status").Stdout, path)
		in.Run("exec", "--yes", "-c", "cat note").Want(t, 0, "hello\n")

		in.Run("init").WantError(t, path)
		if kept, _ := os.ReadFile(path); !slices.Equal(kept, written) {
			t.Errorf("a second init changed the file to:\n%s", kept)
		}
	})
}
