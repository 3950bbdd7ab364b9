package egress

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/nowait"
)

// The limits on one sandbox.
const (
	maxConnections = 256
	// maxRequests bounds those in progress, of which a connection may carry many.
	maxRequests = 1024
	maxHeaders  = 64 << 10
	// greetingTimeout bounds a request's headers, and a TLS handshake. Nothing
	// bounds a body, or the wait for a server's first byte.
	greetingTimeout = 30 * time.Second
	// Refusals cost a sandbox nothing, so past a burst they are slowed, and
	// their records with them.
	refusalsPerSecond = 20
	refusalBurst      = 500
	acceptPause       = 100 * time.Millisecond
)

// A recorder writes an entry on behalf of the command that made a connection.
type recorder func(Entry) error

// options ties a proxy to its sandbox.
type options struct {
	signer *signer
	// policy returns the one in force.
	policy func() *Policy
	// origin is called as each connection is accepted, and with nil for a lookup.
	origin func(net.Conn) origin
}

// A proxy serves the connections of one sandbox. It shares none of its own
// connections to servers with another.
type proxy struct {
	options  options
	network  network
	inside   inside
	listener net.Listener
	server   *http.Server
	refusals *rate.Limiter
	routes   routes
	doors    doors
	cores    *cores
	requests atomic.Int32
	ctx      context.Context // ends at close
	cancel   context.CancelFunc
	work     sync.WaitGroup

	mu    sync.Mutex
	conns map[*client]struct{} // nil after close
	uses  map[*use]struct{}
}

func newProxy(listener net.Listener, ties options, outside network) *proxy {
	p := &proxy{
		options: ties, network: outside, listener: listener,
		refusals: rate.NewLimiter(refusalsPerSecond, refusalBurst), conns: map[*client]struct{}{}, uses: map[*use]struct{}{},
	}
	p.doors.sites, p.doors.fixed = map[netip.Addr]*site{}, map[netip.AddrPort]net.Listener{}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.server = &http.Server{
		Handler: http.HandlerFunc(p.handle), MaxHeaderBytes: maxHeaders, ReadHeaderTimeout: greetingTimeout,
		Protocols: serverProtocols(), HTTP2: &http.HTTP2Config{MaxConcurrentStreams: maxStreams, MaxReadFrameSize: maxHeaders},
		DisableGeneralOptionsHandler: true, ErrorLog: silent(),
		BaseContext: func(net.Listener) context.Context { return p.ctx },
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, streamKey{}, conn)
		},
	}
	return p
}

// start serves the sandbox until close.
func (p *proxy) start(in inside) {
	p.doors.mu.Lock() // a reload may come first
	p.inside = in
	p.doors.mu.Unlock()
	p.openFixedDoors()
	p.work.Go(func() { p.serveNames(in.names) })
	p.work.Go(func() { _ = p.server.Serve(doorway{p.listener, p}) })
}

// silent keeps a sandbox, and the servers it talks to, out of the service's log.
func silent() *log.Logger { return log.New(io.Discard, "", 0) }

// close cuts every connection, and returns once nothing more will be recorded.
func (p *proxy) close() {
	p.mu.Lock()
	conns := p.conns
	p.conns = nil
	p.mu.Unlock()
	p.cancel()
	_, _ = p.listener.Close(), p.inside.names.Close()
	p.doors.close()
	for c := range conns {
		_ = c.Close()
	}
	p.work.Wait()
	p.routes.close()
}

// A client is one connection from the sandbox.
type client struct {
	net.Conn
	// socket is the same connection as it was accepted, for the kernel to copy from.
	socket net.Conn
	proxy  *proxy
	origin
}

func (c *client) Close() error {
	c.proxy.mu.Lock()
	delete(c.proxy.conns, c)
	c.proxy.mu.Unlock()
	return c.Conn.Close()
}

// A stream carries HTTP: a client's connection, or what is inside its CONNECT.
type stream struct {
	net.Conn
	client *client
	// connected is the target of the CONNECT, if there was one.
	connected *target
	secure    bool
}

type streamKey struct{}

// CloseWrite lets net/http deliver a last reply to a client that still sends.
func (s *stream) CloseWrite() error {
	if s.secure {
		_ = closeWrite(s.Conn)
	}
	return closeWrite(s.client.Conn)
}

func closeWrite(conn net.Conn) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// A doorway is the proxy's own port.
type doorway struct {
	net.Listener
	proxy *proxy
}

func (d doorway) Accept() (net.Conn, error) {
	c, err := d.proxy.accept(d.Listener)
	if err != nil {
		return nil, err
	}
	return &stream{Conn: c, client: c}, nil
}

// accept counts a listener's connections, and turns away those past the limit.
func (p *proxy) accept(listener net.Listener) (*client, error) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return nil, err
		}
		c := &client{nowait.TCP(conn), conn, p, p.options.origin(conn)}
		p.mu.Lock()
		admitted := p.conns != nil && len(p.conns) < maxConnections
		if admitted {
			p.conns[c] = struct{}{}
		}
		p.mu.Unlock()
		if admitted {
			return c, nil
		}
		if p.ctx.Err() == nil {
			v := visit{client: c}
			answerRaw(conn, v.stop(refuse("egress/connections", fault.Errorf("the sandbox already has %d connections", maxConnections).
				Hint("close some"))))
		}
		_ = conn.Close()
	}
}

// begin counts a request that close must wait for, unless it is too late.
func (p *proxy) begin() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.conns != nil {
		p.work.Add(1)
	}
	return p.conns != nil
}

func (p *proxy) handle(w http.ResponseWriter, r *http.Request) {
	if !p.begin() {
		panic(http.ErrAbortHandler)
	}
	defer p.work.Done()
	s := r.Context().Value(streamKey{}).(*stream)
	defer p.requests.Add(-1)
	switch {
	case p.requests.Add(1) > maxRequests:
		v := visit{client: s.client}
		answerRequest(w, r, v.stop(refuse("egress/connections", fault.Errorf("the sandbox already has %d requests in progress", maxRequests).
			Hint("make fewer at once"))))
	case s.connected != nil || r.ProtoMajor != 1:
		p.forward(w, r, s)
	case p.serveOwn(w, r):
	case r.Method == http.MethodConnect:
		p.connect(w, r, s.client)
	default:
		p.forward(w, r, s)
	}
}
