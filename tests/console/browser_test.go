// Package console drives the web console in real browsers.
package console

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// A driver is one tab of a browser.
type driver interface {
	open(address string)
	// run awaits a script's value, which is a string.
	run(script string) (string, error)
	clickAt(x, y float64)
}

// A tab is a page as a person meets it.
type tab struct {
	driver
	t *testing.T
}

func evaluate[T any](b tab, expression string) (value T) {
	b.t.Helper()
	text, err := b.run("(async () => JSON.stringify((await (" + expression + ")) ?? null))()")
	harness.Check(b.t, err)
	harness.Check(b.t, json.Unmarshal([]byte(text), &value))
	return value
}

func query(selector string) string { return "document.querySelector(" + strconv.Quote(selector) + ")" }

// text returns what a person can read in the first element that matches.
func (b tab) text(selector string) string {
	b.t.Helper()
	return evaluate[string](b, query(selector)+"?.innerText")
}

func (b tab) count(selector string) int {
	b.t.Helper()
	return evaluate[int](b, "document.querySelectorAll("+strconv.Quote(selector)+").length")
}

// until waits for an expression to be true. One that fails meanwhile, as a page loads, is not.
func (b tab) until(expression string) {
	b.t.Helper()
	done := false
	defer func() {
		if !done {
			shown, _ := b.run("location.href + '\\n' + document.body.innerText")
			b.t.Logf("the page shows:\n%.3000s", shown)
		}
	}()
	harness.WaitFor(b.t, expression, func() bool {
		value, _ := b.run("String(Boolean(" + expression + "))")
		done = value == "true"
		return done
	})
}

func quoted(text string) string {
	data, _ := json.Marshal(text) // a string always encodes
	return string(data)
}

func (b tab) expect(selector string, parts ...string) {
	b.t.Helper()
	for _, part := range parts {
		b.until(query(selector) + "?.innerText.includes(" + quoted(part) + ")")
	}
}

func (b tab) expectGone(selector, unwanted string) {
	b.t.Helper()
	b.until("!" + query(selector) + "?.innerText.includes(" + quoted(unwanted) + ")")
}

// click presses the pointer on the first element that matches and has the text.
func (b tab) click(selector, text string) {
	b.t.Helper()
	find := fmt.Sprintf("[...document.querySelectorAll(%q)].find((e) => e.textContent.includes(%s))", selector, quoted(text))
	b.until(find)
	at := evaluate[[2]float64](b, `((e) => {
		e.scrollIntoView({block: "center"});
		const box = e.getClientRects()[0];
		return [box.x + box.width / 2, box.y + box.height / 2];
	})(`+find+")")
	b.clickAt(at[0], at[1])
}

// approve clicks again if the page says that it had only just changed.
func (b tab) approve(button string) {
	b.t.Helper()
	harness.WaitFor(b.t, "the approval to be taken", func() bool {
		evaluate[bool](b, query("#toast")+".replaceChildren()")
		b.click(".question button", button)
		b.until(query("#toast p"))
		return strings.Contains(b.text("#toast p"), "Approved")
	})
}

func (b tab) goTo(view string) {
	b.t.Helper()
	evaluate[string](b, "location.hash = "+quoted("#/"+view))
}

// signIn returns the console's address.
func (b tab) signIn(in *harness.Install, flags ...string) string {
	b.t.Helper()
	link := in.ConsoleLink(flags...)
	b.open(link)
	b.expect("#state", "live")
	base, _, _ := strings.Cut(link, "/sign-in")
	return base
}

const markup = `<img src=x onerror="document.title='taken'"><b id=made>bold</b>`

func (b tab) wantNoMarkup() {
	b.t.Helper()
	if evaluate[bool](b, `!!document.querySelector("main img, dialog img, #made") || document.title === "taken"`) {
		b.t.Error("text became markup")
	}
	if evaluate[bool](b, `/[\u202e\u001b\u0007\r]/.test(document.body.textContent)`) {
		b.t.Error("a control character reached the page")
	}
}

// signInFollowAndApprove is what every browser must do.
func signInFollowAndApprove(b tab, in *harness.Install) {
	t := b.t
	in.Configure("")
	s := in.Serve()
	s.Exec(harness.Request{Command: "curl example.com"})
	b.signIn(in, "--act")
	b.expect("#latest", "curl example.com")
	b.expect("#chain", "Chain intact")
	if address := evaluate[string](b, "location.href"); strings.ContainsAny(address, "?#") {
		t.Errorf("a secret stayed in the address %s", address)
	}

	s.Exec(harness.Request{Argv: []string{markup, "\u202egnp.sh\x1b[2J"}, Session: "tidy"})
	b.expect("#latest", "<b id=made>bold</b>", `\u202egnp.sh\x1b[2J`)
	b.expect("#denied-count", "2")

	yes := in.Start("exec", "--session", "tidy", "--", "echo", markup, "\u202e")
	b.expect("#asked", "bold")
	b.click("nav a", "Waiting")
	b.expect(".question", "<b id=made>bold</b>", `\u202e`, "tidy", "inspect/echo", "/usr/bin/echo", " left")
	b.wantNoMarkup()
	no := in.Start("exec", "--", "echo", "unwanted")
	b.expect("#waiting", "unwanted")
	b.approve("Approve")
	yes.Wait().WantCode(t, 0)
	b.expectGone("#waiting", "bold")
	b.click(".question button", "Deny")
	no.Wait().WantError(t)
	b.expect("#waiting", "Nothing waits")
	harness.WantAll(t, in.Run("audit", "list", "--event", "approval").Stdout, "approved by socket:", "denied by socket:", "via console")
}
