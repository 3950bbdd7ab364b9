package egress

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/internal/link"
)

// afterCommand is how long what a command sent may take to arrive once it has ended.
const afterCommand = 5 * time.Second

var errPermitEnded = errors.New("its grant has ended")

// A permit is the monitor's yes to one command, for as long as a call of Permit lasts.
type permit struct {
	Subject
	// settled is closed once the two fields below it are set.
	settled chan struct{}
	listed  bool
	err     error
	ended   atomic.Bool
}

func (p *permit) opens(s Subject, listed bool) bool {
	return p != nil && p.Subject == s && p.listed == listed && !p.ended.Load()
}

// permits makes one call of all the connections of a command to one host.
type permits struct {
	proxy *proxy
	// call is Permit.
	call func(context.Context, Held, func(Standing) error) error

	mu   sync.Mutex
	open map[permitKey]*permit
}

type permitKey struct {
	command string
	Subject
}

// obtain leaves the question open when ctx ends, for the program may try again.
func (ps *permits) obtain(ctx context.Context, held Held) (*permit, error) {
	key := permitKey{held.Command, held.Subject}
	ps.mu.Lock()
	p := ps.open[key]
	if p == nil {
		p = &permit{Subject: held.Subject, settled: make(chan struct{})}
		ps.open[key] = p
		go ps.hold(key, p, held)
	}
	ps.mu.Unlock()
	select {
	case <-p.settled:
		return p, p.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (ps *permits) hold(key permitKey, p *permit, held Held) {
	opened := false
	forget := sync.OnceFunc(func() {
		ps.mu.Lock()
		defer ps.mu.Unlock()
		delete(ps.open, key)
	})
	cut := sync.OnceFunc(func() {
		forget()
		p.ended.Store(true)
		ps.proxy.review()
		ps.proxy.routes.close()
	})
	err := ps.call(ps.proxy.ctx, held, func(now Standing) error {
		if opened || !now.Open {
			cut()
			return errPermitEnded
		}
		opened, p.listed = true, now.Listed
		close(p.settled)
		return nil
	})
	forget()
	switch {
	case !opened:
		p.err = cmp.Or(err, errPermitEnded)
		close(p.settled)
	case err == nil:
		time.AfterFunc(afterCommand, cut)
	default:
		cut()
	}
}

// origins returns what ties each of a sandbox's connections, or nil for none, to the monitor.
func (e *process) origins(box uint64, ps *permits) func(net.Conn) origin {
	asking := make(chan struct{}, maxAsking)
	ps.call = func(ctx context.Context, held Held, onEvent func(Standing) error) error {
		_, err := Permit.Stream(ctx, e.monitor, held, onEvent)
		return err
	}
	return func(conn net.Conn) origin {
		from := Origin{Sandbox: box, Flow: flowOf(conn)}
		var unknown error
		from.Command, unknown = Accepted.Call(e.monitor, from)
		var mu sync.Mutex
		var identity Identity
		var under *Policy
		return origin{
			record: func(entry Entry) error {
				if unknown != nil {
					return unknown
				}
				_, err := inTurn(asking, Record, e.monitor, Report{box, from.Command, entry})
				return err
			},
			identity: func(policy *Policy) Identity {
				mu.Lock()
				defer mu.Unlock()
				if under != policy {
					identity, _ = inTurn(asking, Programs, e.monitor, from) // a failure gives no names
					under = policy
				}
				return identity
			},
			permit: func(ctx context.Context, held Held) (*permit, error) {
				held.Origin = from
				return ps.obtain(ctx, held)
			},
		}
	}
}

func inTurn[In, Out any](turns chan struct{}, method link.Quick[In, Out], line *link.Line, in In) (Out, error) {
	turns <- struct{}{}
	defer func() { <-turns }()
	return method.Call(line, in)
}

func flowOf(conn net.Conn) Flow {
	if conn == nil {
		return Flow{}
	}
	end := func(address net.Addr) netip.AddrPort {
		tcp, _ := address.(*net.TCPAddr)
		return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
	}
	return Flow{end(conn.RemoteAddr()), end(conn.LocalAddr())}
}
