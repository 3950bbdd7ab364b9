package tests

import (
	"os"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestTheProgramThatIsMissingIsNamed(t *testing.T) {
	bothWays(t, "", func(t *testing.T, in *harness.Install) {
		harness.Check(t, os.Chmod(in.Write("workspace/dos[1]", "#!/bin/sh\r\ntrue\r\n"), 0o755))
		for line, want := range map[string]string{
			"ls | ./missing":        "./missing: no such file\n",
			"./missing | ls":        "./missing: no such file\n",
			"ls | /usr/bin/missing": "/usr/bin/missing: no such file in the sandbox\n",
			"ls | './dos[1]' | cat": "./dos[1] is there, but the interpreter",
			"ls | no-such-program":  "no-such-program is allowed but not installed",
		} {
			r := in.Exec("-c", line)
			if r.ExitCode != 127 || !strings.HasPrefix(r.Reason, want) || strings.Contains(r.Reason, "mounts") != strings.Contains(want, "installed") {
				t.Errorf("%s: %+v", line, r)
			}
		}
	})
}
