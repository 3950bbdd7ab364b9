package console

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"agent-supervisor/internal/fakemodel"
	"agent-supervisor/tests/internal/harness"
)

var screenshots = flag.String("screenshots", "", "write pictures of the console to this `folder`")

// everyViewFits also makes docs/console.png, given -screenshots.
func everyViewFits(w window, in *harness.Install) {
	t := w.t
	in.Write("checked.toml", checked)
	in.Write("workspace/notes.md", "# Notes\n\nBack up the archive on Fridays.\nKeep four copies.\n")
	model := fakemodel.Start(t, fakemodel.Shell("timeout 9 cat notes.md"), fakemodel.Shell("sed -i s/Fridays/Mondays/ notes.md; echo 'PATH_add bin' > .envrc"),
		fakemodel.Shell("chmod 777 notes.md"), fakemodel.Say("The notes now say Mondays."))
	in.Configure(checkedAgent + fmt.Sprintf("[model]\nurl = %q\n[audit]\nkeep_prompts = true\n", model.URL))
	writeLog(t, in, madeUpDay(3, 5, 9, 14, 11, 7, 4, 2, 1, 0, 1, 0, 2, 3, 6, 12, 19, 27, 22, 13, 9, 12, 8))
	in.Serve()
	in.Run("run", "--detach", "--session", "preview", "--", "sh", "-c", "echo ready in 212 ms; sleep 600").WantCode(t, 0)
	in.Run("ask", "--session", "tidy-up", "Move the backups to Mondays.").WantCode(t, 0)
	in.Start("exec", "--session", "release", "--", "timeout", "600", "uname", "--all")
	w.signIn(in, "--act")

	backgrounds := map[string]bool{}
	for _, view := range []struct{ name, link, linkText, shows string }{
		{"now", ".process button", "Output", "ready in"},
		{"waiting", "nav a", "Waiting", "risky"},
		{"changes", "nav a", "Changes", "risky"},
		{"stage", "#stages a", "Review", "+Back up"},
		{"story", "main .whose a", "tidy-up", "risky"},
		{"record", ".step .what", "chmod", "Copy"},
		{"denials", "nav a", "Denials", "pypi.example"},
		{"log", "nav a", "Log", "Older"},
	} {
		w.click(view.link, view.linkText)
		w.expect("#"+view.name, view.shows)
		for _, screen := range []struct {
			scheme string
			width  int64
		}{{"dark", 390}, {"light", 1280}} {
			_, err := chromedp.Call(w.chromium.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
				Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: screen.scheme}},
			})
			harness.Check(t, err)
			w.chromium.do(chromedp.EmulateViewport(screen.width, 860))
			backgrounds[evaluate[string](w.tab, "new Promise(requestAnimationFrame).then(() => getComputedStyle(document.body).backgroundColor)")] = true
			if wide := evaluate[string](w.tab, `[...document.querySelectorAll("body *")].find((e) =>
				e.checkVisibility() && e.getBoundingClientRect().right > innerWidth + 1)?.outerHTML`); wide != "" {
				t.Errorf("at %d px, the view %s is wider than its window: %.300s", screen.width, view.name, wide)
			}
			if *screenshots != "" {
				picture, err := chromedp.Run(w.chromium.ctx, chromedp.CaptureScreenshot())
				harness.Check(t, errors.Join(err, os.WriteFile(filepath.Join(*screenshots, fmt.Sprintf("%s-%d.png", view.name, screen.width)), picture, 0o644)))
			}
		}
	}
	if len(backgrounds) != 2 {
		t.Errorf("light and dark have the backgrounds %v", backgrounds)
	}
}
