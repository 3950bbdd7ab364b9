// Package harness drives the built supervisor binary the way its users do.
//
// A test makes an [Install] (a configuration, a workspace and a home of its
// own in a temporary folder) and runs verbs in it:
//
//	func TestMain(m *testing.M) { harness.Main(m) }
//
//	func TestEcho(t *testing.T) {
//		harness.EachUser(t, func(t *testing.T, in *harness.Install) {
//			in.Run("exec", "-c", "echo hi").Want(t, 0, "hi\n")
//		})
//	}
//
// These variables let the tests run where there is no Go toolchain:
//
//	SUPERVISOR_TEST_BINARY   the binary to test, instead of building one
//	SUPERVISOR_TEST_SLOW     a factor for every timeout, such as 30 under emulation
//	SUPERVISOR_TEST_SERVICE  the configuration file of a running service; see EachUser
//	SUPERVISOR_TEST_COVER    GOCOVERDIR for the verbs
//	SUPERVISOR_TEST_RACE     GORACE for the verbs
//	CI                       "true" turns every skip into a failure
package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

// patience bounds every wait. It is only reached when something is broken.
const patience = time.Minute

var built struct {
	sync.Mutex
	dir   string
	paths map[string]string
}

// Main runs a package's tests, then any functions given, and removes what
// [Build] made. A run that leaves a sandbox's cgroup behind fails.
func Main(m interface{ Run() int }, afterwards ...func()) {
	leave := fenceCgroups()
	code := m.Run()
	for _, f := range afterwards {
		f()
	}
	if built.dir != "" {
		_ = os.RemoveAll(built.dir)
	}
	if err := leave(); err != nil {
		fmt.Println("FAIL:", err)
		code = max(code, 1)
	}
	os.Exit(code)
}

// Binary returns the path of the binary under test.
func Binary(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("SUPERVISOR_TEST_BINARY"); path != "" {
		abs, err := filepath.Abs(path)
		Check(t, err)
		return abs
	}
	return Build(t, "agent-supervisor/cmd/supervisor")
}

// Build compiles a program once per test run, into a folder that every user
// can read, and returns its path.
func Build(t testing.TB, pkg string, flags ...string) string {
	t.Helper()
	built.Lock()
	defer built.Unlock()
	key := fmt.Sprint(pkg, flags)
	if path, ok := built.paths[key]; ok {
		return path
	}
	if built.dir == "" {
		dir, err := os.MkdirTemp("", "sv-bin-")
		Check(t, err)
		Check(t, os.Chmod(dir, 0o755))
		built.dir, built.paths = dir, map[string]string{}
	}
	path := filepath.Join(built.dir, strconv.Itoa(len(built.paths)), filepath.Base(pkg))
	args := append(append([]string{"build", "-o", path}, flags...), pkg)
	if out, err := exec.Command("go", args...).CombinedOutput(); err != nil {
		t.Fatalf("building %s: %v\n%s", pkg, err, out)
	}
	built.paths[key] = path
	return path
}

// Scale stretches a timeout by SUPERVISOR_TEST_SLOW.
func Scale(d time.Duration) time.Duration {
	if factor, err := strconv.ParseFloat(os.Getenv("SUPERVISOR_TEST_SLOW"), 64); err == nil && factor > 0 {
		return time.Duration(float64(d) * factor)
	}
	return d
}

// WaitFor polls until done reports true, and fails the test if it never does.
func WaitFor(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(Scale(patience))
	for pause := time.Millisecond; !done(); pause = min(pause+pause/4, Scale(50*time.Millisecond)) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// Missing skips a test because the machine lacks something. In CI nothing may
// be missing, so there it fails.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI needs %s", what)
	}
	t.Skipf("this machine lacks %s", what)
}

// NeedProgram returns the path of a program in the system folders, which are
// the only ones that a sandbox sees, or reports it as [Missing].
func NeedProgram(t testing.TB, name string) string {
	t.Helper()
	for _, dir := range filepath.SplitList(systemPath) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	Missing(t, "the program "+name)
	return ""
}

// Check fails the test if err is not nil.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// WantAll fails the test unless text has each of the parts.
func WantAll(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}
