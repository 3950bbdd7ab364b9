//go:build network

package network

import (
	"encoding/pem"
	"fmt"
	"net"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// apart reports whether the test is in network and mount namespaces of its own, with
// nothing but loopback. If it is not, it runs it again in such.
func apart(t *testing.T) bool {
	const variable = "NETWORK_TEST_OUTER"
	namespace, err := os.Readlink("/proc/self/ns/net")
	harness.Check(t, err)
	if outer := os.Getenv(variable); outer != "" && outer != namespace {
		return true
	}
	if os.Getuid() != 0 {
		harness.Missing(t, "root, to make a network namespace")
	}
	again := exec.Command(os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	again.Env = append(os.Environ(), variable+"="+namespace, "SUPERVISOR_TEST_BINARY="+harness.Binary(t), "CI=true")
	again.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	harness.WantAll(t, output(t, again), "--- PASS: "+t.Name()+" ")
	return false
}

// publish makes the registries look like public ones: by their address, their names
// and their authority. It must be called apart.
func publish(t *testing.T) {
	const address, ownAddress = "93.184.215.14", "93.184.216.9"
	output(t, exec.Command("ip", "link", "set", "lo", "up"))
	far := listenApart(t, address)
	// Only a route makes this one the machine's own.
	output(t, exec.Command("ip", "route", "add", "local", ownAddress, "dev", "lo"))
	served := packages(t)
	served["/simple/hello/"] = strings.Replace(served["/simple/hello/"], `href="`, `href="https://files.example.com`, 1)
	server := httptest.NewUnstartedServer(served)
	harness.Check(t, server.Listener.Close())
	server.Listener = far
	server.StartTLS()
	t.Cleanup(server.Close)

	dir := t.TempDir()
	harness.Check(t, os.Mkdir(dir+"/certs", 0o755))
	for name, text := range map[string]string{
		"hosts":                     address + " reg.example.com files.example.com npm.example.com\n127.0.0.1 localhost private.example.com\n" + ownAddress + " own.example.com\n",
		"certs/ca-certificates.crt": string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})),
	} {
		harness.Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	harness.Check(t, syscall.Mount(dir+"/hosts", "/etc/hosts", "", syscall.MS_BIND, ""))
	harness.Check(t, syscall.Mount(dir+"/certs", "/etc/ssl/certs", "", syscall.MS_BIND, ""))
}

// listenApart listens at an address in a further network namespace, across a cable.
func listenApart(t *testing.T, address string) (listener net.Listener) {
	near, err := os.Open("/proc/thread-self/ns/net")
	harness.Check(t, err)
	defer near.Close()
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread() // for good, so that no other goroutine gets this thread
		if err = syscall.Unshare(syscall.CLONE_NEWNET); err != nil {
			return
		}
		cable := exec.Command("sh", "-ec", `ip link add far type veth peer name near netns /proc/self/fd/3
			ip address add "$0/24" dev far; ip link set far up`, address)
		cable.ExtraFiles, cable.Stderr = []*os.File{near}, os.Stderr
		if err = cable.Run(); err == nil {
			listener, err = net.Listen("tcp", address+":443")
		}
	}()
	<-done
	harness.Check(t, err)
	output(t, exec.Command("sh", "-ec", `ip address add "${0%.*}.1/24" dev near; ip link set near up`, address))
	return listener
}

// answer runs a script under a new service, gives each question the verb, and returns
// the hosts that were asked about.
func answer(t *testing.T, verb, script string) (_ harness.Output, hosts []string) {
	in := asking(t)
	in.Serve()
	running := in.Start("exec", "--", "sh", "-c", "cd /tmp && "+script)
	for !running.Done() {
		var waiting []struct{ ID, Host string }
		harness.WaitFor(t, "a question, or the end", func() bool {
			waiting = harness.JSONLines[struct{ ID, Host string }](t, in.Run("approvals", "list", "--json").Stdout)
			return len(waiting) > 0 || running.Done()
		})
		for _, question := range waiting {
			hosts = append(hosts, question.Host)
			in.Run("approvals", verb, question.ID).WantCode(t, 0)
		}
	}
	return running.Wait(), hosts
}

// asking has no egress rule.
func asking(t *testing.T) *harness.Install {
	in := harness.New(t)
	in.Configure(harness.DefaultAgent + "network = \"ask\"\nlimits = { timeout = \"5m\", memory = \"2GiB\", pids = 512 }\n")
	return in
}

func TestAnInstallFromUnlistedHosts(t *testing.T) {
	t.Parallel()
	if !apart(t) {
		return
	}
	publish(t)
	const pip = `python3 -m pip install --target . -i https://%s/simple hello && python3 hello.py`
	// Node has the public authorities built in, so it must be shown their stand-in.
	const npm = `echo {} >package.json && NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt npm install --registry https://%s @s/x && node node_modules/@s/x`
	for script, hosts := range map[string][]string{pip: {"reg.example.com", "files.example.com"}, npm: {"npm.example.com"}} {
		script = fmt.Sprintf(script, hosts[0])
		t.Run(hosts[0]+" here at a terminal", func(t *testing.T) {
			in := asking(t)
			in.Dir = in.Mkdir("project")
			term := in.Terminal("run", "--here", "--yes", "--", "sh", "-c", script)
			for _, host := range hosts {
				term.Expect("Approval needed")
				term.Expect(host + ":443")
				term.Expect("[y/a/h/N]")
				term.Type("y\n")
			}
			term.Expect("it arrived")
			if term.Wait().WantCode(t, 0); strings.Count(term.Screen(), "Approval needed") != len(hosts) {
				t.Error(term.Screen())
			}
		})
		t.Run(hosts[0]+" under the service", func(t *testing.T) {
			out, asked := answer(t, "approve", script)
			if harness.WantAll(t, out.WantCode(t, 0).Stdout, "it arrived"); !slices.Equal(asked, hosts) {
				t.Errorf("asked about %v", asked)
			}
		})
	}
	for _, c := range []struct{ verb, host, refusal string }{
		{"deny", "reg.example.com", "needs approval"},
		{"approve", "private.example.com", "private or special address"},
		{"approve", "own.example.com", "one of this machine"},
	} {
		t.Run(c.verb+" "+c.host, func(t *testing.T) {
			out, asked := answer(t, c.verb, "export PIP_RETRIES=1; "+fmt.Sprintf(pip, c.host))
			if out.WantError(t, c.refusal); !slices.Equal(asked, []string{c.host}) {
				t.Errorf("asked about %v", asked)
			}
		})
	}
}
