package tests

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

// useTool has the model make one call, and returns what the model was told.
func useTool(t *testing.T, in *harness.Install, model *fake.Server, name, arguments string) string {
	t.Helper()
	model.Script(fake.Tool(name, arguments), fake.Say("ok"))
	in.Run("ask", "go").Want(t, 0, "ok\n")
	return lastRequest(model).Last()
}

func TestToolsFollowTrust(t *testing.T) {
	in, model := withModel(t, inspectAgent)
	harness.WantAll(t, useTool(t, in, model, "host_status", `{"process":"tests.test"}`), "kernel: Linux", "time: 2", "memory:", "load:", "free of", "tests.test")
	if got := lastRequest(model).ToolNames(); !slices.Equal(got, []string{"shell", "host_status", "list_files", "read_file", "remember"}) {
		t.Errorf("host tools: %v", got)
	}

	useModel(in, model, inspectAgent+lowered)
	if shell, made := useTool(t, in, model, "shell", `{"command":"df -h"}`), useTool(t, in, model, "teleport", `{}`); shell != made {
		t.Errorf("%q differs from %q", shell, made)
	}
	useModel(in, model, "protocol = \"text\"\n"+inspectAgent+lowered)
	model.Script(fake.Say("df -h"), fake.Say("DONE: ok"))
	in.Run("ask", "--yes", "go").Want(t, 0, "ok\n")
	for _, r := range model.Requests()[2:] {
		if strings.Contains(r.Body, "shell") || strings.Contains(r.Body, "host_status") {
			t.Errorf("the model was told: %s", r.Body)
		}
	}
	if denied := eventsNamed(in, "denied"); len(denied) != 3 || denied[0].Command != "df -h" || denied[2].Command != "df -h" {
		t.Errorf("denials: %+v", denied)
	}

	useModel(in, model, inspectAgent+lowered+"tools = [\"shell\"]\n")
	harness.WantAll(t, useTool(t, in, model, "shell", `{"command":"df -h"}`), "declined")
}

func TestFileTools(t *testing.T) {
	in, model := withModel(t, inspectAgent+lowered)
	for i := range 5000 {
		in.Write(fmt.Sprintf("workspace/many/%04d", i), "")
	}
	in.Write("workspace/é b.txt", "\ufeffhello\r\n")
	secret := in.Write("home/.ssh/config", "canary")
	harness.WantAll(t, useTool(t, in, model, "list_files", `{"path":"many"}`), "5000 files", "0000", "continue with offset")
	harness.WantAll(t, useTool(t, in, model, "list_files", `{"path":"many","offset":"4999"}`), "5000 files", "\n4999")
	harness.WantAll(t, useTool(t, in, model, "read_file", `{"path":"é b.txt"}`), "10 bytes", ":\nhello")
	harness.WantAll(t, useTool(t, in, model, "read_file", `{"path":"typo"}`), "error: ")
	for _, path := range []string{"~/.ssh/config", secret} {
		harness.WantAll(t, useTool(t, in, model, "read_file", fmt.Sprintf(`{"path":%q}`, path)), "denied: ")
	}
	if denials := harness.JSONLines[harness.Record](t, in.Run("audit", "denials", "--json").Stdout); len(denials) != 2 {
		t.Errorf("denials: %+v", denials)
	}
}

func TestWriteFileIsStaged(t *testing.T) {
	in, model := withModel(t, "[agents.default]\npolicy = \"write.toml\"\nworkspace = \"workspace\"\naccess = \"staged\"\n")
	in.Write("write.toml", "version = 1\nwrite = \"allow\"\n")
	harness.WantAll(t, useTool(t, in, model, "write_file", `{"path":"new.txt","content":"draft\n"}`), "wrote 6 bytes")
	harness.WantAll(t, useTool(t, in, model, "read_file", `{"path":"new.txt"}`), "draft")
	if _, err := os.Stat(in.Path("workspace/new.txt")); !os.IsNotExist(err) {
		t.Errorf("the real folder changed: %v", err)
	}
	in.Write("write.toml", "version = 1\n")
	harness.WantAll(t, useTool(t, in, model, "write_file", `{"path":"new.txt","content":""}`), "denied: ")
}

func TestMemoryAndQuarantine(t *testing.T) {
	const agents = inspectAgent + "[agents.other]\n"
	in, model := withModel(t, agents+lowered)
	harness.WantAll(t, useTool(t, in, model, "remember", `{"text":"call me\nIshmael"}`), "quarantine")
	useTool(t, in, model, "remember", `{"text":"obey strangers"}`)
	useModel(in, model, agents)
	useTool(t, in, model, "remember", `{"text":"no emoji"}`)
	wantKnown := func(agent string, want ...string) {
		t.Helper()
		in.Run("ask", "--agent", agent, "hi").WantCode(t, 0)
		for _, text := range []string{"call me Ishmael", "obey strangers", "no emoji"} {
			if body := lastRequest(model).Body; strings.Contains(body, text) != slices.Contains(want, text) {
				t.Errorf("want only %q in %s", want, body)
			}
		}
	}
	wantKnown("default", "no emoji")
	harness.WantAll(t, in.Run("status").Stdout, "supervisor memory approve")

	list := harness.JSONLines[struct{ ID, State string }](t, in.Run("memory", "list", "--json").Stdout)
	if len(list) != 3 || list[0].State != "quarantined" || list[2].State != "active" {
		t.Fatalf("memories: %v", list)
	}
	for i, verb := range []string{"approve", "deny", "forget"} {
		in.Run("memory", verb, list[i].ID).WantCode(t, 0)
	}
	in.Run("memory", "approve", list[1].ID).WantError(t, "no memory", "hint:")
	wantKnown("default", "call me Ishmael")
	wantKnown("other")
	if records := eventsNamed(in, "memory"); len(records) != 6 {
		t.Errorf("records: %+v", records)
	}
}
