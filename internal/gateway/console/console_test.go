package console

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/link"
)

// newLink starts a console against a monitor with an empty log, and signs in to nothing yet.
func newLink(t *testing.T, signedIn error) string {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	line, theirs, err := link.Pair()
	check(err)
	go Run(link.Open(theirs))
	go line.Serve(t.Context(), answers(calls.SignedIn, calls.None{}, signedIn), answers(calls.Head, 0, nil), answers(calls.Records, calls.None{}, nil),
		answers(calls.Verify, insight.Verdict{}, nil), answers(calls.Waiting, []api.Waiting{{Summary: "cat \u202etxt.sh"}}, nil))
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(err)
	defer listener.Close()
	file, err := listener.File()
	check(err)
	defer file.Close()
	_, err = calls.ServeConsole.Call(t.Context(), line, calls.ConsolePort{Files: link.Files{Files: []*os.File{file}}, Port: calls.Port{ID: 1}})
	check(err)
	made, err := calls.NewLink.Call(t.Context(), line, "0")
	check(err)
	return made.URL
}

func answers[In, Event, Out any](m link.Method[In, Event, Out], out Out, err error) link.Handler {
	return m.Handler(func(context.Context, In) (Out, error) { return out, err })
}

type reply struct {
	status int
	header http.Header
	body   string
}

// send follows no redirect. The headers are names and values in turn.
func send(t *testing.T, method, address string, headers ...string) reply {
	t.Helper()
	request, err := http.NewRequest(method, address, nil)
	if err != nil {
		t.Fatal(err)
	}
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	request.Host = request.Header.Get("Host")
	response, err := new(http.Transport).RoundTrip(request)
	if err != nil {
		return reply{body: err.Error()}
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return reply{response.StatusCode, response.Header, string(body)}
}

func TestWhoGetsIn(t *testing.T) {
	link := newLink(t, nil)
	base, _, _ := strings.Cut(link, "/sign-in")
	send(t, "HEAD", link)
	first := send(t, "GET", link)
	cookie, _, _ := strings.Cut(first.header.Get("Set-Cookie"), ";")
	key := strings.TrimPrefix(first.header.Get("Location"), "/#key=")
	both := func(more ...string) []string { return append([]string{"Cookie", cookie, keyHeader, key}, more...) }

	for _, c := range []struct {
		name, method, address string
		headers               []string
		want                  int
	}{
		{"the link again", "GET", link, nil, 401},
		{"no token", "GET", base + "/sign-in", nil, 401},
		{"the page, signed out", "GET", base + "/", nil, 401},
		{"the page", "GET", base + "/", []string{"Cookie", cookie}, 200},
		{"data", "GET", base + "/api/live", both(), 200},
		{"data with the cookie alone", "GET", base + "/api/live", []string{"Cookie", cookie}, 401},
		{"data with the key alone", "GET", base + "/api/live", []string{keyHeader, key}, 401},
		{"through a tunnel", "GET", base + "/api/chain", both("Host", "localhost:9", "Origin", "http://localhost:9"), 200},
		{"under another name", "GET", base + "/api/chain", both("Host", "localhost.example.com"), 403},
		{"from another port's page", "GET", base + "/api/chain", both("Origin", "http://127.0.0.1:9"), 403},
		{"a change", "POST", base + "/api/live", both(), 405},
		{"the API", "POST", base + "/v1/exec", both(), 404},
	} {
		got := send(t, c.method, c.address, c.headers...)
		if got.status != c.want || !strings.HasPrefix(got.header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%s: want %d with a content policy, got %+v", c.name, c.want, got)
		}
	}
	if got := send(t, "GET", base+"/api/live", both()...); !strings.Contains(got.body, `cat \\u202etxt.sh`) {
		t.Errorf("a bidirectional mark was not spelled out: %s", got.body)
	}
}

func TestNoRecordNoSignIn(t *testing.T) {
	got := send(t, "GET", newLink(t, errors.New("the disk is full")))
	if got.status != 500 || got.header.Get("Set-Cookie") != "" {
		t.Errorf("got %+v", got)
	}
}

func TestLinksRunOutAndAreBounded(t *testing.T) {
	now := time.Now()
	p := newPasses(func() time.Time { return now })
	var tokens []string
	for range maxPasses + 1 {
		token, _ := p.newLink("0")
		tokens = append(tokens, token)
	}
	redeem := func(token string) bool { _, key := p.redeem(token); return key != "" }
	if redeem(tokens[0]) || !redeem(tokens[1]) {
		t.Error("the oldest link, and only that one, should have ended")
	}
	if now = now.Add(linkLifetime); redeem(tokens[2]) {
		t.Error("a link outlived its time")
	}
}
