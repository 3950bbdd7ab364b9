package tests

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/tests/internal/harness"
)

// auditRecords returns the records that an audit verb prints.
func auditRecords(t *testing.T, in *harness.Install, args ...string) []audit.Record {
	t.Helper()
	return harness.JSONLines[audit.Record](t, in.Run(append([]string{"audit", "--json"}, args...)...).WantCode(t, 0).Stdout)
}

func TestOutputIsKeptBesideTheLog(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, start func(*harness.Install)) {
		in, _ := withModel(t, "api_key_file = \"model.key\"\n[audit]\nkeep_output = \"4KiB\"\n"+harness.DefaultAgent)
		in.Write("model.key", "opensesame4711\n")
		start(in)
		files := func() []string {
			found, _ := filepath.Glob(filepath.Join(in.State, "audit/output/*/*"))
			return found
		}

		short := in.Exec("-c", "echo short").ID
		if in.Run("audit", "output", short).Want(t, 0, "short\n"); len(files()) != 0 {
			t.Errorf("an excerpt's worth made %v", files())
		}

		const script = "seq 50000; printf opense >&2; head -c 1 /dev/null; printf 'same4711 \\377\\n' >&2\n"
		var long harness.Result
		harness.Check(t, json.Unmarshal([]byte(in.RunInput(script, "exec", "--json", "-i", "--", "sh").Stdout), &long))
		all := in.Run("audit", "output", long.ID).WantCode(t, 0).Stdout
		harness.WantAll(t, all, "--- stdin", "--- stdout, 288894 bytes\n1\n2\n", "\n[… 284798 bytes cut …]\n", "49999\n50000\n--- stderr")
		in.Run("audit", "output", long.ID, "--stream", "stdin").Want(t, 0, script)
		in.Run("audit", "output", long.ID, "--stream", "stderr", "--dir", filepath.Join(in.State, "audit")).Want(t, 0, "[redacted] \xff\n")
		r := auditRecords(t, in, "list", "--id", long.ID, "--event", "result")[0]
		if !r.ExcerptCut || !strings.HasSuffix(r.Excerpt, "…") || len(r.Excerpt) > 256 || r.StdinBytes != int64(len(script)) || r.StderrBytes != 17 {
			t.Errorf("the record is %+v", r)
		}

		in.Run("audit", "output", "nothing").WantError(t, "no record has the id")
		in.Run("audit", "output", in.Exec("-c", "echo a; echo b").ID).WantError(t, "nothing ran")
		in.Run("audit", "verify").WantCode(t, 0)
		harness.Check(t, os.WriteFile(files()[0], []byte("all was well\n"), 0o600))
		in.Run("audit", "output", long.ID).WantError(t, "does not match its record")
		harness.WantAll(t, in.Run("audit", "verify").WantCode(t, 1).Stderr, "kept output", long.ID)
		harness.Check(t, os.Remove(files()[0]))
		harness.WantAll(t, in.Run("audit", "verify").WantCode(t, 0).Stdout, "kept output of 1 of them is missing")
	})
}

func TestByDefaultOnlyAnExcerptIsKept(t *testing.T) {
	in := harness.New(t)
	out := in.Run("audit", "output", in.Exec("-c", "seq 1000").ID).WantCode(t, 0)
	harness.WantAll(t, out.Stdout, "1\n2\n", "[… 3640 bytes cut …]")
	harness.WantAll(t, out.Stderr, "keep_output")
	if _, err := os.Stat(filepath.Join(in.State, "audit/output")); err == nil {
		t.Error("output was kept")
	}
}
