// Package service tests the service as its package runs and upgrades it: with two
// users, and on what the first release left behind.
package service

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// A pair is an installation whose own user is the runner's.
type pair struct {
	*harness.Install
	t       *testing.T
	monitor int
	// operator runs verbs as root.
	operator *harness.Install
}

func newUser(t *testing.T) *harness.Install {
	if os.Getuid() != 0 {
		harness.Missing(t, "root, to be two users")
	}
	return harness.NewUser(t)
}

func pairOf(t *testing.T, in *harness.Install) *pair {
	operator := *in
	operator.UID = 0
	return &pair{in, t, harness.UnusedID(in.UID + 1), &operator}
}

// serve does what the system unit does.
func (p *pair) serve() *harness.Service {
	p.t.Helper()
	runner := fmt.Sprintf("SUPERVISOR_RUNNER=%d:%d", p.UID, p.GID)
	prepare := p.operator.Command("hand-over", fmt.Sprintf("%d:%[1]d", p.monitor))
	prepare.Env = append([]string{runner}, prepare.Env...)
	p.StartCommand(prepare).Wait().WantCode(p.t, 0)

	cmd := p.Command("serve")
	cmd.Env = append([]string{runner}, cmd.Env...)
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(p.monitor), Gid: uint32(p.monitor)}
	cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_CHOWN}
	return p.Attach(p.StartCommand(cmd))
}

// configure puts the socket in a folder of its own, open to the runner's group as in the package.
func (p *pair) configure(text string) {
	p.Socket = p.Mkdir("sockets") + "/s"
	p.Configure(fmt.Sprintf("%s\n[channels.socket]\npath = %q\ngroup = '%d'\n", text, p.Socket, p.GID))
	harness.Check(p.t, os.Chmod(p.Config, 0o644))
}

func ownerOf(t *testing.T, path string) int {
	t.Helper()
	var stat unix.Stat_t
	harness.Check(t, unix.Lstat(path, &stat))
	return int(stat.Uid)
}

const patient = "limits = { timeout = '1m', output = '8MiB' }\n"

func TestCommandsHaveAUserThatOwnsNothing(t *testing.T) {
	p := pairOf(t, newUser(t))
	key := p.Write("keys/model.key", "canary-0123456789\n")
	p.configure(harness.DefaultAgent + patient + "model = { api_key_file = 'keys/model.key' }\n")
	s := p.serve()
	p.operator.Start("exec", "--", "sh", "-c", "echo started; sleep 600").Expect("started")

	monitor := s.Cmd.Process.Pid
	below := harness.Descendants(s.Worker("runner"))
	if len(below) < 2 {
		t.Fatalf("the runner has the processes %v", below)
	}
	for _, pid := range append(below, s.Worker("runner")) {
		if uids := harness.ProcField(pid, "status", "Uid"); uids != "" && strings.Count(uids, strconv.Itoa(p.UID)) != 4 {
			t.Errorf("%s has the uids %s", harness.ProcField(pid, "status", "Name"), uids)
		}
	}
	for _, pid := range []int{monitor, s.Worker("runner")} {
		threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
		harness.Check(t, err)
		for _, thread := range threads {
			for _, set := range []string{"CapInh", "CapPrm", "CapEff", "CapAmb"} {
				if got := harness.ProcField(pid, "task/"+thread.Name()+"/status", set); strings.Trim(got, "0") != "" {
					t.Errorf("a thread of %d has %s %s", pid, set, got)
				}
			}
		}
	}
	for _, path := range []string{key, filepath.Dir(key), p.Config, p.Path("allow-all.toml"), p.Socket, p.State, p.State + "/audit", p.State + "/accepted.json"} {
		if ownerOf(t, path) != p.monitor {
			t.Errorf("%s belongs to %d", path, ownerOf(t, path))
		}
	}
	p.Run("exec", "--", "true").WantError(t, "user that commands run as")
	harness.WantAll(t, p.operator.Run("audit", "denials", "--json").Stdout, "socket/peer")

	report := func() string { return p.operator.Run("doctor").Stdout }
	harness.WantAll(t, report(), "owns no key", "a command ran in a real sandbox")
	harness.Check(t, os.Chmod(key, 0o640))
	harness.Check(t, os.Chown(p.Path("allow-all.toml"), p.UID, p.GID))
	harness.WantAll(t, report(), "commands run as, can read it", "commands run as, owns it")
}

func TestAKeyThatAnACLGrantedPassesToTheMonitor(t *testing.T) {
	p := pairOf(t, newUser(t))
	key := p.Write("model.key", "canary-0123456789\n")
	harness.Check(t, os.Chown(key, 0, 0))
	acl := []byte{2, 0, 0, 0}
	for _, entry := range [][3]int{{1, 6, -1}, {2, 4, p.UID}, {4, 0, -1}, {16, 4, -1}, {32, 0, -1}} { // u::rw u:UID:r g:: m::r o::
		acl = binary.LittleEndian.AppendUint32(append(acl, byte(entry[0]), 0, byte(entry[1]), 0), uint32(entry[2]))
	}
	harness.Check(t, unix.Setxattr(key, "system.posix_acl_access", acl, 0))
	p.configure(harness.DefaultAgent + "model = { api_key_file = 'model.key' }\n")
	p.serve()
	report := p.operator.Run("doctor").Stdout
	if !strings.Contains(report, "can read no key") || strings.Contains(report, "cannot read it") {
		t.Error(report)
	}
}

