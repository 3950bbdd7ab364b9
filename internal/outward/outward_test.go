package outward

import (
	"bufio"
	"context"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/fakeproxy"
)

func TestCarries(t *testing.T) {
	p := &Proxy{Direct: []string{"corp.example", "*.lab.example", "10.0.0.0/8", "192.168.1.5"}}
	for want, hosts := range map[bool]string{
		true:  "example.com notcorp.example corp.example.com lab.example 11.0.0.1 192.168.1.50 localhost.example.com",
		false: "localhost LOCALHOST. 127.0.0.2 ::1 0.0.0.0 corp.example A.Corp.Example. a.b.lab.example 10.1.2.3 ::ffff:10.1.2.3 192.168.1.5",
	} {
		for host := range strings.FieldsSeq(hosts) {
			if p.Carries(host) != want || (*Proxy)(nil).Carries(host) || (&Proxy{Direct: []string{"*"}}).Carries(host) {
				t.Errorf("%s: want %v", host, want)
			}
		}
	}
}

// learn returns all that a client can, of a request through a proxy.
func learn(t *testing.T, p Proxy, method, address string) string {
	t.Helper()
	only := func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != p.Address {
			return nil, fmt.Errorf("dialled %s", address)
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}
	request, _ := http.NewRequest(method, address, nil)
	request.Close = true
	reply, err := newWays(&p, &http.Transport{DialContext: only}).RoundTrip(request)
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return fmt.Sprint(reply.StatusCode, " ", string(body), reply.Header, err)
}

func TestRequests(t *testing.T) {
	hello := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, "hello ", r.Host, r.Header) })
	secure, plain := httptest.NewTLSServer(hello), httptest.NewServer(hello)
	defer secure.Close()
	defer plain.Close()
	ca := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: secure.Certificate().Raw}))
	for _, withTLS := range []bool{false, true} {
		company := fakeproxy.New(t, map[string]string{"example.com:443": secure.Listener.Addr().String(), "example.com:80": plain.Listener.Addr().String()})
		map[bool]func(){false: company.Start, true: company.StartTLS}[withTLS]()
		for _, c := range []struct {
			change        func(*Proxy)
			request, want string
		}{
			{nil, "GET https://example.com/", "200 hello example.com"},
			{nil, "GET http://example.com/", "200 hello example.com"},
			{nil, "GET https://other.example/", "refused the connection (403 Forbidden)"},
			{nil, "GET http://other.example/", "403 " + withheld},
			{nil, "TRACE http://example.com/", "repeat the login"},
			{func(p *Proxy) { p.CA = "" }, "GET https://example.com/", "proxy.ca_file"},
			{func(p *Proxy) { p.Login = "" }, "GET https://example.com/", "wants a login (407"},
			{func(p *Proxy) { p.Login = "ana:wrong" }, "GET https://example.com/", "refused the login (407"},
			{func(p *Proxy) { p.Login = "ana:wrong" }, "GET http://example.com/", "hint: the operator can correct user:password"},
			{func(p *Proxy) { p.LoginLost = true }, "GET http://example.com/", "login_file cannot be used"},
			{func(p *Proxy) { p.Direct = []string{"example.com"} }, "GET http://example.com/", "dialled example.com:80"},
		} {
			p := Proxy{Address: company.Listener.Addr().String(), TLS: withTLS, Login: fakeproxy.Login, CA: ca}
			if c.change != nil {
				c.change(&p)
			}
			method, address, _ := strings.Cut(c.request, " ")
			if got := learn(t, p, method, address); !strings.Contains(got, c.want) || strings.Contains(got, fakeproxy.Token()[:12]) {
				t.Errorf("%s: want %q, got %s", c.request, c.want, got)
			}
		}
		if asked := company.Asked(); !slices.Equal(asked[:2], []string{"CONNECT example.com:443", "GET example.com:80"}) {
			t.Errorf("the proxy was asked %q", asked)
		}
	}
}

// answering returns a tunnel's first bytes, or its error, from a proxy with one answer.
func answering(answer string) string {
	ours, theirs := net.Pipe()
	go func() {
		_, _ = http.ReadRequest(bufio.NewReader(theirs))
		_, _ = io.WriteString(theirs, answer)
		_ = theirs.Close()
	}()
	conn, err := (&Proxy{Login: fakeproxy.Login}).Tunnel(context.Background(), func(context.Context, string, string) (net.Conn, error) { return ours, nil }, "a:22")
	if err != nil {
		return err.Error()
	}
	rest, _ := io.ReadAll(conn)
	return "tunnel: " + string(rest) + "."
}

func TestAnswersToConnect(t *testing.T) {
	for answer, want := range map[string]string{
		"HTTP/1.0 200 OK\r\n\r\nSSH-2.0\r\n":                                            "tunnel: SSH-2.0\r\n.",
		"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n\tab": "tunnel: \tab.",
		"HTTP/1.1 407 canary\r\nProxy-Authenticate: NTLM\r\n\r\n":                       "Kerberos",
		"HTTP/1.1 503 canary\r\n\r\n":                                                   "could not reach the server (503",
		"HTTP/1.1 302 canary\r\nLocation: http://portal.example/\r\n\r\n":               "refused the connection (302",
		"canary\r\n": "no valid answer",
		"HTTP/1.1 200 OK\r\nA: " + strings.Repeat("a", maxAnswer) + "\r\n\r\n": "no valid answer",
	} {
		if got := answering(answer); !strings.Contains(got, want) || strings.Contains(got, "canary") {
			t.Errorf("%.60q: want %q, got %q", answer, want, got)
		}
	}
}

func TestASilentProxyIsGivenUp(t *testing.T) {
	ours, theirs := net.Pipe()
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = http.ReadRequest(bufio.NewReader(theirs))
		cancel()
	}()
	_, err := new(Proxy).Tunnel(ctx, func(context.Context, string, string) (net.Conn, error) { return ours, nil }, "a:443")
	if err == nil || !strings.Contains(err.Error(), "did not answer") {
		t.Errorf("got %v", err)
	}
}
