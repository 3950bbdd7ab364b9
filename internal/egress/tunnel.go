package egress

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/pattern"
)

const (
	// tlsHandshake is the first byte of every TLS connection.
	tlsHandshake = 0x16
	connected    = "HTTP/1.1 200 OK\r\n\r\n"
)

// A passage is how a connection's bytes go on.
type passage struct {
	// open is the rule under which they pass unread, or nil.
	open      *rule
	addresses []hop
	// raw says that they need not be TLS.
	raw bool
}

// prepare admits a connection to the visit's target. It records a tunnel at once, though
// nothing may follow: its name has gone to a name server, and a name can carry data.
func (p *proxy) prepare(v *visit) (*passage, error) {
	policy, err := v.clear(p.ctx)
	if err != nil {
		return nil, err
	}
	way := &passage{open: policy.tcpRule(v.target)}
	if way.raw = way.open != nil; !way.raw {
		way.open, err = policy.tunnelRule(v.target)
	}
	if way.open == nil {
		return way, err
	}
	v.rule = way.open.name
	if way.addresses, err = p.network.resolve(p.ctx, policy, way.open, v.target); err != nil {
		return nil, err
	}
	v.address = way.addresses[0].String()
	return way, v.allow()
}

// connect answers a CONNECT.
func (p *proxy) connect(w http.ResponseWriter, r *http.Request, c *client) {
	_, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	v := &visit{client: c}
	var way *passage
	if v.target, err = parseTarget(r.RequestURI, 0); err == nil {
		way, err = p.prepare(v)
	}
	if err != nil {
		answerRaw(c, v.stop(err))
		_ = c.Close()
		return
	}
	_, _ = io.WriteString(c, connected) // a failure shows in the next read
	p.carry(v, way, unread(buffered.Reader))
}

// carry serves a connection whose target is known, and of which early has been
// read. A nil way is prepared when it is needed.
func (p *proxy) carry(v *visit, way *passage, early []byte) {
	var inner *stream
	var err error
	if way != nil && way.raw {
		err = p.relay(v, way, early)
	} else {
		inner, err = p.greet(v, way, bufio.NewReader(io.MultiReader(bytes.NewReader(early), v.client)))
	}
	if err != nil {
		v.stop(err)
	}
	if err != nil || inner == nil {
		_ = v.client.Close()
		return
	}
	_ = v.client.SetDeadline(time.Time{})
	_ = p.server.Serve(&handover{conn: inner}) // it returns once it has taken conn
}

// greet finds TLS that passes unread, TLS that ends here, or plain HTTP. It returns
// the stream whose requests are to be judged, or none if the connection is over.
func (p *proxy) greet(v *visit, way *passage, input *bufio.Reader) (inner *stream, err error) {
	defer p.cores.take(light)()
	c := v.client
	inner = &stream{Conn: rewound{c, input}, client: c, connected: &v.target}
	_ = c.SetDeadline(time.Now().Add(greetingTimeout))
	first, silence := input.Peek(1)
	switch {
	case silence != nil:
		return nil, nil
	case v.port == config.SSHPort && bytes.HasPrefix(unread(input), []byte("SSH-")) && p.options.policy().leavesToPerson(v.target):
		return nil, p.relaySSH(v, way, unread(input))
	case first[0] != tlsHandshake:
		return inner, checkPlain(input, v.target)
	case way == nil:
		if way, err = p.prepare(v); err != nil {
			return nil, err
		}
		_ = c.SetDeadline(time.Now().Add(greetingTimeout)) // a person may have taken longer
	}
	if way.open == nil {
		inner.secure = true
		inner.Conn, err = p.terminate(inner.Conn, v.target)
		return inner, err
	}
	greeting, err := readGreeting(c, input, v.target)
	if err != nil {
		return nil, err
	}
	_ = c.SetDeadline(time.Time{})
	return nil, p.explain(v, greeting, p.relay(v, way, greeting))
}

// checkPlain gives a protocol such as SSH a refusal that is recorded.
func checkPlain(input *bufio.Reader, t target) error {
	line := unread(input)
	if bytes.Contains(line, []byte("\n")) && !bytes.Contains(line, []byte(" HTTP/")) || line[0] < 'A' || line[0] > 'z' {
		return refuseProtocol(t)
	}
	return nil
}

func refuseProtocol(t target) error {
	return refuse("egress/protocol", fault.Errorf("the connection to %s carries neither TLS nor HTTP", t).
		Hintf("the operator can add an egress rule with host = %q, port = %d and protocol = \"tcp\"", t.host, t.port))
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
		NextProtos: []string{"h2", "http/1.1"}, SessionTicketsDisabled: true,
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			if err := checkName(hello, t); err != nil {
				return nil, err
			}
			return p.options.signer.leaf(t.host)
		},
	})
	err := secured.HandshakeContext(p.ctx)
	if _, refused := errors.AsType[*refusal](err); err != nil && !refused {
		err = &failure{"the program gave up TLS with the proxy; it must trust " + extraPath + " and speak HTTP", err}
	}
	return secured, err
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
	return append(seen.Bytes(), unread(input)...), verdict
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
