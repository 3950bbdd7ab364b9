package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
)

const (
	testKey     = "sk-canary-0123456789abcdef"
	placeholder = "supervisor-key-placeholder"
	// publicAddress is never dialled: see world.dial.
	publicAddress = "93.184.215.14"
)

// A world is a proxy with a made-up network, in which every address leads to
// the test's own two servers on loopback. So no packet leaves, even if a guard
// is broken.
type world struct {
	t             *testing.T
	dir           string
	secure, plain *httptest.Server
	proxy         string
	running       *proxy
	client        *http.Client
	policy        atomic.Pointer[Policy]
	logFails      atomic.Bool

	mu      sync.Mutex
	answers []string // the resolver's, for any name
	doors   sync.Map // from the address that was asked for, to the real one
	lookups int
	dialled []string
	served  []*http.Request
	records []audit.Record
	// permits stands for the monitor, and programs for what it finds.
	permits  permits
	programs []string
}

// newWorld takes rules as inline tables. The secure server is example.com and
// its subdomains, under the authority in ca.pem.
func newWorld(t *testing.T, rules string, handler http.HandlerFunc) *world {
	w := &world{t: t, dir: t.TempDir(), answers: []string{publicAddress}}
	note := http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		w.with(func() { w.served = append(w.served, r) })
		if handler != nil {
			handler(rw, r)
		}
	})
	w.secure, w.plain = httptest.NewUnstartedServer(note), httptest.NewServer(note)
	w.secure.Config.ErrorLog = silent()
	w.secure.StartTLS()
	t.Cleanup(w.secure.Close)
	t.Cleanup(w.plain.Close)
	w.write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: w.secure.Certificate().Raw})))
	w.write("key", testKey+"\r\n")
	w.configure(rules)

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	w.proxy = listener.Addr().String()
	authority := NewAuthority(w.dir)
	own := func(address netip.Addr) (bool, error) { return address == netip.MustParseAddr("93.184.215.99"), nil }
	w.running = newProxy(listener, options{newSigner(authority.Root), w.policy.Load, w.origin},
		network{w.lookup, w.dial, own, func(port int) (bool, error) { return port == 4242, nil }})
	names, err := net.ListenPacket("udp", "127.0.0.1:0")
	check(t, err)
	w.permits.proxy, w.permits.open = w.running, map[permitKey]*permit{}
	w.running.start(inside{names, w.listen, func(int) (net.Conn, error) { return nil, syscall.ECONNREFUSED }})
	t.Cleanup(w.running.close)

	trusted := x509.NewCertPool()
	root, err := authority.certificate()
	check(t, err)
	trusted.AppendCertsFromPEM(root)
	trusted.AddCert(w.secure.Certificate())
	w.client = &http.Client{Transport: &http.Transport{
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: w.proxy}), TLSClientConfig: &tls.Config{RootCAs: trusted}, DisableCompression: true,
	}}
	t.Cleanup(w.client.CloseIdleConnections)
	return w
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (w *world) with(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *world) write(name, content string) string {
	path := filepath.Join(w.dir, name)
	check(w.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (w *world) configure(rules string) {
	cfg, err := config.Load(w.write("supervisor.toml",
		"state_dir = 'state'\n[credentials.key]\nfile = 'key'\nenv = 'KEY'\n[agents.default]\negress = ["+rules+"]\n"))
	check(w.t, err)
	if old := w.policy.Swap(ReadSettings(cfg).policy("default")); old != nil {
		w.running.review()
	}
}

func (w *world) lookup(context.Context, string, string) (found []netip.Addr, _ error) {
	w.with(func() {
		w.lookups++
		for _, answer := range w.answers {
			found = append(found, netip.MustParseAddr(answer))
		}
	})
	return found, nil
}

func (w *world) dial(_ context.Context, _, address string) (net.Conn, error) {
	w.with(func() { w.dialled = append(w.dialled, address) })
	if strings.HasSuffix(address, "443") {
		return net.Dial("tcp", w.secure.Listener.Addr().String())
	}
	return net.Dial("tcp", w.plain.Listener.Addr().String())
}

func (w *world) listen(address netip.AddrPort) (net.Listener, error) {
	door, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil {
		w.doors.Store(address, door.Addr().String())
	}
	return door, err
}

func (w *world) origin(net.Conn) origin {
	return origin{w.record, func(*Policy) (found Identity) {
		w.with(func() { found = Identity{w.programs, w.programs} })
		return found
	}, w.permits.obtain}
}

func (w *world) record(entry Entry) error {
	r, err := entry.Record()
	if err != nil {
		return err
	}
	if w.logFails.Load() {
		return errors.New("the disk is full")
	}
	w.with(func() { w.records = append(w.records, r) })
	return nil
}

// do returns all that the client learns: the status, headers and body, or the
// error. Headers are given as "Name: value".
func (w *world) do(method, address string, headers ...string) string {
	req, err := http.NewRequest(method, address, nil)
	check(w.t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if req.Header.Set(name, value); name == "Host" {
			req.Host = value
		}
	}
	reply, err := w.client.Do(req)
	if err != nil {
		return err.Error()
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	return fmt.Sprint(reply.StatusCode, " ", reply.Header, string(body), reply.Trailer, err)
}

// want makes a request, and checks the rule of its last record and whether a
// server saw it. It returns what the server saw.
func (w *world) want(rule, method, address string, headers ...string) (seen *http.Request) {
	w.t.Helper()
	w.with(func() { w.served = nil })
	got := w.do(method, address, headers...)
	w.mu.Lock()
	defer w.mu.Unlock()
	allowed := strings.Trim(rule, "0123456789") == "egress/"
	if len(w.records) == 0 || w.records[len(w.records)-1].Rule != rule || allowed != (len(w.served) == 1) || allowed != strings.HasPrefix(got, "200") {
		w.t.Fatalf("%s %s: want %s, got %s\n%d reached a server; records: %+v", method, address, rule, got, len(w.served), w.records)
	}
	if allowed {
		return w.served[0]
	}
	return nil
}
