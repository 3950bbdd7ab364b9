package console

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"agent-supervisor/audit"
	"agent-supervisor/tests/internal/harness"
)

func writeLog(t *testing.T, in *harness.Install, records []audit.Record) {
	log, err := audit.Open(filepath.Join(in.State, "audit"), audit.Options{})
	harness.Check(t, err)
	for _, r := range records {
		err = errors.Join(err, log.AppendUnsynced(r))
	}
	harness.Check(t, errors.Join(err, log.Close()))
}

// madeUpDay returns denials of the last 23 hours, so many for each in the list.
func madeUpDay(hours ...int) (records []audit.Record) {
	kinds := []audit.Record{
		{Layer: audit.LayerPolicy, Command: "rm -rf build"},
		{Layer: audit.LayerPolicy, Command: "curl https://example.com/rm"},
		{Layer: audit.LayerPolicy, Command: "find . -delete", Rule: "inspect/find-writes"},
		{Layer: audit.LayerEgress, Command: "pip install left-pad", Rule: "egress/host", Detail: map[string]string{"host": "pypi.example", "port": "443"}},
		{Layer: audit.LayerParser, Command: "ls > files.txt"},
		{Layer: audit.LayerApproval, Command: "cat notes.md", Rule: "inspect/cat"},
		{Layer: audit.LayerSeccomp, Command: "python3 setup.py", Rule: "seccomp/ptrace", Count: 3},
	}
	random := rand.New(rand.NewPCG(3, 4))
	for hour, count := range hours {
		for range count {
			r := kinds[min(random.IntN(len(kinds)), random.IntN(len(kinds)+3))]
			r.Event, r.Time, r.Channel, r.Sender = audit.EventDenied, time.Now().Add(time.Duration(hour-len(hours))*time.Hour), "socket", "1000"
			r.Agent = []string{"coder", "coder", "default", "reviewer"}[random.IntN(4)]
			records = append(records, r)
		}
	}
	return records
}

func everyCountLeadsToItsRows(w window, in *harness.Install) {
	in.Configure("")
	old := audit.Record{Event: audit.EventDenied, Layer: audit.LayerPolicy, Command: "rm old", Agent: "coder", Time: time.Now().Add(-72 * time.Hour)}
	allowed := audit.Record{Event: audit.EventResult, Command: "rm allowed", Rule: "inspect/cat", Agent: "coder"}
	writeLog(w.t, in, append(madeUpDay(9, 0, 14, 7), old, allowed))
	s := in.Serve()
	s.Exec(harness.Request{Argv: []string{"<b>\u202e&x=#"}})
	w.signIn(in)
	w.click("nav a", "Denials")
	w.expect("#top-agent", "coder", "reviewer")
	type link struct {
		Address string
		Count   int
	}
	links := evaluate[[]link](w.tab, `[...document.querySelectorAll("main [data-count]")].map((a) => ({address: a.getAttribute("href"), count: +a.dataset.count}))`)
	if len(links) < 25 {
		w.t.Fatalf("there are only the counts %v", links)
	}
	s.Exec(harness.Request{Command: "rm later"})
	v := in.Visit()
	for _, l := range links {
		sum := 0
		for _, row := range harness.ReadConsole[struct{ Rows []struct{ Count int } }](v, strings.Replace(l.Address, "#/log", "/api/records", 1)).Rows {
			sum += row.Count
		}
		if sum != l.Count {
			w.t.Errorf("%d leads to %d denials, at %s", l.Count, sum, l.Address)
		}
	}

	w.click("#top-program summary", "")
	w.expect("#top-program", `\u202e&x=#`)
	counted := evaluate[int](w.tab, `+[...document.querySelectorAll("#top-program [data-count]")].find((a) => a.firstChild.textContent === "curl").dataset.count`)
	w.click("#top-program a", "curl")
	w.expect("#log-note", fmt.Sprint(counted, " denials"))
	w.until(fmt.Sprint(`document.querySelectorAll(".row").length === `, counted))

	w.goTo("denials?since=today")
	w.click("#top-agent li:has([title=default]) .only", "")
	w.expect(".chips", "agent default")
	w.expectGone("#top-agent", "coder")
	w.expect("#top-program", "rm")
	w.wantNoMarkup()
}

