package workspace

import (
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

type checkpoint struct {
	ID, Name, Session string
	Size              int64
	Live              bool
}

func checkpoints(t *testing.T, in *harness.Install, args ...string) []checkpoint {
	t.Helper()
	return harness.JSONLines[checkpoint](t, in.Run(append([]string{"workspace", "checkpoints", "--json"}, args...)...).WantCode(t, 0).Stdout)
}

func workspace(t *testing.T, in *harness.Install, args ...string) {
	t.Helper()
	in.Run(append([]string{"workspace"}, args...)...).WantCode(t, 0)
}

// describe opens what is shut, so it comes last in a session.
const describe = `stat -c '%n %a' shut shut-folder; chmod u+rwx shut shut-folder
	find . -mindepth 1 ! -type d -printf '%p %y %m %n %s %T@ %l\n' | cat -v | sort; find . -type d -printf '%p %m\n' | sort
	cat edited shut shut-folder/linked; cksum sparse; test first -ef shut-folder/linked`

func TestACheckpointKeepsEveryKindOfChange(t *testing.T) {
	eachWay(t, func(t *testing.T, in *harness.Install) {
		for _, name := range []string{"edited", "gone", "gone-folder/f", "replaced/old", "untouched"} {
			in.Write("workspace/"+name, "old\n")
		}
		sh(t, in, `echo new >edited; rm -r gone gone-folder replaced; mkdir replaced shut-folder frozen; touch replaced/new frozen/f "$(printf 'odd\377')"
			echo linked >first; ln first shut-folder/linked; ln -s /etc/passwd link; mkfifo pipe; echo shut >shut
			echo start >sparse; truncate -s 32M sparse; echo middle >>sparse; truncate -s 64M sparse
			chmod 4755 edited; chmod 555 frozen; chmod 0 shut shut-folder`)
		in.Run("workspace", "checkpoint", "one").Want(t, 0, "checkpointed one\n")
		want := sh(t, in, describe)
		harness.WantAll(t, want, "shut 0\n", "shut-folder 0\n", "./first f 644 2", "./edited f 4755", "./frozen 555")
		sh(t, in, "chmod u+w frozen; rm -r ./*; touch later")

		workspace(t, in, "fork", "one", "other")
		in.Exec("--session", "other", "--", "sh", "-ec", describe).Want(t, want)
		in.Exec("--", "ls").Want(t, "later\n")
		workspace(t, in, "restore", "one")
		in.Exec("--", "sh", "-ec", describe).Want(t, want)

		copies, err := filepath.Glob(in.Path("state/stages/*/upper/sparse"))
		harness.Check(t, err)
		var stat syscall.Stat_t
		harness.Check(t, syscall.Stat(copies[0], &stat))
		if list := checkpoints(t, in); len(list) != 1 || list[0].Size > 1<<20 || list[0].Live || stat.Blocks*512 > 1<<20 {
			t.Errorf("%+v; the sparse file has %d blocks", list, stat.Blocks)
		}
		wantFile(t, in, "edited", "old\n")
		harness.WantAll(t, in.Run("audit", "list", "--json").Stdout, `"checkpointed"`, `"forked"`, `"restored"`)
	})
}

func TestForksWorkSideBySideAndEitherApplies(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure(stagedAgent)
		in.Write("workspace/shared", "old\n")
		in.Write("workspace/early", "old\n")
		service := in.Serve()
		sh(t, in, "echo session >early")
		workspace(t, in, "checkpoint", "base")
		service.Kill()
		in.Write("workspace/early", "host\n")
		in.Serve()
		for _, name := range []string{"a", "b"} {
			workspace(t, in, "fork", "base", name)
			in.Exec("--session", name, "--", "sh", "-c", "cat early shared; echo "+name+" >shared").Want(t, "session\nold\n")
		}
		in.Run("workspace", "fork", "base", "a").WantError(t, "has changes already")
		in.Run("workspace", "apply", "--yes", "--session", "b").WantError(t, "early", "changed on the host")
		workspace(t, in, "apply", "--yes", "--session", "b", "shared")
		in.Run("workspace", "apply", "--yes", "--session", "a", "shared").WantError(t, "changed on the host")
		wantFile(t, in, "shared", "b\n")
	})
}

func TestARestoreDoesNotSlipPastAReview(t *testing.T) {
	in := harness.New(t)
	in.Configure(stagedAgent)
	sh(t, in, "echo unseen >file")
	workspace(t, in, "checkpoint", "one")
	sh(t, in, "echo seen >file")
	diffOf(t, in)
	workspace(t, in, "restore", "one")
	in.Run("workspace", "apply", "--yes").WantError(t, "since the review")
}

func TestACheckpointOutlivesItsScratchSession(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		limits := "limits = { stage = \"1MiB\" }\n"
		in.Configure(scratchAgent + limits + strings.Replace(scratchAgent, "default", "other", 1))
		workspace(t, in, "checkpoint", "../empty")
		sh(t, in, "head -c 900K /dev/zero >file")
		workspace(t, in, "checkpoint", "1")
		in.Run("workspace", "checkpoint", "1").WantError(t, "already", "forget")
		in.Run("workspace", "checkpoint", "a\nb").WantError(t, "cannot name")
		for _, name := range "23456789" {
			workspace(t, in, "checkpoint", string(name))
		}
		in.Run("workspace", "checkpoint", "10").WantError(t, "over 8 MiB", "limits.stage")
		workspace(t, in, "forget", "9")
		workspace(t, in, "checkpoint", "10")
		workspace(t, in, "restore", "../empty")
		in.Exec("--", "ls").Want(t, "")

		in.Run("session", "reset", "main").WantCode(t, 0)
		id := checkpoints(t, in, "--session", "new", "--all")[1].ID
		in.Run("workspace", "restore", "--session", "new", "1").WantError(t, "no checkpoint")
		in.Run("workspace", "restore", "--agent", "other", id).WantError(t, "no checkpoint")
		workspace(t, in, "restore", "--session", "new", id)
		in.Exec("--session", "new", "--", "ls").Want(t, "file\n")
		in.Configure(stagedAgent)
		in.Run("workspace", "restore", id).WantError(t, "another workspace or access")
	})
}

func TestACheckpointBesideRunningProcesses(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Configure(stagedAgent)
		in.Write("workspace/edited", "old\n")
		in.Serve()
		id := strings.TrimSpace(in.Run("run", "--detach", "--", "sh", "-c",
			"echo new >edited; while :; do mkdir -p d/e; echo x >>d/e/f; ln d/e/f d/g; rm -r d; sleep 0.01; done").WantCode(t, 0).Stdout)
		harness.WaitFor(t, "the edit", func() bool { return sh(t, in, "cat edited") == "new\n" })
		for _, name := range "12345" {
			workspace(t, in, "checkpoint", string(name))
		}
		if list := checkpoints(t, in); !list[0].Live {
			t.Errorf("%+v", list)
		}
		for _, verb := range [][]string{{"restore", "1"}, {"apply", "--yes"}, {"discard"}} {
			in.Run(append([]string{"workspace"}, verb...)...).WantError(t, "supervisor ps", "supervisor kill ID")
		}
		workspace(t, in, "fork", "1", "other")
		workspace(t, in, "apply", "--yes", "--session", "other", "edited")
		wantFile(t, in, "edited", "new\n")
		in.Run("kill", id).WantCode(t, 0)
		workspace(t, in, "restore", "1")
	})
}
