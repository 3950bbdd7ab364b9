package egress

import (
	"bufio"
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"time"
)

// lingerTime is how long one side of a tunnel may be silent after the other is done.
const lingerTime = 30 * time.Second

// enter serves a connection to a door. The program greets first unless a tcp rule
// may be meant, whose server may be the one to speak first.
func (p *proxy) enter(c *client, t target) {
	v := &visit{client: c}
	v.target = t
	var way *passage
	if slices.ContainsFunc(p.options.policy().rules, func(r rule) bool { return r.TCP() && r.Host == t.host && r.Port == t.port }) {
		var err error
		if way, err = p.prepare(v); err != nil {
			v.stop(err)
			_ = c.Close()
			return
		}
	}
	p.carry(v, way, nil)
}

// tcpRule returns the rule under which any bytes pass to a target, or nil.
func (p *Policy) tcpRule(t target) *rule {
	rules, _ := p.rulesFor(t) // a refusal has none
	at := slices.IndexFunc(rules, (*rule).TCP)
	if at < 0 || slices.ContainsFunc(rules, (*rule).Inspects) {
		return nil
	}
	return rules[at]
}

// leavesToPerson reports whether only an answer can open a target.
func (p *Policy) leavesToPerson(t target) bool { return p.asks && p.naming(t) == nil }

// relaySSH passes SSH under a grant, which passes TLS unread too.
func (p *proxy) relaySSH(v *visit, way *passage, said []byte) (err error) {
	_ = v.client.SetDeadline(time.Time{})
	if way == nil {
		if way, err = p.prepare(v); err != nil {
			return err
		}
	}
	if !way.raw && (way.open == nil || way.open.name != grantRule) { // a reload brought a rule
		return refuseProtocol(v.target)
	}
	way.raw = true
	return p.relay(v, way, said)
}

// relay sends what the program has said so far, and then only copies.
func (p *proxy) relay(v *visit, way *passage, said []byte) error {
	c := v.client
	ctx, done := c.whileAdmitted(p.ctx, v.policy, func(next *Policy) bool {
		now, _ := next.tunnelRule(v.target)
		if way.raw && (now == nil || now.name != grantRule) {
			now = next.tcpRule(v.target)
		}
		return now != nil && now.Upstream == way.open.Upstream
	})
	defer done()
	if ctx.Err() != nil { // the client chose when to greet
		return context.Cause(ctx)
	}
	server, err := p.network.connect(ctx, way.addresses)
	if err != nil {
		return err
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _, _ = c.Close(), server.Close() })()
	if _, err := server.Write(said); err != nil {
		return err
	}
	defer p.cores.take(heavy)() // a pace sleeps on its core
	join(c.socket, server)
	if cause := context.Cause(ctx); errors.Is(cause, errRevoked) {
		return cause
	}
	return nil
}

// join copies both ways until both have ended.
func join(a, b net.Conn) {
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		pour(b, a)
	}()
	pour(a, b)
	<-sent
}

// pour copies one direction.
func pour(to, from net.Conn) {
	for { // either side learns of a failure by the close
		if n, err := splice(to, from); n == 0 || !errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		_ = from.SetReadDeadline(time.Now().Add(lingerTime))
	}
	_ = closeWrite(to)
	_ = to.SetReadDeadline(time.Now().Add(lingerTime))
}

// unread returns what a reader has buffered.
func unread(input *bufio.Reader) []byte {
	data, _ := input.Peek(input.Buffered())
	return data
}
