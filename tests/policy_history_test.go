package tests

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

const checkedRules = `version = 1
# Agreed with the auditors.
children = "checked"
[[rule]]
id = "any"
program = "*"
decision = "allow"
`

func TestDecisionsNameTheirPolicy(t *testing.T) {
	in := harness.New(t)
	in.Write("rules.toml", checkedRules)
	in.Configure("[agents.default]\npolicy = \"rules.toml\"\n[agents.other]\negress = [{ host = \"example.com\" }]\n")
	service := in.Serve()
	in.Exec("--", "sh", "-c", "/bin/true; true")
	narrower := checkedRules + "[[rule]]\nid = \"no-sh\"\nprogram = \"sh\"\ndecision = \"deny\"\n"
	in.Write("rules.toml", narrower)
	in.Run("reload").WantCode(t, 0)
	in.Exec("--", "sh", "-c", "true")

	hashOf := func(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }
	started, denied := auditRecords(t, in, "list", "--event", "started"), auditRecords(t, in, "denials")
	if len(started) != 2 || started[0].Policy != hashOf(checkedRules) || started[1].Policy != started[0].Policy || denied[0].Policy != hashOf(narrower) {
		t.Fatalf("the decisions are %+v and %+v", started, denied)
	}
	service.Stop()
	in.Run("policy", "show", started[1].Policy).Want(t, 0, checkedRules)
	in.Run("policy", "show", denied[0].Policy[:8]).Want(t, 0, narrower)
	type past struct{ ID, Agent, Until string }
	history := harness.JSONLines[past](t, in.Run("policy", "history", "--json").Stdout)
	if len(history) != 3 || history[0].Until == "" || history[2] != (past{denied[0].Policy, "default", ""}) {
		t.Fatalf("the history is %+v", history)
	}
	harness.WantAll(t, in.Run("policy", "show", history[1].ID).Stdout, `preset "inspect"`, `id = "inspect/df"`, "example.com")

	in.Run("policy", "show", "../signing.key").WantError(t, "hex digits")
	in.Run("policy", "show", hashOf("")).WantError(t, "no policy with the hash")
	harness.Check(t, os.WriteFile(filepath.Join(in.State, "audit/policies", started[0].Policy), []byte(narrower), 0o600))
	in.Run("policy", "show", started[0].Policy).WantError(t, "was changed")
}

func TestAChangeWhileStoppedIsRecorded(t *testing.T) {
	in := harness.New(t)
	in.Write("rules.toml", checkedRules)
	in.Configure("[agents.default]\npolicy = \"rules.toml\"\n")
	seen := 0
	restart := func(want ...string) {
		t.Helper()
		in.Serve().Stop()
		records := eventsNamed(in, "policy")[seen:]
		if seen += len(records); len(records) != min(len(want), 1) {
			t.Fatalf("the start left %+v", records)
		}
		for _, r := range records {
			harness.WantAll(t, r.Line, append(want, "while the service was stopped")...)
		}
	}
	restart()
	restart()
	in.Configure("[agents.default]\npolicy = \"rules.toml\"\ninstructions = \"Be brief.\"\n")
	restart(`"status":"changed"`, "supervisor.toml: ", "agents.default.instructions")
	// Without its ledger the service accepts what it finds, but not in silence.
	in.Write("rules.toml", "shell = true\n"+checkedRules)
	harness.Check(t, os.Remove(filepath.Join(in.State, "accepted.json")))
	restart("rules.toml: ", `"policies":"default: `)
	in.Configure("[agents.default]\npolicy = \"rules.toml\"\ndebug = true\n")
	restart(`"status":"held"`)
	restart()
}

func TestKeepingLessWaitsForAPerson(t *testing.T) {
	in := harness.New(t)
	in.Configure("[audit]\nkeep_output = \"1MiB\"\nkeep_prompts = true\n" + harness.DefaultAgent)
	in.Serve().Stop()
	in.Configure(harness.DefaultAgent)
	in.Serve()
	harness.WantAll(t, in.Run("policy", "proposals").Stdout, "audit.keep_output", "audit.keep_prompts")
	harness.WantAll(t, in.Run("audit", "output", in.Exec("-c", "seq 1000").ID).Stdout, "\n1000\n")
}
