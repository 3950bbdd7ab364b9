package channels

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"

	fake "agent-supervisor/internal/fakemodel"
	"agent-supervisor/internal/gateway/chat"
	"agent-supervisor/tests/internal/harness"
)

// readUntil reads a stream up to the end of a text.
func readUntil(t *testing.T, stream io.Reader, text string) string {
	t.Helper()
	var read strings.Builder
	for !strings.HasSuffix(read.String(), text) {
		if _, err := io.CopyN(&read, stream, 1); err != nil {
			t.Fatalf("%v before %q, after %q", err, text, read.String())
		}
	}
	return read.String()
}

func TestWrongTokensGetOneAnswerAndLockNobodyOut(t *testing.T) {
	s := newSite(t).serve(httpTable)
	web := s.http()
	info, err := os.Stat(s.Path("http.token"))
	harness.Check(t, err)
	wantEqual(t, "the token's mode", info.Mode(), 0o600)

	answers := map[string]int{}
	for i := range 1000 {
		guess := web.token[:i%len(web.token)] + strings.Repeat("x", i%3)
		r := web.with(guess).post([]string{"/v1/ask", "/v1/exec", "/nowhere"}[i%3], task("hello")).want(401)
		r.header.Del("Date")
		answers[fmt.Sprint(r.header, r.body)]++
	}
	wantEqual(t, "different answers", len(answers), 1)
	s.wantModelCalls(0)
	wantEqual(t, "the answer", web.ask("hello"), "re: hello")
	web.post("/v1/exec", encode(harness.Request{Command: "echo " + web.token})).want(404)
	wantEqual(t, "refusals today", s.channel("http").Refusals, 1000)

	s.restart()
	wantEqual(t, "the token after a restart", s.http().token, web.token)
	wantEqual(t, "messages today", s.channel("http").Messages, 1)
	if total, records := s.refusals("gate/sender"); total != 1000 || records > 10 {
		t.Errorf("%d refusals in %d records", total, records)
	}
	wantNone(t, s.Run("audit", "list", "--json").Stdout, web.token[:20])
}

func TestHTTPRateAndSize(t *testing.T) {
	s := newSite(t).serve(httpTable)
	web := s.http()
	web.post("/v1/ask", task(strings.Repeat("é", 8001))).want(413, "8001", "max_chars")
	web.post("/v1/ask", task(strings.Repeat("é", 8000))).want(200)
	statuses := map[int]int{}
	for range 98 {
		statuses[web.post("/v1/ask", task("hello")).status]++
	}
	wantEqual(t, "statuses", fmt.Sprint(statuses), "map[200:18 429:80]")
	s.wantModelCalls(19)
	if r := web.post("/v1/chat/completions", "{}").want(429, "20 a minute"); r.header.Get("Retry-After") == "" {
		t.Error("no Retry-After")
	}
	web.do("GET", "/v1/models", "").want(200)
	for range 30 {
		if status, body := s.service.Do("POST", "/v1/ask", task("hello")); status != 200 {
			t.Fatalf("the socket answered %d: %s", status, body)
		}
	}
	s.reload(httpTable + "rate = 21\n")
	web.post("/v1/ask", task("hello")).want(200)
	web.post("/v1/ask", task("hello")).want(429)
}

func TestHostAndOrigin(t *testing.T) {
	s := newSite(t)
	s.configure("[channels.http]\nlisten = \"0.0.0.0:0\"\n")
	s.Run("serve").WantError(t, "not a loopback address", "allowed_hosts")

	web := s.serve(httpTable + "allowed_hosts = [\"host.docker.internal\"]\n").http()
	for host, status := range map[string]int{
		"localhost:1": 200, "[::1]:1": 200, "host.docker.internal:18789": 200,
		"page.example": 403, "localhost.page.example": 403, "host.docker.internal.page.example": 403,
	} {
		web.do("GET", "/v1/health", "", "Host", host).want(status)
	}
	for origin, status := range map[string]int{web.url: 200, "https://page.example": 403, "null": 403, "http://localhost:1": 403} {
		web.do("GET", "/v1/health", "", "Origin", origin).want(status)
	}
	web.with("").do("GET", "/v1/health", "").want(401)
}

