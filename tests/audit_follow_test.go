package tests

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/tests/internal/harness"
)

func TestAFollowerGetsEveryRecordOnce(t *testing.T) {
	for _, first := range []string{"stop", "kill"} {
		t.Run(first, func(t *testing.T) {
			in, _ := auditedInstall(t, "[audit]\nsegment_size = \"1KiB\"\n")
			s := in.Serve()
			s.Exec(harness.Request{Command: "rm one"})
			follow := in.Start("audit", "export", "--follow", "--format", "csv")
			follow.Expect("rm one")
			s.Exec(harness.Request{Command: "rm two"})
			if first == "kill" {
				s.Kill()
			} else {
				s.Stop().WantCode(t, 0)
			}
			follow.Expect("rm two")
			s = in.Serve()
			s.Exec(harness.Request{Command: "rm three"})
			follow.Expect("rm three")
			s.Stop().WantCode(t, 0)
			denyInTurn(t, in, "four")
			follow.Expect("rm four")
			follow.Signal(syscall.SIGTERM)
			follow.Wait().Want(t, 130, in.Run("audit", "export", "--format", "csv").Stdout)

			last := len(in.Audit())
			denyInTurn(t, in, "five")
			resumed := in.Start("audit", "list", "--json", "--follow", "--after", fmt.Sprint(last))
			if resumed.Expect("rm five"); !strings.HasPrefix(resumed.Stdout.String(), fmt.Sprintf(`{"v":1,"seq":%d,`, last+1)) {
				t.Errorf("after record %d comes %s", last, &resumed.Stdout)
			}
		})
	}
}

func TestAPrunedLogSaysSo(t *testing.T) {
	in, dir := auditedInstall(t, "[audit]\nretention = \"30d\"\n")
	var kept []string
	for range 2 {
		log, err := audit.Open(dir, audit.Options{SegmentSize: 1})
		harness.Check(t, err)
		old := audit.Record{Time: time.Now().AddDate(0, 0, -40), Event: audit.EventService}
		harness.Check(t, errors.Join(log.Append(old), log.Append(old), log.Close()))
		kept = append(kept, in.Run("audit", "checkpoint").WantCode(t, 0).Stdout)
	}
	denyInTurn(t, in, "a")
	lastMonth, today := in.Write("last month", kept[0]), in.Write("today", in.Run("audit", "checkpoint").Stdout)
	out := in.Run("audit", "verify", "--checkpoint", lastMonth, "--checkpoint", today).WantCode(t, 0)
	harness.WantAll(t, out.Stdout, "ok: ", "checkpoint of record 2 could not be compared", "older than the retention of 720h")
	in.Run("audit", "verify", "--checkpoint", lastMonth).WantCode(t, 1).WantError(t, "retention has removed", "nothing else is wrong")

	out = in.Run("audit", "list", "--since", "60d", "--until", "50d").Want(t, 0, "no records\n")
	harness.WantAll(t, out.Stderr, "retention has removed records 1 to 3")
}

func TestACheckpointOfTheStartVouchesForNothing(t *testing.T) {
	in, dir := auditedInstall(t, "[audit]\nretention = \"30d\"\n")
	var kept []string
	for i := range 2 {
		log, err := audit.Open(dir, audit.Options{SegmentSize: 1})
		harness.Check(t, err)
		harness.Check(t, errors.Join(log.Append(audit.Record{Time: time.Now().AddDate(0, 0, -40), Event: audit.EventService}), log.Close()))
		kept = append(kept, in.Write(fmt.Sprint("checkpoint", i), in.Run("audit", "checkpoint").WantCode(t, 0).Stdout))
	}
	denyInTurn(t, in, "a")
	harness.WantAll(t, in.Run("audit", "verify", "--checkpoint", kept[0]).WantCode(t, 0).Stderr, "vouch for no record")
	if out := in.Run("audit", "verify", "--checkpoint", kept[1]).WantCode(t, 0); out.Stderr != "" {
		t.Error(out)
	}
}

func TestTheCellsOfAListAreFilters(t *testing.T) {
	in, _ := auditedInstall(t, "")
	s := in.Serve()
	s.Exec(harness.Request{Command: "rm x"})
	// The reader's zone is not the service's.
	far := func(args ...string) string {
		cmd := in.Command(args...)
		cmd.Env = append(cmd.Env, "TZ=Pacific/Pago_Pago")
		return in.StartCommand(cmd).Wait().WantCode(t, 0).Stdout
	}
	table := far("audit", "denials")
	cells := regexp.MustCompile(` {2,}`).Split(strings.TrimSpace(strings.Split(table, "\n")[1]), -1)
	if got := far("audit", "denials", "--since", cells[1], "--event", cells[2], "--layer", cells[3], "--agent", cells[4], "--sender", cells[5]); got != table {
		t.Errorf("the cells %q select\n%s", cells, got)
	}

	reply, err := s.Client.Post(harness.URL+"/v1/audit/list", "application/json", strings.NewReader(`{"sender":"socket:99999","format":"csv"}`))
	harness.Check(t, err)
	defer reply.Body.Close()
	harness.WantAll(t, reply.Header.Get("Supervisor-Notice"), "no record has the sender")
	if status, body := s.Do("POST", "/v1/audit/list", `{"agent":"dexault"}`); status != 400 {
		t.Errorf("an agent that cannot exist gives %d %s", status, body)
	}
}

func TestAServiceThatKeepsDyingStillSigns(t *testing.T) {
	in, dir := auditedInstall(t, "")
	s := in.Serve()
	s.Exec(harness.Request{Command: "rm x"})
	s.Kill()
	unsigned, restarted := uint64(len(in.Audit())), time.Now()
	in.Serve()
	harness.WaitFor(t, "a checkpoint", func() bool { c, _ := audit.LatestCheckpoint(dir); return c.Seq > unsigned })
	if time.Since(restarted) >= time.Minute {
		t.Error("it signed only at its interval")
	}
}
