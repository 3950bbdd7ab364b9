// Package workspace tests staged workspaces through the built binary.
package workspace

import (
	"encoding/json"
	"os"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const stagedAgent = harness.DefaultAgent + "access = \"staged\"\n"

// eachWay runs a test on a staged agent as each user, alone and through a service.
func eachWay(t *testing.T, test func(t *testing.T, in *harness.Install)) {
	harness.EachWay(t, func(t *testing.T, start func(*harness.Install)) {
		harness.EachUser(t, func(t *testing.T, in *harness.Install) {
			in.Configure(stagedAgent)
			start(in)
			test(t, in)
		})
	})
}

// sh runs a script in the session "main", and returns what it printed.
func sh(t *testing.T, in *harness.Install, script string) string {
	t.Helper()
	return in.Run("exec", "--yes", "--", "sh", "-ec", script).WantCode(t, 0).Stdout
}

type change struct {
	Path, Action, Risk, Conflict string
	Binary                       bool
	MovedFrom                    string `json:"moved_from"`
	MovedTo                      string `json:"moved_to"`
}

type diff struct {
	Review  string
	Summary map[string]int
	Changes []change
}

func diffOf(t *testing.T, in *harness.Install, args ...string) (d diff) {
	t.Helper()
	out := in.Run(append([]string{"workspace", "diff", "--json"}, args...)...).WantCode(t, 0)
	harness.Check(t, json.Unmarshal([]byte(out.Stdout), &d))
	return d
}

// wantFile checks a file of the real folder. An empty content means no file.
func wantFile(t *testing.T, in *harness.Install, name, content string) {
	t.Helper()
	data, err := os.ReadFile(in.Path("workspace/" + name))
	if string(data) != content || content == "" && !os.IsNotExist(err) {
		t.Fatalf("the real %s has %q (%v), want %q", name, data, err, content)
	}
}
