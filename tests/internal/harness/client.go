package harness

import (
	"os"
	"os/exec"
	"testing"
)

// Client returns the path of the small client, which lies beside [Binary].
func Client(t testing.TB) string {
	t.Helper()
	path := Binary(t) + "-client"
	built.Lock()
	defer built.Unlock()
	if _, err := os.Stat(path); err == nil {
		return path
	} else if os.Getenv("SUPERVISOR_TEST_BINARY") != "" {
		Missing(t, "the client "+path)
	}
	build := exec.Command("go", "build", "-o", path, "agent-supervisor/cmd/supervisor-client")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("building the client: %v\n%s", err, out)
	}
	return path
}

// With returns the same installation with another program for its verbs.
func (in *Install) With(binary string) *Install {
	same := *in
	same.Binary = binary
	return &same
}

// CopyProgram copies a program to a name in the installation, and returns its path.
func (in *Install) CopyProgram(from, name string) string {
	in.t.Helper()
	path := in.Write(name, "")
	// A child that this process forked while writing would keep the file busy.
	if out, err := exec.Command("cp", from, path).CombinedOutput(); err != nil {
		in.t.Fatalf("%v: %s", err, out)
	}
	Check(in.t, os.Chmod(path, 0o755))
	return path
}
