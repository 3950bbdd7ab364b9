package console

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/api"
)

func newLink(ctx context.Context, t *testing.T, s *Server, signedIn error) string {
	t.Helper()
	link, err := s.Link(ctx, "", Source{
		AuditDir: t.TempDir(),
		SignedIn: func() error { return signedIn },
		Status: func(context.Context) (api.Status, error) {
			return api.Status{Waiting: []api.Waiting{{Summary: "cat \u202etxt.sh"}}}, nil
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	return link.URL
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
	link := newLink(t.Context(), t, &Server{}, nil)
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
	got := send(t, "GET", newLink(t.Context(), t, &Server{}, errors.New("the disk is full")))
	if got.status != 500 || got.header.Get("Set-Cookie") != "" {
		t.Errorf("got %+v", got)
	}
}

func TestLinksRunOutAndAreBounded(t *testing.T) {
	now := time.Now()
	p := newPasses(func() time.Time { return now })
	var tokens []string
	for range maxPasses + 1 {
		token, _ := p.newLink()
		tokens = append(tokens, token)
	}
	if p.redeem(tokens[0]) || !p.redeem(tokens[1]) {
		t.Error("the oldest link, and only that one, should have ended")
	}
	if now = now.Add(linkLifetime); p.redeem(tokens[2]) {
		t.Error("a link outlived its time")
	}
}

func TestOnePortOnLoopbackWhileTheServiceRuns(t *testing.T) {
	var s Server
	if _, err := s.Link(t.Context(), ":0", Source{}); err == nil || !strings.Contains(err.Error(), "not on loopback") {
		t.Errorf("listening everywhere gave %v", err)
	}
	ctx, stop := context.WithCancel(t.Context())
	first, _ := url.Parse(newLink(ctx, t, &s, nil))
	second, _ := url.Parse(newLink(ctx, t, &s, nil))
	if first.Host != second.Host || first.RawQuery == second.RawQuery {
		t.Errorf("the links are %v and %v", first, second)
	}
	stop()
	for deadline := time.Now().Add(time.Minute); send(t, "GET", "http://"+first.Host).status != 0; time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the port stayed open")
		}
	}
}