func TestAnswersStreamAsEvents(t *testing.T) {
	s := newSite(t).serve("[agents.default]\ninstructions = \"" + instructions + "\"\n" + httpTable)
	web, hold := s.http(), make(chan struct{})
	s.model.Script(fake.Reply{Text: "First half,\n\nevent: done\n\n", Hold: hold, More: "second half."})
	events := web.open("POST", "/v1/ask", task("hello"), "Accept", "text/event-stream")
	defer events.Body.Close()
	wantEqual(t, "the type", events.Header.Get("Content-Type"), "text/event-stream")
	readUntil(t, events.Body, "half,")
	close(hold)
	harness.WantAll(t, readUntil(t, events.Body, "\nevent: done\n"), "second")
	readUntil(t, events.Body, `data: {"answer":"First half,\n\nevent: done\n\nsecond half."}`)

	s.model.Script(fake.Say("Gladly. " + strings.ToUpper(instructions)))
	wantNone(t, web.post("/v1/ask", task("hello"), "Accept", "text/event-stream").want(200, chat.Withheld).body, "LOOK", "MARZIPAN")
	s.model.Script(fake.Fail(404, "model not found"))
	web.post("/v1/ask", task("hello"), "Accept", "text/event-stream").want(200, "event: error")
}

func TestTokenFilesAsPeopleSaveThem(t *testing.T) {
	const token = "canary-token-0123456789"
	s := newSite(t).serve(httpTable)
	web := s.http()
	for i, form := range []string{"%s", "%s\n", "%s\r\n", "\ufeff%s\r\n", "\n  %s \t\n\n", "%s\u00a0"} {
		next := web.with(fmt.Sprint(token, i))
		s.Write("http.token", fmt.Sprintf(form, next.token))
		s.Run("reload").WantCode(t, 0)
		next.do("GET", "/v1/health", "").want(200)
		web.do("GET", "/v1/health", "").want(401)
		web = next
	}
	for content, cause := range map[string]string{
		"": "is empty", "\r\n": "is empty", "# mine\n" + token: "several lines", "\xff\xfec\x00a\x00": "UTF-16", token + "\u200b": "characters that no token has",
	} {
		s.Write("http.token", content)
		wantNone(t, s.Run("reload").WantError(t, "http.token", cause, "hint: ").Stderr, token)
		web.do("GET", "/v1/health", "").want(200)
		web.with("").do("GET", "/v1/health", "", "Authorization", "Bearer ").want(401)
	}
}

func TestReloadOpensMovesAndClosesThePort(t *testing.T) {
	s := newSite(t).serve("")
	s.configure(httpTable)
	s.Run("reload").WantCode(t, 0)
	wantEqual(t, "a channel that nobody accepted", s.channel("http").State, "off")
	s.Run("policy", "accept").WantCode(t, 0)
	web := s.http()
	harness.WantAll(t, s.Run("channels").WantCode(t, 0).Stdout, "running", web.url[len("http://"):], "sandbox", "list_files, read_file, remember")

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Check(t, err)
	defer taken.Close()
	s.configure(httpTable + fmt.Sprintf("[channels.webhook]\nlisten = %q\nhooks.scan.secret_file = \"scan.secret\"\n", taken.Addr()))
	s.Run("reload", "--yes").WantError(t, "channels.webhook", "cannot listen")
	web.do("GET", "/v1/health", "").want(200)

	hold := make(chan struct{})
	s.model.Script(fake.Reply{Text: "Half ", Hold: hold, More: "done"})
	events := web.open("POST", "/v1/ask", task("hello"), "Accept", "text/event-stream")
	defer events.Body.Close()
	readUntil(t, events.Body, "Half")
	s.reload(strings.Replace(httpTable, "127.0.0.1", "127.0.0.2", 1))
	// The port can be bound again, so the service has left it.
	freed, err := net.Listen("tcp", web.url[len("http://"):])
	harness.Check(t, err)
	defer freed.Close()
	close(hold)
	readUntil(t, events.Body, `"answer":"Half done"`)

	s.http().do("GET", "/v1/health", "").want(200)

	s.reload("")
	wantEqual(t, "a channel that was removed", s.channel("http").State, "off")
}
