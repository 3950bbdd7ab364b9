// Package real tests that ordinary work goes in the sandbox as it does on the host.
package real

import (
	"os/exec"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

const (
	roomy  = "limits = { timeout = '2m', memory = '2GiB', pids = 1024 }\n"
	staged = harness.DefaultAgent + "access = 'staged'\n" + roomy
)

func shell(in *harness.Install, script string, flags ...string) harness.Result {
	return in.Exec(append(flags, "--", "sh", "-ec", script)...)
}

// inFolder prepares a verb that starts in a folder of the installation.
func inFolder(in *harness.Install, folder string, args ...string) *exec.Cmd {
	cmd := in.Command(args...)
	cmd.Dir = in.Path(folder)
	return cmd
}

func runIn(in *harness.Install, folder string, args ...string) harness.Output {
	return in.StartCommand(inFolder(in, folder, args...)).Wait()
}

// here runs a script with `exec --here`.
func here(in *harness.Install, folder, script string) harness.Output {
	return runIn(in, folder, "exec", "--here", "--yes", "--", "sh", "-ec", script)
}

// onHost runs a script outside, in the workspace and as the installation's user.
func onHost(t *testing.T, in *harness.Install, script string) string {
	t.Helper()
	cmd := inFolder(in, "workspace")
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-ec", script}
	return in.StartCommand(cmd).Wait().WantCode(t, 0).Stdout
}

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("want %q in:\n%s", part, text)
		}
	}
}

func need(t *testing.T, programs ...string) {
	t.Helper()
	for _, name := range programs {
		harness.NeedProgram(t, name)
	}
}
