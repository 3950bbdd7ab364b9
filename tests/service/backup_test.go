package service

import (
	"fmt"
	"os"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestABackupOfTwoUsersGivesEachTheirFilesBack(t *testing.T) {
	tm := newTeam(t, "")
	tm.Write("workspace/old", "old\n")
	tm.ana.ok("exec", "--", "sh", "-ec", "mv old new; mkdir shut; echo in >shut/f; chmod 0 shut")
	for _, p := range []person{tm.ana, tm.lea, tm.aud} {
		p.Run("backup", "-").Want(t, 1, "").WantError(t, "has the role")
	}
	tm.eve.Run("backup", "-").Want(t, 1, "").WantError(t, "none of this service's people")
	served := tm.ops.ok("backup", "-")
	harness.Check(t, os.Chmod(tm.Path("allow-all.toml"), 0o644))
	tm.ops.RunInput(served, "restore", "-").WantError(t, "the service is running")
	tm.service.Stop().WantCode(t, 0)
	tm.ops.RunInput(served, "restore", "-").WantError(t, "another user")
	stopped := tm.operator.Run("backup", "-").WantCode(t, 0).Stdout

	for i, archive := range []string{served, stopped} {
		harness.Check(t, os.Rename(tm.State, tm.Path(fmt.Sprint("aside", i))))
		tm.operator.RunInput(archive, "restore", "-").WantCode(t, 0)
		for path, uid := range map[string]int{"": tm.monitor, "/audit/checkpoint": tm.monitor, "/state.db": tm.monitor, "/stages": tm.UID} {
			if got := ownerOf(t, tm.State+path); got != uid {
				t.Errorf("state%s belongs to %d, want %d", path, got, uid)
			}
		}
		s := tm.serve()
		tm.aud.ok("audit", "verify")
		tm.ana.Run("exec", "--", "ls").Want(t, 0, "new\nshut\n")
		s.Stop().WantCode(t, 0)
	}
}

func TestTheSocketsGroupAloneGetsNoBackup(t *testing.T) {
	t.Parallel()
	p := pairOf(t, newUser(t))
	p.configure(harness.DefaultAgent)
	p.serve()
	member := *p.Install
	member.UID = harness.UnusedID(p.monitor + 1)
	member.Run("status").WantCode(t, 0)
	member.Run("backup", "-").Want(t, 1, "").WantError(t, "signing key", "sudo")
	p.operator.Run("backup", "-").WantCode(t, 0)
}

func TestRootsBackupFollowsNoLinkOfTheServicesUser(t *testing.T) {
	t.Parallel()
	p := pairOf(t, newUser(t))
	p.configure(harness.DefaultAgent)
	p.serve().Stop().WantCode(t, 0)
	private := t.TempDir()
	harness.Check(t, os.WriteFile(private+"/canary", nil, 0o644))
	for name, target := range map[string]string{"audit": private, "workspaces": private, "state.db": private + "/canary"} {
		path, aside := p.State+"/"+name, p.State+"/aside"
		existed := os.Rename(path, aside) == nil
		harness.Check(t, os.Symlink(target, path))
		harness.Check(t, os.Lchown(path, p.monitor, p.monitor))
		p.operator.Run("backup", p.Path("linked.tar.gz")).WantError(t, name, "root follows no link")
		if harness.Check(t, os.Remove(path)); existed {
			harness.Check(t, os.Rename(aside, path))
		}
	}
	p.operator.Run("backup", p.Path("linked.tar.gz")).WantCode(t, 0)
}
