//go:build stress

package stress

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/tests/internal/harness"
)

const soakPolicy = `version = 1
children = "checked"
shell = true
write = "allow"
unlisted_children = "allow"
rule = [
	{ program = "sh", decision = "allow" }, { program = "touch", decision = "allow" }, { program = "echo", decision = "allow" },
	{ program = "mkdir", decision = "deny" },
]
`

const soakConfig = `[service]
idle_timeout = "2s"
pool = 1
[audit]
segment_size = "64KiB"
[agents.default]
policy = "checked.toml"
home = "kept"
limits = { timeout = "50s" }
[agents.online]
policy = "allow-all.toml"
limits = { timeout = "50s" }
egress = [{ host = "site.test", port = 80, upstream = %q, paths = ["/**"], decision = "ask" }]
[agents.editor]
policy = "allow-all.toml"
workspace = "workspace"
access = "staged"
limits = { timeout = "50s" }
[agents.coder]
policy = "checked.toml"
access = "scratch"
[model]
url = %q
[channels.socket]
path = %q
[channels.e2b]
listen = "127.0.0.1:0"
token_file = "e2b.token"
[[routes]]
when = { channel = "e2b" }
agent = "coder"
tools = ["shell", "write_file"]
[[routes]]
when = { channel = "socket" }
trust = "host"
`

// soakToken names one run of a job, or a child of it.
var soakToken = regexp.MustCompile(`soak-\d+(-child|-denied)?`)

// A soak is an installation on a small disk. Its verbs run as root.
type soak struct {
	*harness.Install
	t *testing.T
	// runner is the same installation as the user that commands have.
	runner  *harness.Install
	shift   *os.File
	service *harness.Service
	e2bURL  string

	jobs         []*job
	tokens       atomic.Int64
	ran, applied sync.Map // by token; ran holds the evidence
	kills        map[string]int
	fills, jumps int
}

func newSoak(t *testing.T) *soak {
	harness.Check(t, unix.Mount("tmpfs", os.TempDir(), "tmpfs", 0, fmt.Sprintf("size=%dm,mode=1777", size(192, 320))))
	s := &soak{t: t, runner: harness.NewUser(t), kills: map[string]int{}}
	operator := *s.runner
	s.Install, operator.UID = &operator, 0
	if !s.runner.Delegate() {
		t.Log("without cgroup v1, cgroups are not counted")
	}
	s.runner.ShareCgroups()

	var err error
	s.shift, err = os.Create(filepath.Join(filepath.Dir(s.Binary), "shift"))
	harness.Check(t, err)
	t.Cleanup(func() { _ = s.shift.Close() })
	harness.Check(t, errors.Join(s.shift.Truncate(8), s.shift.Chmod(0o644)))

	s.Socket = s.runner.Mkdir("sockets") + "/s"
	s.runner.Write("checked.toml", soakPolicy)
	s.runner.Write("e2b.token", e2bKey)
	network, site := s.networkJob()
	task, model := s.taskJob()
	s.runner.Configure(fmt.Sprintf(soakConfig, site, model, s.Socket))
	s.jobs = []*job{s.childrenJob(), s.detachedJob(), s.applyJob(), s.e2bJob(), network, task}
	return s
}

// Cgroups lists those of the service's sandboxes.
func (s *soak) Cgroups() []string { return s.runner.Cgroups() }

func (s *soak) anyInCgroups() bool {
	for _, dir := range s.Cgroups() {
		if pids, _ := os.ReadFile(dir + "/cgroup.procs"); len(pids) > 0 { // it may be gone
			return true
		}
	}
	return false
}

// serve does what the system unit does.
func (s *soak) serve() {
	monitor := harness.UnusedID(s.runner.UID + 1)
	runner := fmt.Sprintf("SUPERVISOR_RUNNER=%d:%d", s.runner.UID, s.runner.GID)
	prepare := s.Command("hand-over", fmt.Sprintf("%d:%[1]d", monitor))
	prepare.Env = append([]string{runner}, prepare.Env...)
	s.StartCommand(prepare).Wait().WantCode(s.t, 0)

	cmd := s.runner.Command("serve")
	cmd.Env = append([]string{runner}, cmd.Env...)
	cmd.SysProcAttr.Credential = &syscall.Credential{Uid: uint32(monitor), Gid: uint32(monitor)}
	cmd.SysProcAttr.AmbientCaps = []uintptr{unix.CAP_SETUID, unix.CAP_SETGID, unix.CAP_CHOWN}
	s.service = s.Attach(s.StartCommand(cmd))
	s.e2bURL = s.E2BURL()
}

