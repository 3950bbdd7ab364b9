package api

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"time"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/wire"
)

// NewServer returns a server that a slow client cannot hold for ever. Its
// requests end when work does.
func NewServer(work context.Context, handler http.Handler) *http.Server {
	return &http.Server{
		Handler:           handler,
		BaseContext:       func(net.Listener) context.Context { return work },
		ReadHeaderTimeout: 10 * time.Second,
		IdleTimeout:       5 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	}
}

// MaxConnections is how many connections one listener keeps open.
const MaxConnections = 4096

// Limit returns a listener that refuses connections past MaxConnections.
func Limit(listener net.Listener) net.Listener {
	return &limitedListener{listener, make(chan struct{}, MaxConnections)}
}

type limitedListener struct {
	net.Listener
	open chan struct{}
}

func (l *limitedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		select {
		case l.open <- struct{}{}:
			return &limitedConn{conn, sync.OnceFunc(func() { <-l.open })}, nil
		default:
			body, _ := json.Marshal(wire.Error{Error: wire.ProblemOf(fault.New("too many connections are open").Hint("try again shortly"))}) // always encodes
			fmt.Fprintf(conn, "HTTP/1.1 503 Service Unavailable\r\nConnection: close\r\nContent-Type: application/json\r\n\r\n%s", body)
			_ = conn.Close()
		}
	}
}

type limitedConn struct {
	net.Conn
	release func()
}

func (c *limitedConn) Close() error {
	c.release()
	return c.Conn.Close()
}

// NetConn returns the connection underneath.
func (c *limitedConn) NetConn() net.Conn { return c.Conn }

// IsLoopback reports whether an address is on this machine alone. It ignores the port, which a tunnel may change.
func IsLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}
