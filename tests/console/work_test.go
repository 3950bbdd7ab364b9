package console

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"

	"agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

// checked is a policy under which each program has a record.
const checked = `version = 1
children = "checked"
shell = true
[[rule]]
id = "anything"
program = "*"
decision = "allow"
[[rule]]
id = "no-chmod"
program = "chmod"
decision = "deny"
[[rule]]
id = "careful"
program = "uname"
decision = "ask"
`

const checkedAgent = "[agents.default]\npolicy = 'checked.toml'\nworkspace = 'workspace'\naccess = 'staged'\nlimits.timeout = '2m'\n"

func watchAndStopAProcess(w window, in *harness.Install) {
	in.Configure(harness.DefaultAgent + "limits.timeout = '2m'\n")
	in.Serve()
	id := strings.TrimSpace(in.Run("run", "--detach", "--session", "server", "--", "sh", "-c",
		`printf '\033[31m%s\033[0m\007\n' "$0"; until [ -e /tmp/go ]; do sleep 0.1; done; echo went-$((1+1)); sleep 600`, markup).WantCode(w.t, 0).Stdout)
	w.signIn(in)
	w.expect("#sandboxes", "server", "running", "sleep 600")
	w.until(`/CPU \d+%\s+memory \d|no cgroup/.test(document.querySelector(".usage").innerText)`)
	w.click(".process button", "Output")
	w.expect("#output", markup+`\x07`)
	in.Run("exec", "--session", "server", "--", "touch", "/tmp/go").WantCode(w.t, 0)
	w.expect("#output", "went-2")
	w.wantNoMarkup()
	if w.count(".process .danger") > 0 {
		w.t.Error("a read-only page offers to stop it")
	}
	in.Visit().Want(http.StatusForbidden, "/api/processes/"+id+"/stop", "{}")

	w.signIn(in, "--act")
	w.click(".process button", "Stop")
	w.click("dialog button", "Stop")
	w.expect("#ended", "sleep 600")

	// A command that a client waits for, as a model's are, can be watched and stopped too.
	waited := in.Start("exec", "--", "sh", "-c", "echo half-$((1+1)); sleep 601")
	w.expect("#sandboxes", "sleep 601")
	w.click(".sandbox .process button", "Output")
	w.expect("#output", "half-2")
	w.click(".sandbox .process button", "Stop")
	w.click("dialog button", "Stop")
	waited.Wait().WantError(w.t, "stopped by")
	harness.WantAll(w.t, in.Run("audit", "list", "--event", "signal").Stdout, "stop by socket:")
}

// site serves http://site.test to the default agent.
func site(w window, decision string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello\n") }))
	w.t.Cleanup(server.Close)
	return fmt.Sprintf("egress = [{ host = 'site.test', port = 80, upstream = %q, paths = ['/**'], decision = %q }]\n", server.Listener.Addr(), decision)
}

func answerAConnection(w window, in *harness.Install) {
	harness.NeedProgram(w.t, "curl")
	in.Write("checked.toml", checked)
	in.Configure(checkedAgent + site(w, "ask"))
	in.Serve()
	w.signIn(in, "--act")
	w.goTo("waiting")
	command := in.Start("exec", "--session", "build", "--", "sh", "-c", "timeout 99 uname -s && curl -sS http://site.test/page")
	w.expect(".question .subject", "uname -s")
	w.expect(".parents", "sh -c", "timeout 99 uname")
	w.expect(".question", "checked/careful", "build")
	w.approve("Approve")
	w.expect(".question", "site.test:80", "GET /page")
	w.approve("For an hour")
	command.Wait().Want(w.t, 0, "Linux\nhello\n")
	harness.WantAll(w.t, in.Run("grants", "list").Stdout, "site.test")
}

func applyAndDiscardByFile(w window, in *harness.Install) {
	t := w.t
	const odd = "<img src=x onerror=alert(1)>\u202e\n\xff.txt"
	in.Write("workspace/notes.md", "one\ntwo\nthree\n")
	in.Write("workspace/old.txt", "old\n")
	in.Configure(harness.DefaultAgent + "access = 'staged'\n")
	in.Serve()
	in.Run("exec", "--session", "idle", "--", "touch", "notes.md").WantCode(t, 0)
	in.Run("exec", "--session", "busy", "--", "sh", "-c", `sed -i s/two/2/ notes.md; rm old.txt; mkdir -p src .github/workflows
		echo new > src/new.go; echo no > src/no.go; echo 'run: x' > .github/workflows/ci.yml; echo 'export A=1' > .envrc
		printf '%s\r\033[2J\n' "$0" > "$(printf '<img src=x onerror=alert(1)>\342\200\256\n\377.txt')"`, markup).WantCode(t, 0)
	w.signIn(in, "--act")
	w.click("nav a", "Changes")
	w.expect("#stages", "busy", "risky")
	if strings.Contains(w.text("#stages"), "idle") {
		t.Error("a touch counts as a change")
	}
	w.click("#stages a", "Review")
	w.expect("#stage", "-two", "+2", `\u202e\n\xff.txt`, markup+`\r\x1b[2J`)
	w.expect(".file.risky", ".envrc")
	w.wantNoMarkup()

	w.click(".file label", "src/no.go")
	w.click(".file label", "old.txt")
	w.click("#apply", "")
	w.click("dialog button", "Apply")
	w.expect("#toast p", "applied")
	wantFiles(t, in, map[string]string{
		"notes.md": "one\n2\nthree\n", "src/new.go": "new\n", odd: markup + "\r\x1b[2J\n", "old.txt": "old\n", "src/no.go": "", ".envrc": "",
	})

	w.expectGone("#stage", "notes.md")
	w.click(".file label", "old.txt")
	w.click("#discard", "")
	w.click("dialog button", "Discard")
	w.expect("#toast p", "discarded")
	w.expectGone("#stage", "no.go")
	w.click(".file label", ".envrc")
	w.click("#apply", "")
	w.expect("dialog", ".envrc")
	w.click("dialog button", "Apply")
	w.expect("#toast p", "applied")
	wantFiles(t, in, map[string]string{"old.txt": "", "src/no.go": "", ".envrc": "export A=1\n"})
}

