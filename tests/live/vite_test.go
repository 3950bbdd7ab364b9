//go:build live

// Package live develops a web page the way people do: a real dev server in the
// sandbox, and a real browser on the host.
package live

import (
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"

	"agent-supervisor/tests/internal/chromium"
	"agent-supervisor/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// vite is the last major version that runs on the Node.js of Debian 12 and Ubuntu 24.04.
const vite = "vite@6.4.6"

const module = `document.body.innerText = "first";
import.meta.hot.accept();
import.meta.hot.on("greeting", () => { document.title = "connected" });
import.meta.hot.send("greeting");
`

// The plugin answers over the WebSocket, which shows that it is open both ways.
const viteConfig = `export default { plugins: [{
  name: "greeter",
  configureServer: server => { server.ws.on("greeting", (_, client) => client.send("greeting")) },
}] }`

func TestViteReloadsAPageThroughForward(t *testing.T) {
	harness.NeedProgram(t, "node")
	in := harness.NewUser(t)
	in.Write("workspace/package.json", `{"type": "module", "scripts": {"dev": "vite --port 5173 --strictPort"}}`)
	in.Write("workspace/index.html", `<!doctype html><body><script type="module" src="/src/main.js"></script>`)
	in.Write("workspace/vite.config.js", viteConfig)
	source := in.Write("workspace/src/main.js", module)
	install := exec.Command(harness.NeedProgram(t, "npm"), "install", "--ignore-scripts", "--no-audit", "--no-fund", vite)
	install.Dir = in.Workspace
	if out, err := install.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if os.Getuid() == 0 {
		harness.Check(t, exec.Command("chown", "-R", "--reference", in.Dir, in.Workspace).Run())
	}
	in.Write("writes.toml", "write = \"allow\"\n"+harness.AllowAll)
	in.Configure("[agents.default]\npolicy = \"writes.toml\"\nworkspace = \"workspace\"\naccess = \"staged\"\nlimits = { timeout = \"1m\" }\n")
	in.Serve()

	id := strings.TrimSpace(in.Run("run", "--detach", "--", "npm", "run", "dev").WantCode(t, 0).Stdout)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(in.Run("logs", id))
		}
	})
	_, address := in.Forward("5173")
	harness.WaitFor(t, "Vite to answer", func() bool {
		reply, err := http.Get("http://" + address)
		return err == nil && reply.Body.Close() == nil && reply.StatusCode == http.StatusOK
	})

	tab := chromium.Start(t)
	await := func(script, want string) {
		t.Helper()
		harness.WaitFor(t, script+" to be "+want, func() bool {
			got, _ := chromedp.Run(tab, chromedp.Evaluate[string](script)) // it fails while a page loads
			return got == want
		})
	}
	harness.Check(t, chromedp.Do(tab, chromedp.Navigate("http://"+address)))
	await("document.body.innerText + ' ' + document.title", "first connected")
	await("window.mark = 'same page'", "same page")

	in.Exec("--", "sed", "-i", "s/first/second/", "src/main.js").Want(t, "")
	await("document.body.innerText + ', ' + window.mark", "second, same page")
	in.Run("cp", in.Write("third.js", strings.Replace(module, "first", "third", 1)), ":src/main.js").Want(t, 0, "")
	await("document.body.innerText + ', ' + window.mark", "third, same page")

	if text, err := os.ReadFile(source); string(text) != module {
		t.Errorf("the real file changed: %q, %v", text, err)
	}
	in.Run("kill", id).WantCode(t, 0)
	if reply, err := http.Get("http://" + address); err == nil {
		t.Errorf("after the kill: %s, %v", reply.Status, reply.Body.Close())
	}
}
