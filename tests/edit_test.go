package tests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

const editing = `[agents.default]
policy = "edit.toml"
workspace = "workspace"
access = "staged"
hide = ["private.txt"]
[[routes]]
when = { channel = "socket" }
trust = "host"
tools = ["shell", "read_file", "write_file", "edit_file", "search_files"]
`

func withEditor(t *testing.T, write string) (*harness.Install, *fake.Server) {
	t.Parallel()
	in, model := withModel(t, editing)
	in.Write("edit.toml", fmt.Sprintf("write = %q\n", write)+harness.AllowAll)
	return in, model
}

func TestEditFileKeepsTheOtherBytes(t *testing.T) {
	in, model := withEditor(t, "allow")
	in.Write("workspace/dos.txt", "\ufeffone\r\ntwo\r\nthree")
	in.Write("workspace/latin.txt", "one\ncaf\xe9\n")
	in.Serve()
	in.Run("exec", "--", "chmod", "750", "dos.txt").WantCode(t, 0)
	edit := func(path string) string {
		return useTool(t, in, model, "edit_file", fmt.Sprintf(`{"path":%q,"old_text":"one\ntwo","new_text":"1\n2"}`, path))
	}
	harness.WantAll(t, edit("dos.txt"), "replaced")
	harness.WantAll(t, edit("dos.txt"), "not in the file", "three")
	harness.WantAll(t, edit("latin.txt"), "not UTF-8")
	harness.WantAll(t, edit(in.Write("outside.txt", "one\ntwo")), "no such file")
	harness.WantAll(t, useTool(t, in, model, "read_file", `{"path":"latin.txt"}`), "not UTF-8")
	harness.WantAll(t, useTool(t, in, model, "write_file", `{"path":"latin.txt","content":"caf\ufffd"}`), "not UTF-8")
	in.Run("exec", "--", "sh", "-c", "stat -c %a dos.txt; cat dos.txt latin.txt").Want(t, 0, "750\n\ufeff1\r\n2\r\nthreeone\ncaf\xe9\n")
}

func TestEditFileIsDecidedAndShown(t *testing.T) {
	in, model := withEditor(t, "ask")
	in.Write("workspace/a.txt", "one\n")
	model.Script(fake.Tool("edit_file", `{"path":"a.txt","old_text":"one","new_text":"two"}`), fake.Say("ok"))
	term := in.Terminal("ask", "go")
	for _, shown := range []string{"| - one", "| + two", "edit_file a.txt", prompt} {
		term.Expect(shown)
	}
	term.Type("n\n")
	term.Wait().WantCode(t, 126)
	in.Write("edit.toml", harness.AllowAll)
	harness.WantAll(t, useTool(t, in, model, "edit_file", `{"path":"a.txt","old_text":"one","new_text":"two"}`), "denied: ")
	in.Run("exec", "--", "cat", "a.txt").Want(t, 0, "one\n")
}

func TestSearchFiles(t *testing.T) {
	in, model := withEditor(t, "deny")
	for name, content := range map[string]string{
		"a/b/é.txt": "x\r\nA Heron.\r\n", "heron.md": "", "bin": "heron\x00", ".git/config": "heron", "private.txt": "heron", "many": strings.Repeat("egret\n", 999),
	} {
		in.Write("workspace/"+name, content)
	}
	outside := in.Write("outside/canary", "heron")
	in.Serve()
	in.Run("exec", "--", "ln", "-s", ".", "loop").WantCode(t, 0)
	found := useTool(t, in, model, "search_files", `{"text":"HERON"}`)
	harness.WantAll(t, found, "2 matches", "skipped as binary", "\na/b/é.txt:2: A Heron.\nheron.md")
	harness.WantAll(t, useTool(t, in, model, "search_files", `{"text":"egret","path":"many"}`), "many:1: egret", "not all is shown")
	harness.WantAll(t, useTool(t, in, model, "search_files", fmt.Sprintf(`{"text":"heron","path":%q}`, outside)), "no such file")
	if !slices.ContainsFunc(eventsNamed(in, "started"), func(r harness.Record) bool { return r.Command == "search_files . HERON" }) {
		t.Errorf("no record in %+v", in.Audit())
	}
}

func TestAskHereHasRoomForRealWork(t *testing.T) {
	t.Parallel()
	var script []fake.Reply
	for i := range 8 {
		script = append(script, fake.Shell(fmt.Sprint("seq ", 1500+i)))
	}
	in, model := withModel(t, "temperature = 0\nseed = 0\n", append(script, fake.Say("ok"))...)
	ask := in.Command("ask", "--here", "--yes", "count")
	ask.Dir = in.Mkdir("project")
	harness.WantAll(t, in.StartCommand(ask).Wait().Want(t, 0, "ok\n").Stderr, "→ shell: seq 1500\n", "→ shell: seq 1507\n")
	harness.WantAll(t, lastRequest(model).Last(), "\n750\n751\n")
	harness.WantAll(t, lastRequest(model).Body, `"temperature":0,"seed":0,`, `"edit_file"`, `"search_files"`)
}

func TestEditAndSearchReachNothingHiddenOrOutside(t *testing.T) {
	in, model := withEditor(t, "allow")
	outside := in.Write("outside.txt", "one canary\n")
	for _, name := range []string{"private.txt", ".env"} {
		in.Write("workspace/"+name, "one canary\n")
	}
	in.Write("workspace/open.txt", "one\n")
	in.Serve()
	in.Run("exec", "--", "sh", "-c", "ln -s private.txt hidden; ln -s open.txt open; ln -s "+outside+" out").WantCode(t, 0)
	for _, path := range []string{"private.txt", ".env", "hidden", "out", "../outside.txt", "/proc/1/root" + outside} {
		said := useTool(t, in, model, "edit_file", fmt.Sprintf(`{"path":%q,"old_text":"one","new_text":"two"}`, path)) +
			useTool(t, in, model, "search_files", fmt.Sprintf(`{"path":%q,"text":"one"}`, path))
		if strings.Contains(said, "canary") || strings.HasPrefix(said, "replaced") {
			t.Errorf("%s: %s", path, said)
		}
	}
	harness.WantAll(t, useTool(t, in, model, "edit_file", `{"path":"open","old_text":"one","new_text":"two"}`), "replaced")
	in.Run("exec", "--", "sh", "-c", "readlink open; cat open.txt").Want(t, 0, "open.txt\ntwo\n")
}
