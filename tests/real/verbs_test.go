package real

import (
	"fmt"
	"os"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

func wantNoSession(t *testing.T, in *harness.Install, prefix string) {
	t.Helper()
	if list := in.Run("session", "list", "--json").WantCode(t, 0).Stdout; strings.Contains(list, `"name":"`+prefix) {
		t.Errorf("a scratch session was left: %s", list)
	}
}

func TestAskHere(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		model := fake.Start(t, fake.Shell("sh -c 'pwd; echo made >note'"), fake.Shell("touch /usr/note"), fake.Say("done"), fake.Say("hello"))
		in.Configure(fmt.Sprintf("[model]\nurl = %q\n", model.URL))
		in.Mkdir("project")
		in.Serve()
		out := runIn(in, "project", "ask", "--here", "--yes", "write a note").Want(t, 0, "done\n")
		wantIn(t, out.Stderr, "probably stopped by the sandbox: /usr/note")
		wantIn(t, model.Requests()[0].System(), "Your working folder is "+in.Path("project"))
		wantIn(t, model.Requests()[1].Last(), "stdout:\n"+in.Path("project"))
		wantIn(t, runIn(in, "project", "workspace", "diff", "--here").Stdout, "+made")

		chat := inFolder(in, "project", "ask", "--here")
		chat.Stdin = strings.NewReader("hi\n")
		in.StartCommand(chat).Wait().Want(t, 0, "hello\n")
		wantNoSession(t, in, "chat")
	})
}

func TestMCPHere(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("project/note", "milk\n")
		in.Serve()
		client := sdk.NewClient(&sdk.Implementation{Name: "test", Version: "1"}, nil)
		session, err := client.Connect(t.Context(), &sdk.CommandTransport{Command: harness.Watch(t, inFolder(in, "project", "mcp", "--here"))}, nil)
		harness.Check(t, err)
		call := func(tool string, args map[string]string) string {
			result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: tool, Arguments: args})
			harness.Check(t, err)
			return result.Content[0].(*sdk.TextContent).Text
		}
		wantIn(t, call("read_file", map[string]string{"path": in.Path("project/note")}), "milk")
		wantIn(t, call("read_file", map[string]string{"path": "note"}), "milk")
		wantIn(t, call("list_files", map[string]string{"path": "."}), "note")
		harness.Check(t, session.Close())
		wantNoSession(t, in, "mcp")
	})
}

func TestRunAndEachWorkspaceVerbHere(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Mkdir("project")
		run := inFolder(in, "project", "run", "--here", "--yes", "--", "sh", "-c", "tee one two; pwd")
		run.Stdin = strings.NewReader("typed\n")
		in.StartCommand(run).Wait().Want(t, 0, "typed\n"+in.Path("project")+"\n")
		for _, step := range []struct{ args, onHost string }{{"discard two", ""}, {"apply --yes", "one"}, {"undo", ""}} {
			runIn(in, "project", strings.Fields("workspace "+step.args+" --here")...).WantCode(t, 0)
			entries, err := os.ReadDir(in.Path("project"))
			harness.Check(t, err)
			var names string
			for _, entry := range entries {
				names += entry.Name()
			}
			if names != step.onHost {
				t.Errorf("after %s the host has %q", step.args, names)
			}
		}
	})
}

func TestReviewReplaysWhatRanHere(t *testing.T) {
	in := harness.New(t)
	in.Mkdir("project")
	in.Configure(harness.DefaultAgent + "[agents.coder]\n")
	runIn(in, "project", "exec", "--here", "--agent", "coder", "--yes", "--", "sh", "-c", "true").WantCode(t, 0)
	review := func(text string) string {
		return in.Run("policy", "review", "--json", in.Write("next.toml", text)).Stdout
	}
	// A folder's agent has a policy of its own, and goes with the agent that it starts from.
	wantIn(t, review("[agents.coder]\npolicy = 'develop'\n"), `"requests":1,"flipped":0`)
	wantIn(t, review("[agents.default]\n"), `"flipped":1`, `"agent":"coder@`+in.Path("project"), `"from":"allow","to":"deny"`)
}

func TestDoctorWithEveryKeyOn(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("home/kit/bin/tool", "")
		const keys = staged + "same_path = true\nhome = 'kept'\ndebug = true\nmounts = [{ source = '~/kit', toolchain = true }]\n"
		in.Configure(keys + "etc = ['/etc/profile']\n")
		wantIn(t, in.Run("doctor").Stdout, "ok    agent/default", in.Path("home/kit"), "ok    workspace/default", "ok    seccomp-listener")
		if _, err := os.Stat(in.Path("state/homes.v1")); err == nil {
			t.Error("doctor made a kept home")
		}
		in.Configure(keys + "etc = ['/etc/no-such-tool']\n")
		wantIn(t, in.Run("doctor").WantCode(t, 1).Stdout, "fail  agent/default", "/etc/no-such-tool")
	})
}
