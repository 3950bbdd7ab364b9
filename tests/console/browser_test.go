// Package console drives the web console in headless Chromium.
package console

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"agent-supervisor/tests/internal/chromium"
	"agent-supervisor/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

type browser struct {
	t   *testing.T
	ctx context.Context
}

func newBrowser(t *testing.T) browser {
	t.Helper()
	return browser{t, chromium.Start(t)}
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	harness.Check(b.t, chromedp.Do(b.ctx, steps...))
}

// press sends a key as a keyboard does. chromedp.KeyEvent sends its character
// apart, which a page's shortcut cannot hold back.
func (b browser) press(key string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: kb.KeyDown, Key: key, Text: key})
	harness.Check(b.t, err)
}

func evaluate[T any](b browser, script string) T {
	b.t.Helper()
	value, err := chromedp.Run(b.ctx, chromedp.Evaluate[T](script))
	harness.Check(b.t, err)
	return value
}

// text returns what a person can read in the first element that matches.
func (b browser) text(selector string) string {
	b.t.Helper()
	return evaluate[string](b, "document.querySelector("+strconv.Quote(selector)+")?.innerText ?? ''")
}

func (b browser) expect(selector, want string) {
	b.t.Helper()
	b.await(selector, want, true)
}

func (b browser) expectGone(selector, unwanted string) {
	b.t.Helper()
	b.await(selector, unwanted, false)
}

func (b browser) await(selector, text string, present bool) {
	b.t.Helper()
	done := false
	defer func() {
		if !done {
			b.t.Logf("the page shows:\n%.1500s", b.text(selector))
		}
	}()
	harness.WaitFor(b.t, fmt.Sprintf("%q in %s to be %v", text, selector, present), func() bool {
		done = strings.Contains(b.text(selector), text) == present
		return done
	})
}

func signInLink(t *testing.T, in *harness.Install) string {
	t.Helper()
	return strings.TrimSpace(in.Run("console").WantCode(t, 0).Stdout)
}
