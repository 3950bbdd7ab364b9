package tests

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
	"agent-supervisor/tests/internal/tree"
)

// writingAgent configures a staged agent whose policy has this write key.
func writingAgent(in *harness.Install, write, more string) {
	in.Write("writes.toml", "write = \""+write+"\"\n"+harness.AllowAll)
	in.Configure("[agents.default]\npolicy = \"$DIR/writes.toml\"\nworkspace = \"$DIR/workspace\"\naccess = \"staged\"\n" + more)
}

func eventsOfVerb(in *harness.Install, verb string) (events []string) {
	for _, r := range in.Audit() {
		if strings.HasPrefix(r.Command, verb+" ") {
			events = append(events, r.Event)
		}
	}
	return events
}

func TestCopyKeepsAFolderBothWays(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, start func(*harness.Install)) {
		harness.Everywhere(t, func(t *testing.T, in *harness.Install) {
			writingAgent(in, "allow", "same_path = true\n")
			if !in.Packaged() {
				start(in)
			}
			script, old := in.Write("src/bin/run me", "#!/bin/sh\necho ran\n"), time.Unix(1e9, 5)
			in.Write("src/large", strings.Repeat("0123456789", 300_000))
			in.Write("src/odd\xff\n/empty", "")
			in.Write("src/sealed/"+strings.Repeat("n", 255), "text")
			harness.Check(t, errors.Join(os.Chmod(script, 0o751), os.Chtimes(script, old, old), os.Chmod(in.Path("src/sealed"), 0o555), os.Chmod(in.Mkdir("src/none"), 0o710)))
			for link, target := range map[string]string{"src/link": "bin", "src/loose": "/no/where"} {
				harness.Check(t, errors.Join(os.Symlink(target, in.Path(link)), os.Lchown(in.Path(link), in.UID, in.GID)))
			}
			source := tree.Read(t, in.Path("src"))
			harness.Check(t, syscall.Mkfifo(in.Path("src/pipe"), 0o600))

			harness.WantAll(t, in.Run("cp", "src", ":").Want(t, 0, "").Stderr, "skipped pipe")
			in.Exec("--", "src/link/run me").Want(t, "ran\n")
			tree.Tree{}.Want(t, in.Workspace, "before an apply")
			in.Run("cp", ":/workspace", "out").Want(t, 0, "")
			if !in.Packaged() { // whose verbs run as another user
				source.Want(t, in.Path("out/src"), "after both copies")
			}
			if info, err := os.Stat(in.Path("out/src/bin/run me")); err != nil || !info.ModTime().Equal(old) {
				t.Errorf("the time was not kept: %v, %v", info, err)
			}
			in.Run("cp", "src/large", ":renamed").Want(t, 0, "")
			in.Run("cp", "src/bin/.", ":src/none").Want(t, 0, "")
			in.Exec("--", "sh", "-c", "cmp renamed src/large && ls src/none").Want(t, "run me\n")
			if got := eventsOfVerb(in, "cp"); !in.Packaged() && !slices.Equal(got, slices.Repeat([]string{"started", "result"}, 4)) {
				t.Errorf("four copies left the records %q", got)
			}
		})
	})
}

func TestCopyOutStaysInItsTarget(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("workspace/.env", "canary")
		writingAgent(in, "deny", "")
		in.Write("beside/file", "canary")
		beside, inside := tree.Read(t, in.Path("beside")), func(script string) { in.Exec("--", "sh", "-ec", script).Want(t, "") }

		inside(fmt.Sprintf("mkdir d; ln -s %s d/folder; ln -s ../beside/file d/file; ln -s beside top", in.Path("beside")))
		in.Run("cp", ":d", "out").Want(t, 0, "")
		in.Run("cp", ":top", "top").Want(t, 0, "")
		inside("rm d/* top; mkdir d/folder top; echo new | tee d/file d/folder/file >top/file; chmod 4755 d/file; chmod 777 d")
		in.Run("cp", ":d/.", "out").WantError(t, "cannot replace the link folder")
		in.Run("cp", ":top/.", "top").WantError(t, "top is a link")
		in.Run("cp", ":top/file", "top").WantError(t, "top is a link")
		beside.Want(t, in.Path("beside"), "after the copies")
		for name, want := range map[string]os.FileMode{"out/file": 0o755, "out": os.ModeDir | 0o755} {
			if info, err := os.Lstat(in.Path(name)); err != nil || info.Mode() != want {
				t.Errorf("%s: %v, %v", name, info.Mode(), err)
			}
		}
		for _, unseen := range []string{":.env", ":" + in.Path("beside/file"), ":/proc/self/environ"} {
			in.Run("cp", unseen, "got").WantError(t)
		}
		if _, err := os.Lstat(in.Path("got")); err == nil {
			t.Error("a failed copy made its target")
		}
	})
}

func TestCopyInIsDecidedAndBounded(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("src/a", "a")
		in.Write("src/deep/b", "b")
		in.Write("large", strings.Repeat("x", 3<<20))
		in.Run("cp", "--yes", "src", ":").WantCode(t, 126).WantError(t, "the workspace is read-only")
		writingAgent(in, "deny", "")
		in.Run("cp", "--yes", "src", ":").WantCode(t, 126).WantError(t, "write key")
		writingAgent(in, "ask", "limits = { stage = \"2MiB\" }\n")
		in.Run("cp", "src", ":").WantCode(t, 126).WantError(t, "declined")
		in.Exec("--", "ls").Want(t, "")

		in.Serve()
		copying := in.Start("cp", "src", ":")
		var asked []struct{ ID, Command string }
		harness.WaitFor(t, "the question", func() bool {
			asked = harness.JSONLines[struct{ ID, Command string }](t, in.Run("approvals", "list", "--json").Stdout)
			return len(asked) > 0
		})
		if want := "cp " + in.Path("src") + " :."; asked[0].Command != want {
			t.Errorf("asked about %q, want %q", asked[0].Command, want)
		}
		in.Run("approvals", "approve", asked[0].ID).WantCode(t, 0)
		copying.Wait().Want(t, 0, "")

		in.Run("cp", "--yes", "large", ":src/a").WantCode(t, 1).WantError(t, "limits.stage")
		in.Run("cp", "--yes", "large", ":/usr/").WantCode(t, 126).WantError(t, "read-only")
		in.Run("cp", "--yes", "src", ":src/a").WantCode(t, 1).WantError(t, "cannot replace the file")
		in.Run("cp", "--yes", "large", ":none/a").WantCode(t, 1).WantError(t, "a folder that exists")
		in.Run("cp", "--yes", "none", ":").WantCode(t, 1).WantError(t, "cannot copy none")
		in.Run("cp", "src", "other").WantCode(t, 1).WantError(t, "colon")
		in.Exec("--", "sh", "-c", "ls -A src; cat src/a src/deep/b").Want(t, "a\ndeep\nab")
	})
}

func TestCopyAndForwardNeedTheirTools(t *testing.T) {
	in := harness.New(t)
	in.Write("workspace/file", "text")
	writingAgent(in, "allow", "[[routes]]\nwhen = { channel = \"socket\" }\n")
	in.Serve()
	in.Run("cp", ":file", "got").Want(t, 0, "")
	in.Run("cp", "got", ":").WantError(t, "no write_file tool")
	in.Run("forward", "0:8000").WantError(t, "no shell tool")
}
