package egress

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"agent-supervisor/internal/pattern"
)

const (
	// tlsHandshake is the first byte of every TLS connection.
	tlsHandshake = 0x16
	// lingerTime is how long one side of a tunnel may send after the other is done.
	lingerTime = 30 * time.Second
)

// connect answers a CONNECT. What follows is TLS that passes unread, TLS that
// ends here, or plain HTTP, which some clients also send this way.
func (p *proxy) connect(w http.ResponseWriter, r *http.Request, c *client) {
	_, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	v := &visit{client: c}
	var policy *Policy
	var open *rule
	var addresses []hop
	if v.target, err = parseTarget(r.RequestURI, 0); err == nil {
		policy, err = v.clear(p.ctx)
	}
	if err == nil {
		open, err = policy.tunnelRule(v.target)
	}
	if open != nil {
		v.rule = open.name
		addresses, err = p.network.resolve(p.ctx, policy, open, v.target)
	}
	if err != nil {
		answerRaw(c, v.stop(err))
		_ = c.Close()
		return
	}
	_, _ = io.WriteString(c, "HTTP/1.1 200 OK\r\n\r\n") // a failure shows in the next read
	_ = c.SetDeadline(time.Now().Add(greetingTimeout))
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	input := bufio.NewReader(io.MultiReader(bytes.NewReader(early), c))
	inner := &stream{Conn: rewound{c, input}, client: c, connected: &v.target}

	first, err := input.Peek(1)
	switch {
	case err != nil: // nothing was asked for
		_ = c.Close()
		return
	case first[0] != tlsHandshake:
		err = checkPlain(input, v.target)
	case open != nil:
		defer c.Close()
		if err = p.tunnel(v, policy, input, addresses); err == nil {
			return
		}
	default:
		inner.secure = true
		inner.Conn, err = p.terminate(inner.Conn, v.target)
	}
	if err != nil {
		v.stop(err)
		_ = c.Close()
		return
	}
	_ = c.SetDeadline(time.Time{})
	_ = p.server.Serve(&handover{conn: inner}) // it returns once it has taken conn
}

// checkPlain gives a protocol such as SSH a refusal that is recorded.
func checkPlain(input *bufio.Reader, t target) error {
	if line, _ := input.Peek(input.Buffered()); bytes.Contains(line, []byte("\n")) && !bytes.Contains(line, []byte(" HTTP/1.")) || line[0] < 'A' || line[0] > 'z' {
		return refuse("egress/protocol", fmt.Errorf("the connection to %s carries neither TLS nor HTTP", t))
	}
	return nil
}

// checkName wants the name in a TLS greeting to be the CONNECT's. TLS has no way
// to name an address.
func checkName(hello *tls.ClientHelloInfo, t target) error {
	if _, err := netip.ParseAddr(t.host); err == nil && hello.ServerName == "" {
		return nil
	}
	if name, _ := pattern.CleanHost(hello.ServerName); name != t.host {
		return refuse("egress/mismatch", fmt.Errorf("TLS names %.100q on a connection to %s", hello.ServerName, t))
	}
	return nil
}

func (p *proxy) terminate(conn net.Conn, t target) (net.Conn, error) {
	secured := tls.Server(conn, &tls.Config{
		NextProtos: []string{"http/1.1"}, SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if err := checkName(hello, t); err != nil {
				return nil, err
			}
			return p.options.signer.leaf(t.host)
		},
	})
	err := secured.HandshakeContext(p.ctx)
	if _, refused := errors.AsType[*refusal](err); err != nil && !refused {
		err = &failure{"the program gave up TLS with the proxy; it must trust " + extraPath + " and speak HTTP/1.1", err}
	}
	return secured, err
}

// tunnel checks the name in the client's greeting, and then only copies.
func (p *proxy) tunnel(v *visit, policy *Policy, input *bufio.Reader, addresses []hop) error {
	c := v.client
	greeting, err := readGreeting(c, input, v.target)
	if err != nil {
		return err
	}
	_ = c.SetDeadline(time.Time{})
	admits := func(next *Policy) bool {
		open, _ := next.tunnelRule(v.target)
		return open != nil
	}
	ctx, done := c.whileAdmitted(p.ctx, policy, admits)
	defer done()
	if ctx.Err() != nil { // the client chose when to greet
		return context.Cause(ctx)
	}
	v.address = addresses[0].String()
	if err := v.allow(); err != nil {
		return err
	}
	server, err := p.network.connect(ctx, addresses)
	if err != nil {
		return err
	}
	defer server.Close()
	defer context.AfterFunc(ctx, func() { _, _ = c.Close(), server.Close() })()
	if _, err := server.Write(greeting); err != nil {
		return err
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		pour(server, c.Conn)
	}()
	pour(c.Conn, server)
	<-sent
	if cause := context.Cause(ctx); errors.Is(cause, errRevoked) {
		return cause
	}
	return nil
}

// pour copies one direction. Between TCP connections the kernel does it.
func pour(to, from net.Conn) {
	_, _ = io.Copy(to, from) // either side learns of a failure by the close
	_ = closeWrite(to)
	_ = to.SetReadDeadline(time.Now().Add(lingerTime))
}

// readGreeting has crypto/tls parse a ClientHello, and returns all that was read.
func readGreeting(conn net.Conn, input *bufio.Reader, t target) ([]byte, error) {
	var seen bytes.Buffer
	verdict := refuse("egress/protocol", fmt.Errorf("the connection to %s does not begin with a whole TLS greeting", t))
	_ = tls.Server(mute{rewound{conn, io.TeeReader(input, &seen)}}, &tls.Config{
		GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
			verdict = checkName(hello, t)
			return nil, io.EOF // enough has been read
		},
	}).Handshake()
	rest, _ := input.Peek(input.Buffered())
	return append(seen.Bytes(), rest...), verdict
}

// rewound is a connection of which some has been read into a buffer.
type rewound struct {
	net.Conn
	input io.Reader
}

func (r rewound) Read(data []byte) (int, error) { return r.input.Read(data) }

// mute is a connection that sends nothing.
type mute struct{ net.Conn }

func (mute) Write(data []byte) (int, error) { return len(data), nil }

// A handover is a listener with one connection.
type handover struct {
	conn  net.Conn
	taken bool
}

func (h *handover) Accept() (net.Conn, error) {
	if h.taken {
		return nil, net.ErrClosed
	}
	h.taken = true
	return h.conn, nil
}

func (h *handover) Close() error   { return nil }
func (h *handover) Addr() net.Addr { return h.conn.LocalAddr() }
