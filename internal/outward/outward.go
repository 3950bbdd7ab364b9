// Package outward reaches the world through a company's proxy. It opens no file,
// and none of its errors holds the login or a word of the proxy's own.
package outward

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/fault"
)

const (
	// answerTimeout is above the minute that a proxy commonly gives a server.
	answerTimeout = 75 * time.Second
	maxAnswer     = 64 << 10
)

// A Proxy is the table [proxy], with its files read. Nil means none.
type Proxy struct {
	// Address is a host and port. TLS says that the proxy itself speaks that.
	Address string
	TLS     bool
	// Login is "user:password", or "". With LoginLost its file could not be used.
	Login     string
	LoginLost bool
	// CA holds the company's authorities as PEM.
	CA string
	// Direct holds clean names, "*.suffix", "*", addresses and prefixes.
	Direct []string
}

// A Dialer opens a connection that passes no proxy.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// An Error is a failure at the proxy. Its Text may be shown to a sandbox.
type Error struct {
	Text, Remedy string
	Cause        error
}

func (e *Error) Error() string {
	if e.Cause != nil {
		return fault.Join(e.Text+": "+e.Cause.Error(), e.Remedy)
	}
	return fault.Join(e.Text, e.Remedy)
}

// Carries reports whether the way to a host leads through the proxy.
func (p *Proxy) Carries(host string) bool {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	address, _ := netip.ParseAddr(host) // a name is in no prefix
	if address = address.Unmap(); p == nil || host == "localhost" || address.IsLoopback() || address.IsUnspecified() {
		return false
	}
	return !slices.ContainsFunc(p.Direct, func(entry string) bool {
		if prefix, err := netip.ParsePrefix(entry); err == nil {
			return prefix.Contains(address)
		} else if address.IsValid() {
			return entry == "*" || entry == address.String()
		}
		return entry == "*" || entry == host || strings.HasSuffix(host, "."+strings.TrimPrefix(entry, "*."))
	})
}

// Authorities returns the company's, as PEM.
func (p *Proxy) Authorities() string {
	if p == nil {
		return ""
	}
	return p.CA
}

// Roots returns the host's authorities with those in a PEM text. Nil means the host's.
func Roots(extra string) *x509.CertPool {
	if extra == "" {
		return nil
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	pool.AppendCertsFromPEM([]byte(extra))
	return pool
}

func (p *Proxy) token() string { return base64.StdEncoding.EncodeToString([]byte(p.Login)) }

// open connects to the proxy itself.
func (p *Proxy) open(ctx context.Context, dial Dialer) (net.Conn, error) {
	if p.LoginLost {
		return nil, &Error{Text: "proxy.login_file cannot be used", Remedy: "the operator can see why with supervisor doctor, and must then reload"}
	}
	conn, err := dial(ctx, "tcp", p.Address)
	if err != nil {
		return nil, &Error{"the company's proxy cannot be reached", "the operator can check proxy.url", err}
	}
	if !p.TLS {
		return conn, nil
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	host, _, _ := net.SplitHostPort(p.Address) // loading has checked it
	secured := tls.Client(conn, &tls.Config{ServerName: host, RootCAs: Roots(p.CA)})
	if err := secured.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		return nil, &Error{"TLS with the company's proxy failed", "the operator can set proxy.ca_file, or begin proxy.url with http://", err}
	}
	return secured, nil
}

// Tunnel has the proxy connect to a host and port, which the proxy resolves.
func (p *Proxy) Tunnel(ctx context.Context, dial Dialer, target string) (net.Conn, error) {
	conn, err := p.open(ctx, dial)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	keep := context.AfterFunc(ctx, func() { _ = conn.Close() })
	if err = p.ask(conn, target); !keep() {
		err = &Error{"the company's proxy did not answer", "try again; the operator can check proxy.url", ctx.Err()}
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func (p *Proxy) ask(conn net.Conn, target string) error {
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: target}, Host: target, Header: http.Header{"User-Agent": {"agent-supervisor"}}}
	if p.Login != "" {
		request.Header.Set("Proxy-Authorization", "Basic "+p.token())
	}
	_ = request.Write(conn) // a failure shows in the read
	input := bufio.NewReader(io.LimitReader(byteWise{conn}, maxAnswer))
	for {
		reply, err := http.ReadResponse(input, request) //nolint:bodyclose // what follows is the tunnel, or is not read
		switch {
		case err != nil: // which may quote the proxy
			return &Error{Text: "the company's proxy gave no valid answer", Remedy: "the operator can check the scheme and port of proxy.url"}
		case reply.StatusCode/100 == 2:
			return nil
		case reply.StatusCode/100 != 1:
			return p.refusal(reply)
		}
	}
}

// byteWise leaves unread what a server says first, as SSH does. So the connection
// needs no wrapper, and the kernel can still copy from it.
type byteWise struct{ io.Reader }

func (b byteWise) Read(data []byte) (int, error) { return b.Reader.Read(data[:min(len(data), 1)]) }

func (p *Proxy) refusal(reply *http.Response) error {
	schemes := strings.ToLower(strings.Join(reply.Header.Values("Proxy-Authenticate"), ","))
	what, remedy := "refused the connection", "its administrator can allow this host and port, or the operator can list the host in proxy.no_proxy"
	switch status := reply.StatusCode; {
	case status >= http.StatusInternalServerError:
		what, remedy = "could not reach the server", "check the name and port; the operator can list a host that is reached directly in proxy.no_proxy"
	case status != http.StatusProxyAuthRequired:
	case schemes != "" && !strings.Contains(schemes, "basic"):
		what, remedy = "wants another login than Basic", "for NTLM or Kerberos, the operator can point proxy.url at a local relay such as cntlm or px"
	case p.Login == "":
		what, remedy = "wants a login", "the operator can put user:password in a file, name it in proxy.login_file, and reload"
	default:
		what, remedy = "refused the login", "the operator can correct user:password in proxy.login_file, and reload"
	}
	status := strings.TrimSpace(fmt.Sprint(reply.StatusCode, " ", http.StatusText(reply.StatusCode)))
	return &Error{Text: "the company's proxy " + what + " (" + status + ")", Remedy: remedy}
}
