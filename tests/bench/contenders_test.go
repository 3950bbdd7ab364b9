//go:build bench

package bench

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"agent-supervisor/tests/internal/harness"
)

// install makes an installation that allows `true` and refuses to run without
// every layer. The top-level keys come first in its configuration.
func install(t *testing.T, keys string) *harness.Install {
	in := harness.New(t)
	in.Write("true.toml", "version = 1\nextends = \"inspect\"\n[[rule]]\nid = \"true\"\nprogram = \"true\"\ndecision = \"allow\"\n")
	layers := `["landlock", "cgroup"]`
	if withoutCgroup() {
		layers = `["landlock"]`
	}
	in.Configure(keys + "require = " + layers + "\n[agents.default]\npolicy = \"true.toml\"\n")
	in.Run("exec", "-c", "true").WantCode(t, 0)
	return in
}

// poster returns a function that runs `true` in a session ("" for none) over a
// connection of its own. It is as thin as a client can be.
func poster(t *testing.T, in *harness.Install, session string) func() error {
	conn, err := net.Dial("unix", in.Socket)
	harness.Check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	body := fmt.Sprintf(`{"command":"true","session":%q}`, session)
	request := fmt.Appendf(nil, "POST /v1/exec HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
	replies := bufio.NewReader(conn)
	return func() error {
		if _, err := conn.Write(request); err != nil {
			return err
		}
		resp, err := http.ReadResponse(replies, nil)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		reply, err := io.ReadAll(resp.Body)
		if err == nil && !bytes.Contains(reply, []byte(`"status":"exited","exit_code":0,`)) {
			return fmt.Errorf("the service answered %s", reply)
		}
		return err
	}
}

func timed(t *testing.T, name string, run func() error) *contender {
	return &contender{name: name, run: func() {
		if err := run(); err != nil {
			t.Fatalf("%s: %v", name, err)
		}
	}}
}

// process returns a function that runs a program in an installation, with all
// three streams on /dev/null.
func process(in *harness.Install, argv ...string) func() error {
	return func() error {
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = in.Workspace, in.Env
		return cmd.Run()
	}
}

// systemLinks are the host's links into /usr, by name.
func systemLinks() map[string]string {
	links := map[string]string{}
	for _, name := range []string{"/bin", "/lib", "/lib64"} {
		if target, err := os.Readlink(name); err == nil {
			links[name] = target
		}
	}
	return links
}

// bubblewrap runs `true` in new namespaces, with no seccomp, Landlock, cgroup
// or record.
func bubblewrap(t *testing.T, in *harness.Install) func() error {
	argv := []string{harness.NeedProgram(t, "bwrap"), "--unshare-all", "--die-with-parent", "--ro-bind", "/usr", "/usr", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"}
	for name, target := range systemLinks() {
		argv = append(argv, "--symlink", target, name)
	}
	return process(in, append(argv, "/usr/bin/true")...)
}

// runc runs `true` in the container that `runc spec` describes, over the
// host's /usr.
func runc(t *testing.T, in *harness.Install) func() error {
	program, bundle := harness.NeedProgram(t, "runc"), in.Mkdir("bundle")
	harness.Check(t, process(in, program, "spec", "--bundle", bundle, fmt.Sprint("--rootless=", os.Getuid() != 0))())
	in.Mkdir("bundle/rootfs/usr")
	for name, target := range systemLinks() {
		harness.Check(t, os.Symlink(target, filepath.Join(bundle, "rootfs", name)))
	}
	spec, err := os.ReadFile(filepath.Join(bundle, "config.json"))
	harness.Check(t, err)
	var compact bytes.Buffer
	harness.Check(t, json.Compact(&compact, spec))
	spec = compact.Bytes()
	for from, to := range map[string]string{
		`"terminal":true`: `"terminal":false`,
		`"args":["sh"]`:   `"args":["/usr/bin/true"]`,
		`"mounts":[`:      `"mounts":[{"destination":"/usr","type":"bind","source":"/usr","options":["rbind","ro"]},`,
	} {
		if !bytes.Contains(spec, []byte(from)) {
			t.Fatalf("runc's specification lacks %s", from)
		}
		spec = bytes.Replace(spec, []byte(from), []byte(to), 1)
	}
	in.Write("bundle/config.json", string(spec))
	// runc keeps its state in memory by default, so it does here too.
	return process(in, program, "--root", inMemory(t), "run", "--bundle", bundle, filepath.Base(in.Dir))
}

func inMemory(t *testing.T) string {
	dir, err := os.MkdirTemp("/dev/shm", "sv-")
	harness.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// syncedAppend does to a file what the audit log must do before a launch.
func syncedAppend(t *testing.T, in *harness.Install) func() error {
	file, err := os.OpenFile(in.Path("appended"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	harness.Check(t, err)
	t.Cleanup(func() { _ = file.Close() })
	record := bytes.Repeat([]byte("x"), 512)
	return func() error {
		if _, err := file.Write(record); err != nil {
			return err
		}
		return unix.Fdatasync(int(file.Fd()))
	}
}

// npmPeers returns those of the npm sandboxes that are on PATH and work. Each
// runs inside a bubblewrap that takes only its network away.
func npmPeers(t *testing.T) []*contender {
	in := harness.New(t)
	in.Env = append(in.Env, "PATH="+os.Getenv("PATH"))
	offline := []string{harness.NeedProgram(t, "bwrap"), "--unshare-net", "--dev-bind", "/", "/", "--"}
	var peers []*contender
	for _, argv := range [][]string{{"srt", "true"}, {"codex", "sandbox", "--", "true"}} {
		name := "`" + argv[0] + "`"
		run := process(in, slices.Concat(offline, argv)...)
		if _, err := exec.LookPath(argv[0]); err != nil {
			addNote(measuredAs + name + " is not on PATH.")
		} else if err := run(); err != nil {
			addNote(fmt.Sprintf("%s is left out because %q failed: %v.", measuredAs+name, argv, err))
		} else {
			peers = append(peers, timed(t, name, run))
		}
	}
	return peers
}
