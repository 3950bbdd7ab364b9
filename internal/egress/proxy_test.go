package egress

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"
)

const inspected = `{host = "api.example.com", methods = ["GET"], paths = ["/v1/**"], credential = "key", ca_file = "ca.pem"}`

func TestEncodedSlash(t *testing.T) {
	const rule = `{host = "api.example.com", ca_file = "ca.pem", `
	w := newWorld(t, rule+`paths = ["/**"], encoded_slash = "deny"}, `+rule+`paths = ["/npm/**"]}`, nil)
	w.want("egress/1", "GET", "https://api.example.com/a/b?c=%2f")
	w.want("egress/request", "GET", "https://api.example.com/a%2fb")
	w.want("egress/request", "GET", "https://api.example.com/a/b%2Fc")
	w.want("egress/2", "GET", "https://api.example.com/npm/@s%2fx")
}

func TestRules(t *testing.T) {
	w := newWorld(t, inspected+`, {host = "*.cdn.example.com", port = 80}, {host = "example.com"}`, nil)
	w.want("egress/1", "GET", "https://API.example.com./v1/a")
	w.want("egress/request", "POST", "https://api.example.com/v1/a")
	w.want("egress/request", "GET", "https://api.example.com/v2/a")
	w.want("egress/request", "GET", "https://api.example.com/v1/%2e%2e/admin")
	w.want("egress/malformed", "GET", "https://api.example.com/v1/..%2fadmin")
	w.want("egress/host", "GET", "https://api.example.com:8443/v1/a")
	w.want("egress/host", "GET", "https://other.example.com/")
	w.want("egress/plain", "GET", "http://api.example.com:443/v1/a")
	w.want("egress/upgrade", "GET", "https://api.example.com/v1/a", "Connection: upgrade", "Upgrade: websocket")
	w.want("egress/2", "PUT", "http://a.b.cdn.example.com/")
	w.want("egress/host", "GET", "http://cdn.example.com/")
	w.want("egress/host", "GET", "http://acdn.example.com/")
	w.want("egress/3", "GET", "https://example.com/")

	seen := w.want("egress/1", "GET", "https://api.example.com/x/..//v1/./%61?q=/../", "X-HTTP-Method-Override: DELETE")
	if seen.RequestURI != "/v1/a?q=/../" || seen.Header.Get("X-Http-Method-Override") != "" {
		t.Errorf("the server saw %s %v", seen.RequestURI, seen.Header)
	}
	if got := w.do("GET", "https://other.example.com/"); !strings.Contains(got, `host = "other.example.com"`) {
		t.Errorf("the refusal names no rule: %s", got)
	}
}

func TestOnlyInspectedHostsSeeTheProxysCertificate(t *testing.T) {
	w := newWorld(t, inspected+`, {host = "example.com"}`, nil)
	for address, real := range map[string]bool{"https://example.com/": true, "https://api.example.com/v1/a": false} {
		reply, err := w.client.Get(address)
		check(t, err)
		check(t, reply.Body.Close())
		if reply.TLS.PeerCertificates[0].Equal(w.secure.Certificate()) != real {
			t.Errorf("%s showed the certificate of %v", address, reply.TLS.PeerCertificates[0].Issuer)
		}
	}
}

func TestNamesMustAgree(t *testing.T) {
	w := newWorld(t, inspected+`, {host = "example.com"}`, nil)
	w.want("egress/mismatch", "GET", "https://api.example.com/v1/a", "Host: example.com")
	w.client.CloseIdleConnections()
	w.client.Transport.(*http.Transport).TLSClientConfig.ServerName = "other.example.com"
	for _, address := range []string{"https://api.example.com/v1/a", "https://example.com/"} {
		if got := w.do("GET", address); strings.HasPrefix(got, "200") {
			t.Errorf("%s: %s", address, got)
		}
	}
	w.with(func() {
		if len(w.dialled) > 0 {
			t.Errorf("dialled %q", w.dialled)
		}
	})
}

func TestARedirectIsANewRequest(t *testing.T) {
	w := newWorld(t, inspected, func(rw http.ResponseWriter, r *http.Request) { http.Redirect(rw, r, "/admin", http.StatusFound) })
	if got := w.do("GET", "https://api.example.com/v1/a"); !strings.Contains(got, "no egress rule allows GET /admin") {
		t.Error(got)
	}
}

func TestNothingIsSentUnverifiedOrUnrecorded(t *testing.T) {
	w := newWorld(t, `{host = "api.example.com", credential = "key"}, {host = "example.org", credential = "key", ca_file = "ca.pem"},
		{host = "example.com", port = 80}, {host = "example.com"}`, nil)
	for _, address := range []string{"https://api.example.com/", "https://example.org/"} {
		if got := w.do("GET", address, "Authorization: "+placeholder); !strings.Contains(got, "certificate was not verified") {
			t.Errorf("%s: %s", address, got)
		}
	}
	w.logFails.Store(true)
	if got := w.do("GET", "http://example.com/") + w.do("GET", "https://example.com/"); !strings.Contains(got, "audit log cannot be written") {
		t.Error(got)
	}
	w.with(func() {
		if len(w.served) > 0 {
			t.Errorf("the server saw %v", w.served[0])
		}
	})
}

// The server sends one line and then waits for ever, so only a proxy that does
// not buffer lets the line arrive.
func TestStreamsPassUntilTheirRuleIsRevoked(t *testing.T) {
	for _, rule := range []string{inspected, `{host = "api.example.com"}`} {
		w := newWorld(t, rule, func(rw http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(rw, "first\n")
			_ = http.NewResponseController(rw).Flush()
			<-r.Context().Done()
		})
		reply, err := w.client.Get("https://api.example.com/v1/a")
		check(t, err)
		body := bufio.NewReader(reply.Body)
		if line, err := body.ReadString('\n'); line != "first\n" {
			t.Fatalf("got %q, %v", line, err)
		}
		w.configure("")
		if _, err := io.ReadAll(body); err == nil {
			t.Error("the stream ended as if it were whole")
		}
		_ = reply.Body.Close()
	}
}

// The client never reads, so the proxy is stuck in a write when the rule goes.
func TestAReviewWaitsForWhatItEnds(t *testing.T) {
	for _, next := range []string{"", strings.Replace(inspected, `credential = "key", `, "", 1)} {
		w := newWorld(t, inspected, func(rw http.ResponseWriter, _ *http.Request) {
			for block, err := make([]byte, 1<<16), error(nil); err == nil; {
				_, err = rw.Write(block)
			}
		})
		req, err := http.NewRequest(http.MethodGet, "https://api.example.com/v1/a", nil)
		check(t, err)
		req.Header.Set("Authorization", placeholder)
		reply, err := w.client.Do(req)
		check(t, err)
		for _, step := range []struct {
			rules string
			open  int
		}{{inspected, 1}, {next, 0}} {
			w.configure(step.rules)
			w.running.mu.Lock()
			if open := len(w.running.uses); open != step.open {
				t.Errorf("under [%s], %d requests go on", step.rules, open)
			}
			w.running.mu.Unlock()
		}
		_ = reply.Body.Close()
	}
}

func TestALongRequestDoesNotEscapeTheRecord(t *testing.T) {
	w := newWorld(t, `{host = "example.com", port = 80, methods = ["GET"]}`, nil)
	w.want("egress/request", strings.Repeat("M", 40<<10), "http://example.com/")
	if !w.records[0].Clipped {
		t.Error("the record is not marked as clipped")
	}
}
