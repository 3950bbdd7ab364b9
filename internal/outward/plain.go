package outward

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	// maxPage is how much of a reply that may be the proxy's own is searched for the login.
	maxPage    = 256 << 10
	maxIdle    = 16
	idleAge    = 30 * time.Second
	maxHeaders = 256 << 10
	withheld   = "supervisor: the page of the company's proxy is withheld, since it repeats the login\n"
)

// CarryPlain has a transport give its http:// requests to the proxy whole, since
// most proxies open a tunnel only to port 443. All else is left to the transport's
// own DialContext, which must make a Tunnel.
func (p *Proxy) CarryPlain(transport *http.Transport, dial Dialer) {
	transport.RegisterProtocol("http", plain{p, &http.Transport{
		// open has the address and any TLS, and RoundTrip the login.
		Proxy:              http.ProxyURL(&url.URL{Scheme: "http", Host: p.Address}),
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return p.open(ctx, dial) },
		DisableCompression: true, MaxResponseHeaderBytes: maxHeaders, MaxIdleConnsPerHost: maxIdle, IdleConnTimeout: idleAge,
	}})
}

type plain struct {
	proxy     *Proxy
	transport *http.Transport
}

func (t plain) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Header.Get("Upgrade") != "" {
		return nil, http.ErrSkipAltProtocol // a WebSocket needs a tunnel
	}
	if t.proxy.Login != "" {
		if strings.EqualFold(request.Method, http.MethodTrace) {
			return nil, &Error{Text: "TRACE would have the company's proxy repeat the login", Remedy: "use https://"}
		}
		request = request.Clone(request.Context())
		request.Header.Set("Proxy-Authorization", "Basic "+t.proxy.token())
	}
	reply, err := t.transport.RoundTrip(request)
	switch {
	case err != nil && t.proxy.repeats([]byte(err.Error())):
		return nil, errors.New("the company's proxy gave no valid answer")
	case err != nil:
		return nil, err
	case reply.StatusCode == http.StatusProxyAuthRequired:
		_ = reply.Body.Close()
		return nil, t.proxy.refusal(reply)
	case t.proxy.Login != "":
		t.proxy.withhold(reply)
	}
	return reply, nil
}

// withhold takes the login out of a reply. A proxy's error page may quote the
// request's headers, as Squid's did (CVE-2025-62168). A page is judged whole: were it
// masked as it streams, a server could guess the login by what is held back.
func (p *Proxy) withhold(reply *http.Response) {
	for name, values := range reply.Header {
		if p.repeats([]byte(strings.Join(values, ","))) {
			delete(reply.Header, name)
		}
	}
	reply.Status = http.StatusText(reply.StatusCode)
	if reply.StatusCode < http.StatusMultipleChoices && (reply.ContentLength <= 0 || reply.ContentLength > maxPage) {
		return // a stream or a download
	}
	body := reply.Body
	page, err := io.ReadAll(io.LimitReader(body, maxPage))
	var unpacked []byte
	if packed, err := gzip.NewReader(bytes.NewReader(page)); err == nil && reply.Header.Get("Content-Encoding") != "" {
		unpacked, _ = io.ReadAll(io.LimitReader(packed, maxPage)) // as far as it goes
	}
	rest := io.Reader(body)
	if p.repeats(page) || p.repeats(unpacked) {
		page, rest = []byte(withheld), http.NoBody
		reply.Header, reply.ContentLength = http.Header{"Content-Type": {"text/plain; charset=utf-8"}}, int64(len(withheld))
	} else if err != nil {
		rest = failing{err}
	}
	reply.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(page), rest), body}
}

// repeats reports whether a text has the login, as it is or in a link.
func (p *Proxy) repeats(text []byte) bool {
	return p.Login != "" && slices.ContainsFunc([]string{p.Login, strings.TrimRight(p.token(), "=")}, func(form string) bool {
		return bytes.Contains(text, []byte(form)) || bytes.Contains(text, []byte(url.QueryEscape(form)))
	})
}

type failing struct{ err error }

func (f failing) Read([]byte) (int, error) { return 0, f.err }
