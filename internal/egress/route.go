package egress

import (
	"context"
	"crypto/tls"
	"net"
	"net/http"
	"sync"
	"time"

	"agent-supervisor/internal/nowait"
	"agent-supervisor/internal/outward"
)

const (
	// routeLife is how long a name's addresses are used before it is resolved again.
	routeLife   = time.Minute
	maxRoutes   = 64
	maxIdle     = 16
	idleTimeout = 90 * time.Second
)

// A route is the way to one target: its checked addresses, and the connections
// that are kept to them.
type route struct {
	addresses    []hop
	wide, narrow *transports
	made         time.Time
}

// transport takes the number of the sandbox's requests in progress.
func (r *route) transport(requests int32) *transports {
	if requests > maxWide {
		return r.narrow
	}
	return r.wide
}

func (r *route) closeIdle() {
	r.wide.CloseIdleConnections()
	r.narrow.CloseIdleConnections()
}

// A routeKey tells apart the routes that must not share a connection.
type routeKey struct {
	policy       *Policy
	target       target
	upstream, ca string
}

type routes struct {
	mu    sync.Mutex
	known map[routeKey]*route
}

func (p *proxy) route(ctx context.Context, policy *Policy, r *rule, t target) (*route, error) {
	key := routeKey{policy.common(), t, r.Upstream, r.CA}
	if known := p.routes.find(key); known != nil {
		return known, nil
	}
	addresses, err := p.network.resolve(ctx, policy, r, t)
	if err != nil {
		return nil, err
	}
	// A Transport has no Proxy of its own unless it is given one, and never
	// follows a redirect.
	transport := &http.Transport{
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			if r.Upstream != "" { // the supervisor may have taken the port since
				if err := p.network.checkPinned(policy, addresses[0]); err != nil {
					return nil, err
				}
			}
			conn, err := p.network.connect(ctx, addresses)
			return nowait.TCP(conn), err
		},
		TLSClientConfig: &tls.Config{RootCAs: outward.Roots(r.CA + policy.company.Authorities())}, TLSHandshakeTimeout: greetingTimeout,
		DisableCompression: true, MaxResponseHeaderBytes: 4 * maxHeaders,
		MaxIdleConnsPerHost: maxIdle, IdleConnTimeout: idleTimeout,
	}
	p.network.prepare(transport, addresses[0])
	return p.routes.add(key, &route{addresses, newTransports(transport, wideWindow), newTransports(transport, narrowWindow), time.Now()}), nil
}

func (rs *routes) find(key routeKey) *route {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if r := rs.known[key]; r != nil && time.Since(r.made) < routeLife {
		return r
	}
	return nil
}

// add keeps a route, and returns the one to use: another request's, if that won.
func (rs *routes) add(key routeKey, fresh *route) *route {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for other, r := range rs.known {
		if time.Since(r.made) >= routeLife || len(rs.known) >= maxRoutes {
			r.closeIdle() // and the others, as they become idle
			delete(rs.known, other)
		}
	}
	if rs.known == nil {
		rs.known = map[routeKey]*route{}
	}
	if rs.known[key] == nil {
		rs.known[key] = fresh
	}
	return rs.known[key]
}

func (rs *routes) close() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, r := range rs.known {
		r.closeIdle()
	}
	rs.known = nil
}
