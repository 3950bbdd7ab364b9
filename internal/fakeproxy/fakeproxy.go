// Package fakeproxy is a company's proxy for tests. It resolves nothing, and
// reaches only the servers that it was told of.
package fakeproxy

import (
	"cmp"
	"encoding/base64"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"sync"
	"testing"
)

// Login is the one that it takes. Its Base64 has a +, a / and padding.
const Login = "ana:canary>>>???pw:x"

// Token is Login as it is sent.
func Token() string { return base64.StdEncoding.EncodeToString([]byte(Login)) }

// Server is a running proxy.
type Server struct {
	*httptest.Server

	servers map[string]string
	mu      sync.Mutex
	asked   []string
}

// New returns a proxy to be started, which leads each host:port to a loopback address.
func New(t testing.TB, servers map[string]string) *Server {
	s := &Server{servers: servers}
	s.Server = httptest.NewUnstartedServer(s)
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return s
}

// Asked returns each request so far, as "METHOD host:port".
func (s *Server) Asked() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.asked)
}

// ServeHTTP quotes the login in its refusals, as real proxies have.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	target, login := net.JoinHostPort(r.URL.Hostname(), cmp.Or(r.URL.Port(), "80")), r.Header.Get("Proxy-Authorization")
	s.mu.Lock()
	s.asked = append(s.asked, r.Method+" "+target)
	s.mu.Unlock()
	refuse := func(status int) {
		w.Header().Set("Proxy-Authenticate", `Basic realm="company"`)
		w.Header().Set("X-Request", login)
		http.Error(w, fmt.Sprintf(`<a href="mailto:admin?body=%s">`, url.QueryEscape(login)), status)
	}
	switch address := s.servers[target]; {
	case login != "Basic "+Token():
		refuse(http.StatusProxyAuthRequired)
	case address == "":
		refuse(http.StatusForbidden)
	case r.Method == http.MethodConnect:
		tunnel(w, address)
	default:
		relay := httputil.ReverseProxy{Transport: &http.Transport{DisableKeepAlives: true}, Rewrite: func(pr *httputil.ProxyRequest) { pr.Out.URL.Host = address }}
		relay.ServeHTTP(w, r)
	}
}

func tunnel(w http.ResponseWriter, address string) {
	server, err := net.Dial("tcp", address)
	if err != nil {
		w.WriteHeader(http.StatusServiceUnavailable)
		return
	}
	defer server.Close()
	client, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer client.Close()
	_, _ = io.WriteString(client, "HTTP/1.1 200 Connection established\r\n\r\n")
	go func() {
		_, _ = io.Copy(server, client)
		_ = server.Close()
	}()
	_, _ = io.Copy(client, server)
}