// processes lists the service's by role, and notes the commands among them.
func (s *soak) processes() map[string][]int {
	found := map[string][]int{}
	for _, pid := range harness.Descendants(s.service.Cmd.Process.Pid) {
		argv, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // it may have ended
		name, _, _ := strings.Cut(string(argv), "\x00")
		role, ours := strings.CutPrefix(name, "supervisor: ")
		if strings.HasSuffix(harness.ProcField(pid, "status", "NSpid"), "\t1") {
			role = "init"
		} else if !ours || harness.ProcField(pid, "status", "PPid") != strconv.Itoa(s.service.Cmd.Process.Pid) { // a fork has its parent's name
			role = "other"
		}
		if token := soakToken.Find(argv); token != nil && (name == "sh" || name == "curl") {
			s.ran.Store(string(token), "it was among the processes")
		}
		found[role] = append(found[role], pid)
	}
	return found
}

// kill reports whether the process was still there, and still the service's.
func (s *soak) kill(role string, pid int) bool {
	process, err := os.FindProcess(pid) // which holds it, whoever gets its number next
	harness.Check(s.t, err)
	defer func() { _ = process.Release() }()
	for pid > 1 && pid != s.service.Cmd.Process.Pid {
		pid, _ = strconv.Atoi(harness.ProcField(pid, "status", "PPid"))
	}
	if pid <= 1 || process.Kill() != nil {
		return false
	}
	s.kills[role]++
	return true
}

// jump sets the service's clock, by turns behind the machine's and ahead of it.
func (s *soak) jump() {
	seconds := 3600 + rand.Int64N(48*3600)
	if s.jumps++; s.jumps%2 == 1 {
		seconds = -seconds
	}
	_, err := s.shift.WriteAt(binary.NativeEndian.AppendUint64(nil, uint64(seconds)), 0)
	harness.Check(s.t, err)
}

// onAFullDisk takes all the room of the state folder and the workspace meanwhile.
func (s *soak) onAFullDisk(meanwhile func()) {
	filler, err := os.CreateTemp("", "filler")
	harness.Check(s.t, err)
	defer func() { harness.Check(s.t, errors.Join(filler.Close(), os.Remove(filler.Name()))) }()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = filler.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		s.t.Fatalf("filling the disk: %v", err)
	}
	s.fills++
	meanwhile()
}

// holdings counts what the service could leak.
type holdings struct{ Descriptors, RunnerDescriptors, Goroutines, Processes, Mounts, Cgroups int }

// atRest counts once every session has been idle for long enough to end.
func (s *soak) atRest() (now holdings) {
	descriptors := func(pid int) int {
		open, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
		harness.Check(s.t, err)
		return len(open)
	}
	monitor, runner := s.service.Cmd.Process.Pid, s.service.Worker("runner")
	harness.WaitFor(s.t, "the service to come to rest", func() bool {
		s.service.Client.CloseIdleConnections()
		time.Sleep(200 * time.Millisecond)
		status := harness.JSONLines[struct {
			Goroutines int
			Sessions   []struct{}
		}](s.t, s.Run("status", "--json").WantCode(s.t, 0).Stdout)[0]
		before := now
		now = holdings{
			descriptors(monitor), descriptors(runner), status.Goroutines, len(harness.Descendants(monitor)),
			mountsIn(monitor, s.Dir) + mountsIn(runner, s.Dir), len(s.Cgroups()),
		}
		return now == before && len(status.Sessions) == 0
	})
	return now
}

func mountsIn(pid int, dir string) int {
	mounts, _ := os.ReadFile(fmt.Sprintf("/proc/%d/mounts", pid)) // the process is ours, and alive
	return strings.Count(string(mounts), dir)
}
