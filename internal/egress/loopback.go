package egress

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"slices"
)

// ownNames are those of a sandbox's own loopback, as no_proxy lists them.
var ownNames = []string{"localhost", "127.0.0.1", "::1", "0.0.0.0"}

// An inside is all that the proxy can do in its sandbox's network. Tests replace it.
type inside struct {
	names  net.PacketConn
	listen func(netip.AddrPort) (net.Listener, error)
	dial   func(port int) (net.Conn, error)
}

// serveOwn takes a request for one of the sandbox's own servers back to it, and
// reports whether it did. No spelling of no_proxy suits every program: Python's
// urllib wants [::1] in brackets, on which httpx fails. Nothing leaves the
// sandbox, so nothing is judged or recorded.
func (p *proxy) serveOwn(w http.ResponseWriter, r *http.Request) bool {
	if r.Method != http.MethodConnect && r.URL.Scheme != "http" {
		return false
	}
	t, err := parseTarget(r.URL.Host, 80)
	if err != nil || !slices.Contains(ownNames, t.host) ||
		slices.ContainsFunc(p.options.policy().rules, func(r rule) bool { return r.Host == t.host && r.Port == t.port }) {
		return false
	}
	server, err := p.inside.dial(t.port)
	if err != nil {
		return false
	}
	defer server.Close()
	defer context.AfterFunc(p.ctx, func() { _ = server.Close() })()
	if r.Method != http.MethodConnect {
		relay := httputil.ReverseProxy{
			FlushInterval: -1, BufferPool: buffers{}, ErrorLog: silent(),
			Rewrite: func(pr *httputil.ProxyRequest) { pr.Out.URL = r.URL },
			Transport: &http.Transport{
				DisableKeepAlives: true, DisableCompression: true, MaxResponseHeaderBytes: 4 * maxHeaders,
				DialContext: func(context.Context, string, string) (net.Conn, error) { return server, nil },
			},
		}
		relay.ServeHTTP(w, r)
		return true
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return true
	}
	defer conn.Close()
	_, _ = io.WriteString(conn, connected) // a failure of either shows in the copy
	_, _ = server.Write(unread(buffered.Reader))
	join(conn, server)
	return true
}
