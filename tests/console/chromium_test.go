package console

import (
	"context"
	"regexp"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"agent-supervisor/tests/internal/chromium"
	"agent-supervisor/tests/internal/harness"
)

// TestInChromium gives each of its tests a window of one browser.
func TestInChromium(t *testing.T) {
	browser := chromium.Start(t)
	harness.Check(t, chromedp.Do(browser))
	for name, test := range map[string]func(window, *harness.Install){
		"sign-in, live updates and an approval": func(w window, in *harness.Install) { signInFollowAndApprove(w.tab, in) },
		"counts":                                everyCountLeadsToItsRows,
		"the log":                               searchPageAndKeepThePlace,
		"trouble":                               disconnectionsAndABrokenChain,
		"now":                                   watchAndStopAProcess,
		"a connection":                          answerAConnection,
		"changes":                               applyAndDiscardByFile,
		"a story":                               tellASessionsStory,
		"a fix":                                 copyTheFixForADenial,
		"other pages":                           otherPagesCannotAct,
		"sizes and themes":                      everyViewFits,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, closeWindow := chromedp.NewContext(browser, chromedp.WithNewBrowserContext())
			t.Cleanup(closeWindow)
			c := chromiumTab{t, ctx}
			c.do()
			messages := chromedp.Console(ctx)
			test(window{tab{c, t}, c}, harness.New(t))

			// Nothing broke the content policy or threw an exception.
			_, err := c.run(`console.log("end"), ""`)
			harness.Check(t, err)
			for message, err := range messages {
				if harness.Check(t, err); message.Text == "end" {
					break
				}
				if !expected.MatchString(message.Text) {
					t.Errorf("the browser reports: %v", message)
				}
			}
		})
	}
}

// expected is what the browser says of the refusals that the tests bring about.
var expected = regexp.MustCompile(`Failed to load resource|blocked by CORS policy|frame-ancestors|X-Frame-Options`)

// A window is a tab with all that only Chromium is asked to do.
type window struct {
	tab
	chromium chromiumTab
}

type chromiumTab struct {
	t   *testing.T
	ctx context.Context
}

func (c chromiumTab) do(steps ...chromedp.Action[chromedp.Void]) {
	c.t.Helper()
	harness.Check(c.t, chromedp.Do(c.ctx, steps...))
}

func (c chromiumTab) open(address string)  { c.do(chromedp.Navigate(address)) }
func (c chromiumTab) clickAt(x, y float64) { c.do(chromedp.MouseClickXY(x, y)) }

func (c chromiumTab) run(script string) (string, error) {
	return chromedp.Run(c.ctx, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise))
}

// press sends a key as a keyboard does. chromedp.KeyEvent sends its character
// apart, which a page's shortcut cannot hold back.
func (c chromiumTab) press(key string) {
	c.t.Helper()
	_, err := chromedp.Call(c.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: kb.KeyDown, Key: key, Text: key})
	harness.Check(c.t, err)
}
