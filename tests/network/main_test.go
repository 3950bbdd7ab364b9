//go:build network

// Package network takes other people's programs through the proxy, with no
// setting of their own. Every rule pins its upstream to a server of the test's, and
// what has no rule runs in a network namespace that has only loopback.
package network

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const key = "sk-canary-0123456789abcdef"

// tools returns a path among those that scripts/with-tool installed.
func tools(t *testing.T, name string) string {
	if os.Getenv("NETWORK_TOOLS") == "" {
		harness.Missing(t, "the clients and servers that `make test-network` installs")
	}
	path, err := filepath.EvalSymlinks(filepath.Join(os.Getenv("NETWORK_TOOLS"), name))
	harness.Check(t, err)
	return path
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
	return strings.TrimSpace(string(out))
}

// serve starts a service whose agent has the rules, and sees the clients at /tools.
func serve(t *testing.T, in *harness.Install, rules string, more ...string) {
	mounts := fmt.Sprintf(`{ source = %q, target = "/tools" }`, tools(t, ""))
	for _, dir := range more {
		mounts += fmt.Sprintf(`, { source = %q }`, dir)
	}
	in.Write("key", key)
	in.Configure(harness.DefaultAgent + fmt.Sprintf(`limits = { timeout = "5m", memory = "2GiB", pids = 512 }
env = { PYTHONPATH = "/tools/clients" }
mounts = [%s]
egress = [%s]
[credentials.key]
file = "key"
env = "KEY"
`, mounts, rules))
	in.Serve()
}

// want runs a script in a new folder of a new sandbox.
func want(t *testing.T, in *harness.Install, script string, parts ...string) string {
	t.Helper()
	r := in.For(t).Exec("--", "sh", "-ec", `cd "$(mktemp -d)"; PATH=/tools/clients/bin:$PATH; `+script)
	got := r.Stdout + r.Stderr + r.Reason
	harness.WantAll(t, got, parts...)
	if strings.Contains(got, key) {
		t.Errorf("the key is in:\n%s", got)
	}
	return got
}

// freeAddress is for a server that cannot be handed its socket.
func freeAddress(t *testing.T) (address, port string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Check(t, err)
	defer listener.Close()
	address = listener.Addr().String()
	return address, strings.TrimPrefix(address, "127.0.0.1:")
}

// start runs a server until the test ends, and waits for it to listen.
func start(t *testing.T, address string, cmd *exec.Cmd) {
	var log harness.Buffer
	cmd.Stdout, cmd.Stderr = &log, &log
	harness.Check(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGINT)
		if _ = cmd.Wait(); t.Failed() {
			t.Logf("%s said:\n%s", cmd, &log)
		}
	})
	harness.WaitFor(t, "a server at "+address, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
}
