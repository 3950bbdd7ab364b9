package egress

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/internal/fault"
)

// flushInterval lets a short reply go out in one write with its headers.
const flushInterval = time.Millisecond

// forward judges one request, and passes it on if a rule admits it.
func (p *proxy) forward(w http.ResponseWriter, r *http.Request, s *stream) {
	defer p.cores.take(light)()
	v := &visit{client: s.client}
	g, transport, err := p.admit(v, r, s)
	if err != nil {
		answerRequest(w, r, v.stop(err))
		return
	}
	judged := v.request
	ctx, done := s.client.whileAdmitted(r.Context(), v.policy, func(next *Policy) bool {
		now, err := next.judge(judged)
		return err == nil && now.Upstream == g.Upstream && now.hasKeys(v.credentials)
	})
	recordRevocation := true
	defer func() { // a reply that breaks off ends in a panic
		done()
		if cause := context.Cause(ctx); recordRevocation && errors.Is(cause, errRevoked) {
			v.stop(cause)
			// A server that sees the proxy leave may end its stream in good order.
			panic(http.ErrAbortHandler)
		}
	}()

	body := &upload{ReadCloser: r.Body}
	body.whole.Store(r.ContentLength == 0)
	masked := &redactor{ResponseWriter: w, masker: masker{secrets: longestFirst(g.secrets)}}
	var relay httputil.ReverseProxy
	relay = httputil.ReverseProxy{
		Transport: transport, BufferPool: buffers{}, ErrorLog: silent(),
		Rewrite: func(pr *httputil.ProxyRequest) { pr.Out.URL, pr.Out.Trailer = r.URL, nil },
		ModifyResponse: func(reply *http.Response) error {
			if reply.StatusCode == http.StatusSwitchingProtocols && !judged.upgrade {
				return errors.New("an upgrade that was not asked for")
			}
			if !body.whole.Load() && r.ProtoMajor == 1 {
				// Or net/http would drain the rest of the body itself before it answers.
				reply.Header.Set("Connection", "close")
			}
			if reply.ContentLength < 0 || reply.ContentLength > bulkAfter {
				context.AfterFunc(ctx, p.cores.take(heavy))
			}
			// One of unknown length is flushed at each write. An empty one must end
			// with its headers, which is how gRPC reports an error.
			if reply.ContentLength > 0 {
				relay.FlushInterval = flushInterval
			}
			if len(g.secrets) > 0 {
				return masked.prepare(reply)
			}
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			if r.Context().Err() != nil {
				panic(http.ErrAbortHandler) // the program has gone
			}
			recordRevocation = false
			if r.ProtoMajor == 1 {
				w.Header().Set("Connection", "close")
			}
			err = cmp.Or(context.Cause(ctx), err)
			done() // before the record, which may be slowed
			answerRequest(w, r, v.stop(err))
		},
	}
	out := r.WithContext(ctx)
	out.Body = body
	w.Header()["Content-Type"] = nil // none is guessed for a server that gives none
	if len(g.secrets) == 0 {
		relay.ServeHTTP(w, out)
		return
	}
	relay.ServeHTTP(masked, out)
	masked.finish()
}

// admit makes r the request that was judged, with its keys, and records it.
func (p *proxy) admit(v *visit, r *http.Request, s *stream) (grant, http.RoundTripper, error) {
	if err := v.read(r, s); err != nil {
		return grant{}, nil, err
	}
	policy, err := v.clear(r.Context())
	if err != nil {
		return grant{}, nil, err
	}
	g, err := policy.judge(v.request)
	if err != nil {
		return g, nil, err
	}
	v.rule, v.path = g.name, g.path
	way, err := p.route(r.Context(), policy, g.rule, v.target)
	if err != nil {
		return g, nil, err
	}
	v.address = way.addresses[0].String()

	scheme, usualPort := "http", ":80"
	if v.secure {
		scheme, usualPort = "https", ":443"
	}
	r.Host = strings.TrimSuffix(v.String(), usualPort)
	r.URL = &url.URL{Scheme: scheme, Host: r.Host, RawPath: g.path, RawQuery: r.URL.RawQuery, ForceQuery: r.URL.ForceQuery}
	if r.URL.Path, err = url.PathUnescape(g.path); err != nil || r.URL.EscapedPath() != g.path {
		return g, nil, refuse("egress/malformed", fmt.Errorf("the path %.200q cannot be sent as it was judged", g.path))
	}
	g.confine(r.Header)
	r.Header.Del("Expect") // the proxy has answered it
	if !v.upgrade {
		r.Header.Del("Upgrade") // above all to h2c, whose requests would pass unread
	}
	if len(g.secrets) > 0 {
		askForPlainReply(r.Header)
	}
	for _, key := range g.keys {
		used, err := key.insert(r)
		if err != nil {
			return g, nil, err
		}
		if used {
			v.credentials = append(v.credentials, key.name)
		}
	}
	return g, way.transport(p.requests.Load()), v.allow()
}

// read takes from a request what the rules judge.
func (v *visit) read(r *http.Request, s *stream) (err error) {
	v.method, v.path, v.secure = r.Method, cmp.Or(r.URL.EscapedPath(), "/"), s.secure
	v.upgrade = slices.EqualFunc(r.Header["Upgrade"], []string{"websocket"}, strings.EqualFold)
	port := 80
	switch {
	case s.connected != nil:
		v.target, port = *s.connected, s.connected.port
	case r.URL.Scheme == "https": // as some clients ask, with no CONNECT
		v.secure, port = true, 443
	case r.URL.Scheme != "http":
		return refuse("egress/malformed", fault.New("this is a proxy, for http:// and https:// addresses").
			Hint("name the server in the URL, and leave this port to the variable https_proxy"))
	}
	if strings.EqualFold(r.Method, http.MethodConnect) || r.URL.Opaque != "" || v.path[0] != '/' {
		return refuse("egress/malformed", errors.New("the request has no path, or is a CONNECT within another"))
	}
	// Where the request line names a host, net/http has put that in r.Host.
	named, err := parseTarget(r.Host, port)
	if s.connected == nil {
		v.target = named
	} else if err == nil && named != v.target {
		return refuse("egress/mismatch", fmt.Errorf("the Host header names %s on a connection to %s", named, v.target))
	}
	return err
}

// An upload is a request's body, which net/http closes once a reply has begun.
// Having ended, it stays ended: an error then would cut the reply short.
type upload struct {
	io.ReadCloser
	whole atomic.Bool
}

func (u *upload) Read(data []byte) (int, error) {
	if u.whole.Load() {
		return 0, io.EOF
	}
	n, err := u.ReadCloser.Read(data)
	u.whole.Store(errors.Is(err, io.EOF))
	return n, err
}

const bufferSize = 32 << 10

var bufferPool = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// buffers is an httputil.BufferPool.
type buffers struct{}

func (buffers) Get() []byte  { return bufferPool.Get().(*[bufferSize]byte)[:] }
func (buffers) Put(b []byte) { bufferPool.Put((*[bufferSize]byte)(b)) }
