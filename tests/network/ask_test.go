//go:build network

package network

import (
	"fmt"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// The rules only pin the registries to loopback, which no answer could open.
func TestAnInstallTakesOneAnswer(t *testing.T) {
	t.Parallel()
	for host, script := range map[string]string{
		"reg.example.com": `python3 -m pip install -q --disable-pip-version-check --target . -i https://reg.example.com/simple hello && python3 hello.py`,
		"npm.example.com": `echo {} >package.json && npm install --no-audit --registry https://npm.example.com @s/x && node node_modules/@s/x`,
	} {
		install := func(t *testing.T) *harness.Install {
			t.Parallel()
			in := harness.New(t)
			in.Configure(harness.DefaultAgent + fmt.Sprintf(`network = "ask"
limits = { timeout = "5m", memory = "2GiB", pids = 512 }
egress = [{ host = %q, upstream = %q, ca_file = "ca.pem", paths = ["/**"], decision = "ask" }]
`, host, startRegistry(t, in).Listener.Addr()))
			return in
		}
		t.Run(host+" here at a terminal", func(t *testing.T) {
			in := install(t)
			in.Dir = in.Mkdir("project")
			term := in.Terminal("run", "--here", "--yes", "--", "sh", "-c", script)
			term.Expect("[y/a/h/N]")
			term.Type("y\n")
			term.Expect("it arrived")
			if term.Wait().WantCode(t, 0); strings.Count(term.Screen(), "Approval needed") != 1 {
				t.Error(term.Screen())
			}
		})
		t.Run(host+" under the service", func(t *testing.T) {
			in := install(t)
			in.Serve()
			running := in.Start("exec", "--", "sh", "-c", "cd /tmp && "+script)
			var waiting []struct{ ID, Host string }
			harness.WaitFor(t, "a question", func() bool {
				waiting = harness.JSONLines[struct{ ID, Host string }](t, in.Run("approvals", "list", "--json").Stdout)
				return len(waiting) > 0 || running.Done()
			})
			if len(waiting) != 1 || waiting[0].Host != host {
				t.Fatalf("got %v from %v", waiting, running.Stderr.String())
			}
			in.Run("approvals", "approve", waiting[0].ID).WantCode(t, 0)
			harness.WantAll(t, running.Wait().WantCode(t, 0).Stdout, "it arrived")
		})
	}
}
