package core

import (
	"strings"
	"testing"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
)

func TestWhichRefusedCallsAreBlamed(t *testing.T) {
	for _, c := range []struct{ call, output, want string }{
		{"ptrace", "", "agents.coder.debug = true"},
		{"process_vm_readv", "", "agents.coder.debug = true"},
		{"mount", "", "mount is refused"},
		{"socket", "socket: Operation not permitted", "socket is refused"},
		{"socket", "1 test failed", ""},
		{"io_uring_setup", "Operation not permitted", ""},
	} {
		f := failure{agent: &config.Agent{Name: "coder"}, ran: runner.Result{Refused: map[string]int{c.call: 1}}, lines: []string{c.output}}
		if got := f.tracing() + f.systemCall(); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v: %q", c, got)
		}
	}
}

func TestAMissingFileOfEtcNamesItsKey(t *testing.T) {
	f := failure{
		agent: &config.Agent{Name: "coder"}, hostTrust: true, inside: func(string) bool { return false },
		lines: []string{"FileNotFoundError: [Errno 2] No such file or directory: '/etc/passwd'"},
	}
	if got := f.missingFile(); !strings.HasSuffix(got, "agents.coder.etc") {
		t.Errorf("got %q", got)
	}
}

func FuzzWallOutput(f *testing.F) {
	f.Add("sh: 1: cannot open '/a b/.env': No such file: Read-only file system")
	f.Fuzz(func(t *testing.T, line string) {
		asked := 0
		stopped := failure{agent: &config.Agent{Workspace: "/project"}, lines: []string{line}, inside: func(string) bool {
			asked++
			return true
		}}
		stopped.readOnly()
		if found := stopped.missingFile(); found != "" || asked > maxWallLookups {
			t.Errorf("%q after %d questions, though every file is there", found, asked)
		}
	})
}
