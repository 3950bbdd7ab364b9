package outward

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
)

// process stands in for http.DefaultTransport from the first Use. So
// no client in a process can be forgotten, and go around the proxy.
var process switchboard

type switchboard struct {
	install sync.Once
	usual   *http.Transport
	inForce atomic.Pointer[ways]
}

type ways struct {
	proxy           *Proxy
	direct, carried *http.Transport
}

// prepare must come before the process's first request.
func prepare() {
	process.install.Do(func() {
		process.usual = http.DefaultTransport.(*http.Transport)
		http.DefaultTransport = &process
	})
}

// Use sends the later requests of all clients with no transport of their own by a
// proxy. With nil they follow the environment's variables, as Go's do. The first call
// must come before any request.
func Use(p *Proxy) {
	prepare()
	var next *ways
	if p != nil {
		next = newWays(p, process.usual)
	}
	if old := process.inForce.Swap(next); old != nil {
		old.direct.CloseIdleConnections()
		old.carried.CloseIdleConnections()
	}
}

func newWays(p *Proxy, usual *http.Transport) *ways {
	w := &ways{proxy: p, direct: usual.Clone()}
	w.direct.Proxy, w.direct.TLSClientConfig = nil, &tls.Config{RootCAs: Roots(p.CA)}
	w.carried = w.direct.Clone()
	w.carried.DialContext = func(ctx context.Context, _, target string) (net.Conn, error) {
		return p.Tunnel(ctx, usual.DialContext, target)
	}
	p.CarryPlain(w.carried, usual.DialContext)
	return w
}

func (s *switchboard) RoundTrip(request *http.Request) (*http.Response, error) {
	if w := s.inForce.Load(); w != nil {
		return w.RoundTrip(request)
	}
	return s.usual.RoundTrip(request)
}

func (w *ways) RoundTrip(request *http.Request) (*http.Response, error) {
	if !w.proxy.Carries(request.URL.Hostname()) {
		return w.direct.RoundTrip(request)
	}
	reply, err := w.carried.RoundTrip(request)
	return reply, untrusted(err)
}

// untrusted gives a certificate that failed behind the proxy its likely remedy.
func untrusted(err error) error {
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return &Error{"the certificate seen through the company's proxy was not verified", "if the proxy inspects TLS, name its authority in proxy.ca_file", bad.Err}
	}
	return err
}

// Check goes as far as a request to a host and port would, and sends none. With no
// target it only connects to the proxy.
func (p *Proxy) Check(ctx context.Context, target string) error {
	prepare()
	host, port, err := net.SplitHostPort(target)
	var conn net.Conn
	if err != nil {
		conn, err = p.open(ctx, process.usual.DialContext)
	} else {
		conn, err = p.Tunnel(ctx, process.usual.DialContext, target)
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	if port != "443" {
		return nil
	}
	return untrusted(tls.Client(conn, &tls.Config{ServerName: host, RootCAs: Roots(p.CA)}).HandshakeContext(ctx))
}
