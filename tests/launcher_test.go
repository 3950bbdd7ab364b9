package tests

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// ubuntu runs scripts/with-binary over a /proc of plain files, which says what
// Ubuntu's does. $0 is the value of its setting.
const ubuntu = `mount -t tmpfs tmpfs /proc
mkdir -p /proc/sys/kernel /proc/self/attr
echo "$0" >/proc/sys/kernel/apparmor_restrict_unprivileged_userns
echo unconfined >/proc/self/attr/current
exec scripts/with-binary cat /proc/self/attr/current`

// attached is a launcher that does the kernel's part, once a profile names it.
const attached = `#!/bin/sh
echo 'agent-supervisor-0123abcd (unconfined)' >/proc/self/attr/current
exec "$@"
`

func TestTestsGetTheLaunchersProfileOnUbuntu(t *testing.T) {
	checkout := t.TempDir()
	harness.Check(t, os.CopyFS(filepath.Join(checkout, "scripts"), os.DirFS("../scripts")))
	want := func(restricted string, code int, text string) {
		t.Helper()
		cmd := exec.Command(harness.NeedProgram(t, "unshare"), "--map-root-user", "--mount", "sh", "-ec", ubuntu, restricted)
		cmd.Dir, cmd.Env = checkout, []string{"PATH=/usr/bin:/bin", "SUPERVISOR_TEST_BINARY=unused"}
		if out, err := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != code || !strings.HasSuffix(string(out), text) {
			t.Fatalf("want exit code %d and %q, got %v and %q", code, text, err, out)
		}
	}
	want("0", 0, "unconfined\n")
	want("1", 1, "hint: run once: make apparmor-tests\n")

	launcher := filepath.Join(checkout, "bin/test-launcher")
	info, err := os.Stat(launcher)
	harness.Check(t, err)
	if info.Mode() != 0o700 {
		t.Errorf("the launcher has the mode %v, and is for its owner only", info.Mode())
	}
	harness.Check(t, os.WriteFile(launcher, []byte(attached), 0))
	want("1", 0, "agent-supervisor-0123abcd (unconfined)\n")
}