func searchPageAndKeepThePlace(w window, in *harness.Install) {
	in.Configure("")
	var records []audit.Record
	midnight := time.Date(2020, time.March, 2, 0, 0, 0, 0, time.Local)
	for i := range 260 {
		records = append(records, audit.Record{
			Event: audit.EventResult, Command: fmt.Sprintf("step-%03d", i), Agent: "default", Channel: "socket", Sender: "7", Session: "long",
			Status: "exited", ExitCode: new(i), Time: midnight.Add(time.Duration(i-200) * time.Minute),
		})
	}
	writeLog(w.t, in, records)
	s := in.Serve()
	long := "rm " + strings.Repeat("x", 5000) + " the-end"
	s.Exec(harness.Request{Command: long})
	s.Exec(harness.Request{Argv: []string{"odd\u202e", `"quoted"`}, Session: "short"})
	base := w.signIn(in)

	// By keyboard: words that only the screen has, across its columns.
	w.chromium.press("/")
	w.until(`document.activeElement.id === "search"`)
	w.expect("#records", "March 1, 2020", "March 2, 2020", "cut here")
	w.chromium.do(chromedp.KeyEvent("EXIT 211 socket:7"))
	w.expect("#log-note", "1 record")
	w.expect("#records", "step-211")
	for tabs := 0; !evaluate[bool](w.tab, `document.activeElement.matches(".row a")`); tabs++ {
		if w.chromium.do(chromedp.KeyEvent(kb.Tab)); tabs > 5 {
			w.t.Fatal("Tab does not reach the log")
		}
	}
	w.chromium.do(chromedp.KeyEvent(kb.Enter))
	w.expect("#whole", "step-211")

	// The address has the filters, a bad key signs nobody out, and an update keeps the focus.
	w.goTo("log?denials=&search=" + url.QueryEscape(`denied · policy odd\u202e '"quoted"'`))
	w.expect("#log-note", "1 record")
	w.chromium.do(chromedp.Reload())
	w.expect("#log-note", "1 record")
	w.until(`document.querySelector("#show").value === "denials" && document.querySelector("#search").value.includes("odd")`)
	evaluate[bool](w.tab, `(window.held = document.querySelector(".row a")).focus()`)
	evaluate[string](w.tab, `location.hash = "#key=bad"`)
	s.Exec(harness.Request{Argv: []string{"odd\u202e", `"quoted"`, "again"}})
	w.expect("#records", "again")
	w.until(`document.activeElement === held && location.hash.includes("denials")`)
	w.open("about:blank")
	w.open(base + "/#key=bad")
	w.expect("#latest", "again")

	w.click(".row .what", "cut here")
	w.expect("#whole", long)

	// Old records, by pages and by time.
	w.goTo("log?session=long")
	w.expect("#records", "step-259")
	w.click("#older", "")
	w.expect("#records", "step-159")
	w.click("#older", "")
	w.expect("#records", "step-059", "step-000")
	w.goTo("log?since=2020-03-01T23:58&until=2020-03-02")
	w.expect("#log-note", "2 records")
	w.expect("#records", "step-198", "step-199")
	w.goTo("story?session=long")
	w.click("#earlier", "")
	w.expect("#steps", "step-000")

	// Of two stories, the second stays, though the first one's answer comes later.
	evaluate[bool](w.tab, `void ((real) => window.fetch = async (address, options) => {
		if (!address.includes("session=long")) return real(address, options);
		const reply = await real(address, {...options, signal: undefined}), body = await reply.json();
		await new Promise((resolve) => window.release = resolve);
		return {ok: true, json: async () => body};
	})(fetch)`)
	w.goTo("story?session=long")
	w.until("window.release")
	w.goTo("story?session=short")
	w.expect("#steps", "quoted")
	if shown := evaluate[string](w.tab, `(release(), new Promise((resolve) => setTimeout(() => resolve(document.body.innerText))))`); strings.Contains(shown, "step-") {
		w.t.Error("the first story took the second's place")
	}
}

func disconnectionsAndABrokenChain(w window, in *harness.Install) {
	t := w.t
	in.Configure("")
	s := in.Serve()
	s.Exec(harness.Request{Command: "curl example.com"})

	// The browser comes through a tunnel, which can drop its connections.
	link, err := url.Parse(in.ConsoleLink())
	harness.Check(t, err)
	var dropped atomic.Bool
	relay := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: link.Host})
	relay.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	tunnel := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if dropped.Load() {
			panic(http.ErrAbortHandler)
		}
		relay.ServeHTTP(w, r)
	}))
	t.Cleanup(tunnel.Close)
	w.open(tunnel.URL + link.RequestURI())
	w.click("nav a", "Log")
	w.expect("#records", "curl example.com")

	dropped.Store(true)
	w.expect("#state", "disconnected")
	s.Exec(harness.Request{Command: "rm meanwhile"})
	dropped.Store(false)
	w.expect("#records", "rm meanwhile")
	w.expect("#state", "live")

	func() {
		harness.Check(t, s.Cmd.Process.Signal(syscall.SIGSTOP))
		defer s.Signal(syscall.SIGCONT)
		w.expect("#state", "disconnected")
		w.expect("#alarms", "does not answer")
	}()
	w.expect("#state", "live")

	path := filepath.Join(in.State, "audit", "0000000000000001.jsonl")
	data, err := os.ReadFile(path)
	harness.Check(t, err)
	earlier, _, _ := bytes.Cut(data, []byte("rm meanwhile"))
	harness.Check(t, os.Truncate(path, int64(bytes.LastIndexByte(earlier, '\n')+1)))
	w.expect("#alarms", "The log became shorter")
	s.Exec(harness.Request{Command: "rm afterwards"})
	w.expect("#records", "rm afterwards")
	w.expectGone("#records", "rm meanwhile")

	data, err = os.ReadFile(path)
	harness.Check(t, err)
	harness.Check(t, os.WriteFile(path+".new", bytes.Replace(data, []byte("curl example"), []byte("true example"), 1), 0o600))
	harness.Check(t, os.Rename(path+".new", path))
	w.chromium.do(chromedp.Reload())
	w.click("#alarms a", "was changed")
	w.expect("#whole", "true example.com")
	w.expect("#broken", "where the chain breaks")

	s.Stop()
	w.expect("#state", "disconnected")
}

func copyTheFixForADenial(w window, in *harness.Install) {
	t := w.t
	in.Write("workspace/junk", "junk")
	const agent = "[agents.default]\nworkspace = 'workspace'\naccess = 'staged'\n"
	in.Configure(agent + "policy = 'inspect'\n")
	s := in.Serve()
	s.Exec(harness.Request{Command: "find junk -delete"})
	w.signIn(in)
	w.click(".row .what", "find junk")
	w.expect("#rule", "inspect/find-writes", "-delete")
	w.expect("#fix", "denies it on purpose", "Copy")
	in.Write("fixed.toml", w.text("#fix .copy pre"))
	in.Configure(agent + "policy = 'fixed.toml'\n")
	in.Run("reload", "--yes").WantCode(t, 0)
	in.Run("exec", "--yes", "-c", "find . -delete").WantCode(t, 126)
	in.Run("exec", "--yes", "-c", "find junk -delete").WantCode(t, 0)
}
