package console

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestWhoGetsIn(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef0123456789abcdef"
	in := harness.New(t)
	in.Configure("")
	in.Run("console").WantError(t, "not running", "hint:")
	in.Write("http.token", token)
	in.Configure("[channels.http]\nlisten = \"127.0.0.1:0\"\ntoken_file = \"http.token\"\n")
	s := in.Serve()
	v, other := in.Visit(), in.Visit()
	link := strings.TrimPrefix(in.ConsoleLink(), v.URL)
	name, _, _ := strings.Cut(v.Cookie, "=")
	const key = "X-Console-Key"
	for _, c := range []struct {
		name, method, path string
		headers            []string
		want               int
	}{
		{"a preview of a link", "HEAD", link, nil, 401},
		{"the link", "GET", link, nil, 303},
		{"the link again", "GET", link, nil, 401},
		{"no token", "GET", "/sign-in", nil, 401},
		{"the HTTP channel's token as a link's", "GET", "/sign-in?token=" + token, nil, 401},
		{"the HTTP channel's token", "GET", "/api/live", []string{"Cookie", "", key, "", "Authorization", "Bearer " + token}, 401},
		{"the page, signed out", "GET", "/", []string{"Cookie", ""}, 401},
		{"the page", "GET", "/", []string{key, ""}, 200},
		{"data", "GET", "/api/live", nil, 200},
		{"data with the cookie alone", "GET", "/api/live", []string{key, ""}, 401},
		{"data with the key alone", "GET", "/api/live", []string{"Cookie", ""}, 401},
		{"data with the cookie as the key", "GET", "/api/live", []string{key, strings.TrimPrefix(v.Cookie, name+"=")}, 401},
		{"data with another visit's cookie", "GET", "/api/live", []string{"Cookie", other.Cookie}, 401},
		{"data beside another port's cookie", "GET", "/api/live", []string{"Cookie", name + "=x; " + v.Cookie}, 200},
		{"through a tunnel", "GET", "/api/chain", []string{"Host", "localhost:9", "Origin", "http://localhost:9"}, 200},
		{"under another name", "GET", "/api/chain", []string{"Host", "localhost.example.com"}, 403},
		{"from another port's page", "GET", "/api/chain", []string{"Origin", "http://127.0.0.1:9"}, 403},
		{"as another port's script", "GET", "/console.js", []string{"Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "script"}, 403},
		{"by another site's link", "GET", "/", []string{"Sec-Fetch-Site", "cross-site", "Sec-Fetch-Dest", "document"}, 200},
		{"in a frame", "GET", "/", []string{"Sec-Fetch-Site", "same-origin", "Sec-Fetch-Dest", "iframe"}, 403},
		{"an action from another port's form", "POST", "/api/sign-out", []string{"Sec-Fetch-Site", "same-site", "Sec-Fetch-Dest", "document"}, 403},
		{"an action from no origin", "POST", "/api/sign-out", []string{"Origin", "null"}, 403},
		{"a change", "POST", "/api/live", nil, 405},
		{"the API", "POST", "/v1/exec", nil, 404},
		{"a time that is none", "GET", "/api/records?since=soon", nil, 400},
		{"a layer that is none", "GET", "/api/records?layer=polcy", nil, 400},
	} {
		got := v.Send(c.method, c.path, "", c.headers...)
		if got.Status != c.want || !strings.HasPrefix(got.Header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s: want %d with a content policy, got %+v", c.name, c.want, got)
		}
	}

	// The monitor has the sign-ins, so they outlast the console's process.
	first := s.Worker("console")
	harness.Check(t, syscall.Kill(first, syscall.SIGKILL))
	harness.WaitFor(t, "the console to end", func() bool { return !harness.Alive(first) })
	v.Want(http.StatusOK, "/api/sign-out", "{}")
	v.Want(http.StatusUnauthorized, "/api/live", "")
	other.Want(http.StatusOK, "/api/live", "")
}

func TestForwardLeavesTheConsolesPortAlone(t *testing.T) {
	t.Parallel()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Check(t, err)
	harness.Check(t, free.Close())
	in := harness.New(t)
	in.Configure(harness.DefaultAgent + fmt.Sprintf("[console]\nlisten = %q\n", free.Addr()))
	in.Serve()
	in.Run("forward", fmt.Sprint(free.Addr().(*net.TCPAddr).Port, ":8000")).WantError(t, "is the console's")
	in.Forward("8000")
}

func TestTheRoutesForScripts(t *testing.T) {
	t.Parallel()
	in := harness.New(t)
	in.Configure("")
	s := in.Serve()
	s.Exec(harness.Request{Command: "rm first"})
	s.Exec(harness.Request{Command: "rm second", Session: "tidy"})
	in.Start("exec", "--", "echo", "\u202etxt.sh")
	v := in.Visit()
	v.Questions(1)
	type feed struct {
		Head    int
		Rows    []struct{ Subject, Timeline string }
		Waiting []struct{ Kind, Summary, Command string }
	}
	got := harness.ReadConsole[feed](v, "/api/live?denials=1&layer=&search=&after=0")
	if len(got.Rows) != 2 || got.Rows[1].Subject != "rm second" || len(got.Waiting) != 1 || !strings.Contains(got.Waiting[0].Summary, `\u202etxt.sh`) {
		t.Fatalf("got %+v", got)
	}
	if rows := harness.ReadConsole[feed](v, "/api/live?"+got.Rows[1].Timeline).Rows; len(rows) != 1 {
		t.Errorf("the timeline is %+v", rows)
	}
	if later := harness.ReadConsole[feed](v, fmt.Sprint("/api/live?after=", got.Head+1000)); len(later.Rows) > 0 || later.Head != got.Head {
		t.Errorf("past the end of the log: %+v", later)
	}
	harness.WantAll(t, v.Want(http.StatusOK, "/api/denials?span=2h", ""), `"total":2`, `"programs":[{"name":"rm","count":2}]`, `"layers":{"policy":[`)
}

func TestAnAnswerIsBoundToWhatWasShown(t *testing.T) {
	t.Parallel()
	in := harness.New(t)
	in.Configure("")
	in.Serve()
	reader, actor := in.Visit(), in.Visit("--act")
	first := in.Start("exec", "--", "echo", "first")
	actor.Questions(1)
	second := in.Start("exec", "--", "echo", strings.Repeat("\x01", 60<<10))
	qs := actor.Questions(2)
	shown, other := qs[0], qs[1]

	harness.WantAll(t, reader.Answer(http.StatusForbidden, "approve", shown), "--act")
	reader.Answer(http.StatusForbidden, "deny", shown)
	for _, digest := range []string{"", shown.Digest} {
		other.Digest = digest
		harness.WantAll(t, actor.Answer(http.StatusConflict, "approve", other), "not what was shown")
	}
	actor.Want(http.StatusBadRequest, "/api/waiting/"+shown.ID+"/approve", `{"digest":"`+shown.Digest+`","for":"1h"}`)
	actor.Answer(http.StatusOK, "approve", shown)
	actor.Answer(http.StatusNotFound, "approve", shown)
	first.Wait().Want(t, 0, "first\n")
	actor.Answer(http.StatusOK, "deny", other)
	second.Wait().WantError(t)
	harness.WantAll(t, in.Run("audit", "denials").Stdout, "console/read-only")
}

func TestAnApplyIsBoundToWhatWasShown(t *testing.T) {
	t.Parallel()
	in := harness.New(t)
	in.Configure(harness.DefaultAgent + "access = 'staged'\n")
	in.Serve()
	write := func(script string) { in.Run("exec", "--", "sh", "-c", script).WantCode(t, 0) }
	write("mkdir dir && echo one > dir/a && echo two > dir/b")
	in.Run("workspace", "diff").WantCode(t, 0)
	reader, actor := in.Visit(), in.Visit("--act")
	stage := "/api/stages/" + harness.ReadConsole[[]struct{ ID string }](reader, "/api/stages")[0].ID
	choose := func(paths string) string {
		return fmt.Sprintf(`{"review":%q,"paths":[%s]}`, harness.ReadConsole[struct{ Review string }](reader, stage).Review, paths)
	}
	stale := choose(`"dir/a"`)
	write("echo swapped > dir/a")
	for _, verb := range []string{"/apply", "/discard"} {
		reader.Want(http.StatusForbidden, stage+verb, choose(`"dir/a"`))
		harness.WantAll(t, actor.Want(http.StatusConflict, stage+verb, stale), "no longer those that were shown")
		harness.WantAll(t, actor.Want(http.StatusConflict, stage+verb, choose(`"dir"`)), "would take dir/a with it")
		actor.Want(http.StatusConflict, stage+verb, choose(`"."`))
		actor.Want(http.StatusBadRequest, stage+verb, choose(""))
		actor.Want(http.StatusBadRequest, stage+verb, `{"paths":["dir/a"]}`)
	}
	// What a page has read does not count as a terminal's review.
	in.Run("workspace", "apply", "--yes").WantError(t, "changed since the review")
	actor.Want(http.StatusOK, stage+"/apply", choose(`"dir/a"`))
	wantFiles(t, in, map[string]string{"dir/a": "swapped\n", "dir/b": ""})
}

// wantFiles takes "" for a file that the workspace must not have.
func wantFiles(t *testing.T, in *harness.Install, files map[string]string) {
	t.Helper()
	for name, want := range files {
		if got, err := os.ReadFile(filepath.Join(in.Workspace, name)); string(got) != want || (err != nil) != (want == "") {
			t.Errorf("%q holds %q, %v; want %q", name, got, err, want)
		}
	}
}
