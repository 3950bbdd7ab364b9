package service

import (
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestOutputAndPastPoliciesAreForThoseWhoMaySeeThem(t *testing.T) {
	tm := newTeam(t, "agents = [\"default\"]\n[audit]\nkeep_output = \"1MiB\"\n")
	id := tm.ana.Exec("--", "sh", "-c", "seq 500; echo canary").ID
	for _, reader := range []person{tm.ana, tm.aud} {
		harness.WantAll(t, reader.ok("audit", "output", id), "500\ncanary\n")
	}
	for _, other := range []person{tm.bob, tm.lea} {
		other.refused("no record has the id", "audit", "output", id)
	}

	all, own := tm.aud.list("policy", "history"), tm.ana.list("policy", "history")
	if len(all) != 2 || len(own) != 1 || own[0] != all[1] {
		t.Fatalf("the auditor has %+v, and ana %+v", all, own)
	}
	harness.WantAll(t, tm.ana.ok("policy", "show", own[0].ID), "anything")
	tm.ana.refused("no policy with the hash", "policy", "show", all[0].ID)
}
