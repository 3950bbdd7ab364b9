package service

import (
	"fmt"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// The console's process checks no role, so each refusal here is the monitor's.
func TestTheConsoleHoldsEachPersonToTheirRole(t *testing.T) {
	tm := newTeam(t, "")
	ana, bob, lea, aud, ops := tm.ana.Visit(), tm.bob.Visit(), tm.lea.Visit(), tm.aud.Visit(), tm.ops.Visit()
	tm.aud.refused("runs nothing", "console", "--act")

	asking := tm.ana.Start("exec", "--agent", "careful", "--", "echo", "anas-secret")
	q := lea.Questions(1)[0]
	if q.Person != "ana" || !q.MayApprove || aud.Questions(1)[0].MayApprove {
		t.Errorf("the approver is shown %+v", q)
	}
	bob.Questions(0)
	for _, verb := range []string{"approve", "deny"} {
		bob.Answer(404, verb, q)
		aud.Answer(403, verb, q)
	}
	lea.Answer(200, "approve", q)
	asking.Wait().Want(t, 0, "anas-secret\n")
	harness.WantAll(t, tm.ops.ok("audit", "list", "--json", "--event", "approval"), `"approved_by":"lea"`, `"via":"console"`)

	process := strings.TrimSpace(tm.ana.ok("run", "--detach", "--session", "long", "--", "sleep", "600"))
	tm.ana.ok("exec", "--", "sh", "-c", "echo anas-secret > anas-file")
	tm.ana.Run("exec", "--agent", "careful", "--", "anas-secret").WantCode(t, 126)
	denial := harness.ReadConsole[struct{ Rows []struct{ Seq int } }](ana, "/api/records?denials&layer=policy").Rows[0].Seq
	var stage, review string
	for _, s := range harness.ReadConsole[[]struct{ ID, Session string }](ana, "/api/stages") {
		if s.Session != "long" {
			stage = "/api/stages/" + s.ID
			review = harness.ReadConsole[struct{ Review string }](ana, stage).Review
		}
	}
	chosen := fmt.Sprintf(`{"review":%q,"paths":["anas-file"]}`, review)
	for _, other := range []harness.Visit{bob, lea} {
		for _, path := range []string{"/api/records", "/api/records?search=secret", "/api/live", "/api/denials?span=24h", "/api/now", "/api/stages"} {
			wantNone(t, other.Want(200, path, ""), "anas-", process, `"ana"`)
		}
		other.Want(403, "/api/records?person=ana", "")
		other.Want(403, "/api/chain", "")
		for _, path := range []string{stage, "/api/processes/" + process + "/output", fmt.Sprint("/api/records/", denial), fmt.Sprint("/api/records/", denial, "/fix"), fmt.Sprint("/api/records/", denial, "/output")} {
			other.Want(404, path, "")
		}
		other.Want(404, "/api/processes/"+process+"/stop", "{}")
		other.Want(404, stage+"/apply", chosen)
		other.Want(404, stage+"/discard", chosen)
	}
	harness.WantAll(t, aud.Want(200, "/api/records?person=ana", "")+aud.Want(200, "/api/now", "")+aud.Want(200, "/api/chain", ""), "anas-secret", process, `"ok":true`)
	aud.Want(403, stage, "")
	aud.Want(403, stage+"/apply", chosen)
	aud.Want(403, "/api/processes/"+process+"/stop", "{}")
	ana.Want(200, stage+"/apply", chosen)
	ops.Want(200, "/api/processes/"+process+"/stop", "{}")

	// Nobody approves their own where the route says so, and who loses an agent is signed out.
	tm.write("", "agents = ['careful']\n[[routes]]\nwhen = { channel = 'socket' }\ntrust = 'host'\napprovals = 'other'\n")
	tm.ops.ok("reload", "--yes")
	ana.Want(401, "/api/records", "")
	asking = tm.ops.Start("exec", "--agent", "careful", "--", "echo", "mine")
	q = ops.Questions(1)[0]
	harness.WantAll(t, ops.Answer(403, "approve", q), "your own request")
	ops.Answer(200, "deny", q)
	asking.Wait().WantError(t)
}
