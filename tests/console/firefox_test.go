//go:build firefox

package console

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"syscall"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"agent-supervisor/tests/internal/harness"
)

func TestInFirefox(t *testing.T) {
	in := harness.New(t)
	signInFollowAndApprove(tab{startFirefox(t, in), t}, in)
}

// firefoxTab speaks WebDriver BiDi.
type firefoxTab struct {
	t       *testing.T
	conn    *websocket.Conn
	context string
	sent    int
}

// offline keeps Firefox from asking for anything but the page: it looks up no name.
const offline = `user_pref("network.dns.disabled", true);
user_pref("network.proxy.type", 0);
user_pref("network.captive-portal-service.enabled", false);
user_pref("network.connectivity-service.enabled", false);
`

func startFirefox(t *testing.T, in *harness.Install) *firefoxTab {
	path, err := exec.LookPath("firefox-esr")
	if err != nil {
		path = harness.NeedProgram(t, "firefox")
	}
	profile := in.Mkdir("firefox")
	in.Write("firefox/user.js", offline)
	var said harness.Buffer
	cmd := exec.Command(path, "--headless", "--no-remote", "--profile", profile, "--remote-debugging-port", "0", "about:blank")
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = in.Env, &said, &syscall.SysProcAttr{Setpgid: true}
	harness.Check(t, cmd.Start())
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) // its own group
		_ = cmd.Wait()
	})
	listening := regexp.MustCompile(`ws://127\.0\.0\.1:\d+\s`)
	harness.WaitFor(t, "Firefox to listen", func() bool { return listening.MatchString(said.String()) })
	address := listening.FindString(said.String())
	conn, _, err := websocket.Dial(t.Context(), address[:len(address)-1]+"/session", nil) //nolint:bodyclose // the library does
	harness.Check(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	f := &firefoxTab{t: t, conn: conn}
	f.must("session.new", `{"capabilities":{}}`)
	f.context = f.must("browsingContext.create", `{"type":"tab"}`).Context
	return f
}

type bidiResult struct {
	Context          string
	Result           struct{ Value string }
	ExceptionDetails struct{ Text string }
}

func (f *firefoxTab) send(method, params string) (bidiResult, error) {
	f.sent++
	err := wsjson.Write(f.t.Context(), f.conn, json.RawMessage(fmt.Sprintf(`{"id":%d,"method":%q,"params":%s}`, f.sent, method, params)))
	var reply struct {
		Error, Message string
		Result         bidiResult
	}
	if err == nil {
		err = wsjson.Read(f.t.Context(), f.conn, &reply) // it subscribes to no events
	}
	if problem := reply.Error + reply.Message + reply.Result.ExceptionDetails.Text; err == nil && problem != "" {
		err = errors.New(problem)
	}
	return reply.Result, err
}

func (f *firefoxTab) must(method, params string) bidiResult {
	f.t.Helper()
	result, err := f.send(method, params)
	harness.Check(f.t, err)
	return result
}

func (f *firefoxTab) open(address string) {
	f.must("browsingContext.navigate", fmt.Sprintf(`{"context":%q,"url":%q,"wait":"complete"}`, f.context, address))
}

func (f *firefoxTab) run(script string) (string, error) {
	result, err := f.send("script.evaluate", fmt.Sprintf(`{"expression":%s,"target":{"context":%q},"awaitPromise":true}`, quoted(script), f.context))
	return result.Result.Value, err
}

func (f *firefoxTab) clickAt(x, y float64) {
	f.must("input.performActions", fmt.Sprintf(`{"context":%q,"actions":[{"type":"pointer","id":"mouse","actions":[
		{"type":"pointerMove","x":%.0f,"y":%.0f},{"type":"pointerDown","button":0},{"type":"pointerUp","button":0}]}]}`, f.context, x, y))
}
