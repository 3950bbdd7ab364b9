//go:build siem

package siem

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

// validate returns the schema's complaints.
func validate(t *testing.T, events string) string {
	cmd := exec.Command(tool(t, "ocsf/bin/python"), "testdata/validate.py")
	cmd.Stdin = strings.NewReader(events)
	out, err := cmd.CombinedOutput()
	complaints, whole := strings.CutSuffix(string(out), fmt.Sprintln(strings.Count(events, "\n"), "checked"))
	if err != nil || !whole {
		t.Fatalf("%v: %s", err, out)
	}
	return complaints
}

func TestAServicesRecordsAreValidOCSF(t *testing.T) {
	site := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer site.Close()
	model := fakemodel.Start(t, fakemodel.Shell("echo hi"), fakemodel.Say("done"))
	in := harness.New(t)
	in.Configure(harness.DefaultAgent + fmt.Sprintf(`limits.timeout = "1m"
network = "ask"
egress = [{ host = "site.test", port = 80, upstream = %q, paths = ["/open"], decision = "ask" }]
[agents.careful]
policy = "inspect"
[model]
url = %q
`, site.Listener.Addr(), model.URL))
	in.Serve()
	in.Run("ask", "say hi").WantCode(t, 0)
	for range 2 {
		in.Run("exec", "--agent", "careful", "-c", "rm x").WantCode(t, 126)
	}
	curl := in.Start("exec", "--yes", "--", "curl", "-s", "http://site.test/open", "http://site.test/shut")
	var questions []struct{ ID string }
	harness.WaitFor(t, "a question", func() bool {
		questions = harness.JSONLines[struct{ ID string }](t, in.Run("approvals", "list", "--json").Stdout)
		return len(questions) > 0
	})
	in.Run("approvals", "approve", questions[0].ID, "--for", "1h").WantCode(t, 0)
	curl.Wait()

	events := in.Run("audit", "export").WantCode(t, 0).Stdout
	harness.WantAll(t, events, `"event":"task"`, `"event":"approval"`, `"class_uid":1007`, `"class_uid":4002`)
	if complaints := validate(t, events); complaints != "" {
		t.Error(complaints)
	}
	broken := strings.NewReplacer(`"severity_id":1`, `"severity_id":77`, `"cmd_line"`, `"cmd"`).Replace(events)
	harness.WantAll(t, validate(t, broken), "severity_id", "'cmd'")
}

func TestEveryEventIsValidOCSF(t *testing.T) {
	in := harness.New(t)
	log, err := audit.Open(in.Mkdir("log"), audit.Options{})
	harness.Check(t, err)
	full := audit.Record{
		ID: "a.2", Parent: "a", Agent: "coder", Channel: "socket", Sender: "1", Session: "s", Person: "ana", Task: "t", Tool: "shell",
		Command: "ls", Decision: "allow", Rule: "r", Policy: strings.Repeat("a", 64), Reason: "why", ExitCode: new(1), Count: 2,
	}
	shapes := []audit.Record{{}, {Sender: "1"}, {Person: "ana"}, {Policy: full.Policy}, full}
	for _, detail := range []map[string]string{
		{"host": "example.com", "port": "443"}, {"host": "::1", "port": "80", "method": "GET", "path": "/a"},
		{"host": "not a name_", "method": "BREW"}, {"method": "GET"},
	} {
		shapes = append(shapes, audit.Record{Detail: detail})
	}
	for _, layer := range audit.Layers() {
		full.Layer = layer
		shapes = append(shapes, full, audit.Record{Layer: layer})
	}
	for _, event := range audit.Events() {
		for _, r := range shapes {
			r.Event = event
			harness.Check(t, log.AppendUnsynced(r))
		}
	}
	harness.Check(t, log.Close())
	if complaints := validate(t, in.Run("audit", "export", "--dir", in.Path("log")).WantCode(t, 0).Stdout); complaints != "" {
		t.Errorf("%.6000s", complaints)
	}
}