func TestWorkInAFolderThatTheMonitorCannotEnter(t *testing.T) {
	p := pairOf(t, newUser(t))
	p.Write("private/project/old", "old\n")
	p.Write("private/project/name\xff", "odd\n")
	harness.Check(t, os.Chmod(p.Write("private/tools/real", "#!/bin/sh\necho tool\n"), 0o700))
	harness.Check(t, os.Symlink("real", p.Path("private/tools/tool")))
	harness.Check(t, os.Chmod(p.Path("private"), 0o700))
	upstream := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "served") }))
	defer upstream.Close()
	p.configure(fmt.Sprintf(`[agents.default]
policy = "allow-all.toml"
workspace = "private/project"
access = "staged"
home = "kept"
mounts = [{ source = "private/tools", target = "/tools" }]
env = { PATH = "/tools:/usr/bin:/bin" }
egress = [{ host = "example.com", port = 80, paths = ["/"], upstream = %q }]
`, upstream.Listener.Addr()) + patient + "[agents.hasty]\npolicy = 'allow-all.toml'\nlimits = { timeout = '1s', output = '1KiB' }\n")
	s, in := p.serve(), p.operator

	in.Exec("--", "tool").Want(t, "tool\n")
	in.Run("exec", "--", "sh", "-c", "cat name*").Want(t, 0, "odd\n")
	in.Run("exec", "--", "/tools/none").WantCode(t, 127)
	in.Run("exec", "--", "sh", "-c", "echo out; echo err >&2; exit 3").Want(t, 3, "out\n").WantError(t, "err")
	in.Run("exec", "--agent", "hasty", "--", "sleep", "600").WantCode(t, 124)
	in.Run("exec", "--agent", "hasty", "--", "head", "-c", "2000", "/dev/zero").WantError(t, "output limit")
	large := strings.Repeat("0123456789abcde\n", 1<<16)
	in.RunInput(large, "run", "--", "cat").Want(t, 0, large)
	harness.NeedProgram(t, "curl")
	in.Exec("--", "curl", "-sS", "http://example.com/").Want(t, "served")

	terminal := in.Terminal("run", "--", "sh", "-c", "test -t 0 && echo ready; read line; echo got $line")
	terminal.Expect("ready")
	terminal.Type("this\n")
	terminal.Expect("got this")
	terminal.Wait().WantCode(t, 0)

	client := in.Start("exec", "--", "sh", "-c", "echo started; exec sleep 600")
	client.Expect("started")
	client.Signal(syscall.SIGINT)
	client.Wait()

	in.Exec("--", "sh", "-c", "echo new >new; rm old; echo kept >~/file").Want(t, "")
	harness.WantAll(t, in.Run("workspace", "diff").WantCode(t, 0).Stdout, "+new", "-old")
	in.Run("workspace", "apply", "--yes").WantCode(t, 0)
	if ownerOf(t, p.Path("private/project/new")) != p.UID {
		t.Error("what was applied is not the runner's")
	}
	in.Run("workspace", "undo").WantCode(t, 0)
	in.Run("workspace", "discard").WantCode(t, 0)
	in.Exec("--", "sh", "-c", "cat old ~/file").Want(t, "old\nkept\n")
	in.Run("session", "reset", "--home").WantCode(t, 0)
	in.Exec("--", "sh", "-c", "ls ~").Want(t, "")
	harness.WantAll(t, in.Run("doctor").Stdout, "private/project belongs to "+strconv.Itoa(p.UID), "can read /workspace, /tools")
	in.Run("audit", "verify").WantCode(t, 0)
	s.Stop().WantCode(t, 0)
}

func TestChildrenAreCheckedAcrossTheTwoUsers(t *testing.T) {
	p := pairOf(t, newUser(t))
	p.Write("checked.toml", `version = 1
children = "checked"
rule = [{ id = "sh", program = "sh", decision = "allow" }, { id = "uname", program = "uname", decision = "allow" }]
`)
	p.configure("[agents.default]\npolicy = 'checked.toml'\n" + patient)
	p.serve()
	p.operator.Run("exec", "--", "sh", "-c", "uname; id").Want(t, 126, "Linux\n").WantError(t, "did not run id")
	harness.WantAll(t, p.operator.Run("audit", "list", "--json").Stdout, `"command":"uname"`, `"parent":`)
}

func TestNeitherProcessOutlivesTheOther(t *testing.T) {
	p := pairOf(t, newUser(t))
	p.configure(harness.DefaultAgent + patient)
	for _, victim := range []string{"runner", "monitor"} {
		s := p.serve()
		client := p.operator.Start("exec", "--", "sh", "-c", "echo started; sleep 600")
		client.Expect("started")
		all, pid := harness.Descendants(s.Cmd.Process.Pid), s.Cmd.Process.Pid
		if victim == "runner" {
			if pid = s.Worker("runner"); pid == 0 {
				t.Fatal("there is no runner")
			}
		}
		harness.Check(t, syscall.Kill(pid, syscall.SIGKILL))
		if out := s.Wait(); victim == "runner" {
			out.WantError(t, "the runner")
		}
		client.Wait().WantCode(t, 125)
		for _, pid := range all {
			harness.WaitFor(t, fmt.Sprint("the end of ", pid), func() bool { return !harness.Alive(pid) })
		}
	}
	p.serve()
	p.operator.Exec("--", "echo", "back").Want(t, "back\n")
	p.operator.Run("audit", "verify").WantCode(t, 0)
}
