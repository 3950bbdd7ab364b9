package service

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// wantEveryQuery asks a log that the first release began, and this one went on with.
func wantEveryQuery(t *testing.T, in *harness.Install) {
	old := in.Audit()
	kept := in.Write("kept", in.Run("audit", "checkpoint").WantCode(t, 0).Stdout)
	in.Serve()
	in.Run("exec", "--", "rm", "new").WantCode(t, 126)
	in.Run("audit", "verify", "--checkpoint", kept).WantCode(t, 0)

	denied := harness.JSONLines[harness.Record](t, in.Run("audit", "denials", "--json").Stdout)[0]
	if denied.Seq > old[len(old)-1].Seq {
		t.Fatalf("the first denial is not the release's: %+v", denied)
	}
	all := []string{
		"--agent=default", "--channel=socket", fmt.Sprint("--sender=socket:", sender), "--layer=policy", "--event=denied", "--id=" + denied.ID,
		"--program=id", "--search=ID", "--person=-", "--task=-", "--host=-", "--since=2020-01-01", "--until=2200-01-01", fmt.Sprint("--after=", denied.Seq-1),
	}
	for want, verb := range map[string]string{
		" denied ": "list", "  id  →": "denials", `"class_uid":1007`: "export", "," + denied.ID + ",": "export --format=csv", "1 in all": "denials --summary",
		"1      default": "denials --summary --by=agent", "1      socket:": "denials --summary --by=sender",
		"PERSON": "denials --summary --by=person", "HOST": "denials --summary --by=host", "TASK": "denials --summary --by=task",
	} {
		harness.WantAll(t, in.Run(append(strings.Fields("audit "+verb), all...)...).WantCode(t, 0).Stdout, want)
	}
	harness.WantAll(t, in.Run("audit", "show", denied.ID).WantCode(t, 0).Stdout, "denied")
	in.Start("audit", "export", "--follow").Expect("rm new")
}

// An auditor cannot read the files, so all must come through the service.
func TestAnAuditorFollowsAcrossAStop(t *testing.T) {
	tm := newTeam(t, "")
	following, own := tm.aud.Start("audit", "list", "--json", "--follow"), tm.bob.Start("audit", "list", "--follow")
	tm.bob.Run("exec", "--agent", "careful", "--", "rm", "bobs")
	tm.ana.Run("exec", "--agent", "careful", "--session", "anas", "--", "rm", "before")
	following.Expect("rm before")
	own.Expect("rm bobs")
	tm.service.Stop().WantCode(t, 0)
	following.Expect(`"reason":"stopped"`)
	harness.WaitFor(t, "the follower's notice", func() bool { return strings.Contains(following.Stderr.String(), "waiting for the service") })

	tm.serve()
	tm.ana.Run("exec", "--agent", "careful", "--", "rm", "after")
	tm.bob.Run("exec", "--agent", "careful", "--", "rm", "last")
	following.Expect("rm last")
	own.Expect("rm last")
	following.Signal(syscall.SIGTERM)
	if got := following.Wait().Stdout; !strings.HasPrefix(tm.aud.ok("audit", "list", "--json"), got) {
		t.Errorf("the follower printed\n%s", got)
	}
	wantNone(t, own.Stdout.String(), "rm before", "rm after")
	wantNone(t, tm.bob.Run("audit", "list", "--session", "ana").WantCode(t, 0).Stderr, "anas")
}