// otherPagesCannotAct opens a sandbox's own page through `forward`, in the browser that is signed in.
func otherPagesCannotAct(w window, in *harness.Install) {
	t := w.t
	harness.NeedProgram(t, "python3")
	in.Write("workspace/server.py", `
import http.server
class Echo(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()
        self.wfile.write(("<p id=cookie>%s</p>" % self.headers["Cookie"]).encode())
server = http.server.ThreadingHTTPServer(("127.0.0.1", 8000), Echo)
print("listening", flush=True)
server.serve_forever()
`)
	in.Configure(harness.DefaultAgent + "[agents.careful]\npolicy = 'inspect'\n")
	in.Serve()
	in.Start("run", "--session", "web", "--", "python3", "server.py").Expect("listening")
	_, forwarded := in.Forward("8000", "--session", "web")
	base := w.signIn(in, "--act")
	key := evaluate[string](w.tab, `localStorage.getItem("key")`)
	asking := in.Start("exec", "--agent", "careful", "--", "echo", "hello")
	stolen := in.Visit()
	q := stolen.Questions(1)[0]

	// Its server is sent the cookie, which opens nothing but the empty page.
	w.open("http://" + forwarded)
	stolen.Cookie, stolen.Key = w.text("#cookie"), evaluate[string](w.tab, `localStorage.getItem("key")`)
	stolen.Want(http.StatusOK, "/", "")
	stolen.Want(http.StatusUnauthorized, "/api/waiting", "")
	stolen.Answer(http.StatusUnauthorized, "approve", q)

	// Its script is refused even with the key, and so is its frame.
	request := fmt.Sprintf(`%q, {method: "POST", credentials: "include", body: '{"digest":%q}'`, base+"/api/waiting/"+q.ID+"/approve", q.Digest)
	got := evaluate[[]string](w.tab, fmt.Sprintf(`Promise.all([
		fetch(%s, headers: {"X-Console-Key": %q}}).then((r) => r.type, () => "refused"),
		fetch(%[1]s, mode: "no-cors"}).then((r) => r.type, () => "refused"),
		new Promise((resolve) => document.body.append(Object.assign(document.createElement("iframe"), {src: %[3]q, onload: () => resolve("framed")}))),
	])`, request, key, base+"/#/waiting"))
	if got[0] != "refused" {
		t.Errorf("the other page got %v", got)
	}
	frames, err := chromedp.Call(w.chromium.ctx, page.GetFrameTree, cdp.Empty{})
	harness.Check(t, err)
	for _, child := range frames.FrameTree.ChildFrames {
		if strings.HasPrefix(child.Frame.URL, base) {
			t.Errorf("the console is in a frame, at %s", child.Frame.URL)
		}
	}

	w.open(base + "/#/waiting")
	w.expect(".question", "echo hello")
	w.approve("Approve")
	asking.Wait().Want(t, 0, "hello\n")
}

func tellASessionsStory(w window, in *harness.Install) {
	harness.NeedProgram(w.t, "curl")
	model := fakemodel.Start(w.t, fakemodel.Shell("timeout 99 curl -sS -o page.txt http://site.test/page"),
		fakemodel.Shell("seq 30000"), fakemodel.Shell("chmod 777 page.txt"), fakemodel.Say("Fetched "+markup))
	in.Write("checked.toml", checked)
	in.Configure(checkedAgent + site(w, "allow") + fmt.Sprintf("[model]\nurl = %q\n[audit]\nkeep_prompts = true\nkeep_output = '64KiB'\n", model.URL))
	in.Serve()
	in.Run("exec", "--session", "another", "--", "echo", "unrelated").WantCode(w.t, 0)
	in.Run("ask", "--session", "fetching", "Get the page\u202e").WantCode(w.t, 0)
	w.signIn(in)
	w.click(".row .whose a", "fetching")
	w.expect("#steps > .step", `Get the page\u202e`, "model call", "Fetched "+markup, "denied · policy")
	w.expect("#steps .step .step .step", "curl -sS")
	w.expect("#steps", "GET site.test:80/page", "added page.txt", "cut here")
	w.expectGone("#steps", "unrelated")
	w.wantNoMarkup()

	// All that was kept of a long output, with a mark where it was cut.
	w.click(".step .cut", "")
	w.expect("#kept-stdout", "1\n2\n3\n", "\n5000\n", "\n29999\n30000")
	w.expect("#kept-stdout .cut", "were not kept")
}
