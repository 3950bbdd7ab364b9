package e2b

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"testing"

	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

// drive runs a program that checks what it is told, and prints "done" last.
func (s *site) drive(program string, args ...string) string {
	s.t.Helper()
	cmd := s.E2BClient(program, args...)
	out, err := cmd.CombinedOutput()
	if err != nil || !strings.HasSuffix(string(out), "done\n") {
		s.t.Fatalf("%v: %v\n%s", cmd.Args, err, out)
	}
	return string(out)
}

func TestPythonSDK(t *testing.T) {
	python := harness.NeedSDK(t, "SDK_PYTHON")
	t.Parallel()
	for _, script := range []string{"sync_client.py", "async_client.py"} {
		t.Run(script, func(t *testing.T) {
			s := newSite(t).serve(usual)
			s.drive(python, "testdata/"+script)
			s.wantRecord(`"event":"denied"`, "coding-agent/sudo")
			s.Run("audit", "verify").WantCode(t, 0)
		})
	}
}

func TestJavaScriptSDK(t *testing.T) {
	harness.NeedSDK(t, "NODE_PATH")
	s := newSite(t).serve(usual)
	s.drive("node", "testdata/client.cjs")
	s.wantRecord(`"event":"denied"`, "coding-agent/sudo")
}

// The framework runs out here, but all that it does to a machine it does through the channel.
func TestAgentsSDKFixesAProject(t *testing.T) {
	python := harness.NeedSDK(t, "AGENTS_PYTHON")
	s := newSite(t)
	const broken = "def add(a, b):\n    return a - b\n"
	project := s.Write("workspace/calc.py", broken)
	s.serve(coder + "workspace = \"workspace\"\n" + channel + route + tools)
	command := func(text string) fake.Reply { // the framework wants a new id for each call
		arguments := fmt.Sprintf(`{"cmd": %q, "yield_time_ms": 30000}`, text)
		call := fmt.Sprintf(`{"index":0,"id":%q,"type":"function","function":{"name":"exec_command","arguments":%q}}`, rand.Text(), arguments)
		return fake.Reply{Raw: `data: {"choices":[{"index":0,"delta":{"tool_calls":[` + call + `]},"finish_reason":"tool_calls"}]}` + "\n\ndata: [DONE]\n\n"}
	}
	model := fake.Start(t, command("python3 check.py"), command("git push"), command("sed -i s/-/+/ calc.py && python3 check.py"), fake.Say("add is fixed"))
	harness.WantAll(t, s.drive(python, "testdata/agent.py", model.URL), "add is fixed", "return a + b")
	requests := model.Requests()
	if len(requests) != 4 {
		t.Fatalf("the model was asked %d times", len(requests))
	}
	for i, told := range []string{"AssertionError", "needs approval", "all is well"} {
		harness.WantAll(t, requests[i+1].Last(), told)
	}
	s.wantRecord(`"channel":"e2b"`, `"parent":`, "sed -i")
	if now, _ := os.ReadFile(project); string(now) != broken {
		t.Errorf("the real file now holds %q", now)
	}
}
