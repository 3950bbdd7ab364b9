//go:build bench

package bench

import (
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

// For example.com the proxy has its most work: it ends TLS, judges, records and
// redacts. The tunnel has a tcp rule, the only one that passes unread to loopback.
func TestProxy(t *testing.T) {
	mebibytes, rounds, block := 200, 10, make([]byte, 1<<20)
	if testing.Short() {
		mebibytes, rounds = 100, 5
	}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(block[:100])
		for i := 0; r.URL.Path == "/large" && i < mebibytes; i++ {
			_, _ = w.Write(block)
		}
	}))
	server.TLS = &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.StartTLS()
	defer server.Close()
	in, fetch := harness.New(t), harness.Build(t, "agent-supervisor/tests/internal/fetch")
	certificate := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}))
	ca := in.Write("ca.pem", certificate)
	in.Write("workspace/ca.pem", certificate)
	in.Write("key", "sk-canary-0123456789abcdef")
	in.Configure(harness.DefaultAgent + fmt.Sprintf(`limits = { timeout = "1m" }
mounts = [{ source = %q, target = "/tools" }]
egress = [
  { host = "example.com", upstream = %[2]q, paths = ["/**"], ca_file = "ca.pem", credential = "key" },
  { host = "tunnel.example.com", upstream = %[2]q, protocol = "tcp" },
]
[credentials.key]
file = "key"
env = "KEY"
`, filepath.Dir(fetch), server.Listener.Addr()))
	s := in.Serve()

	const first, second = "GODEBUG=http2client=0", "GODEBUG=http2client=1"
	outside := func(version, address string, count int) []time.Duration {
		cmd := exec.Command(fetch, strconv.Itoa(count), address)
		cmd.Env = []string{"SSL_CERT_FILE=" + ca, version}
		out, err := cmd.Output()
		harness.Check(t, err)
		return harness.JSONLines[time.Duration](t, string(out))
	}
	// The two take turns, so that a change in the machine's speed hits both alike.
	measure := func(name, version, host, path string, rounds, count int) (proxied, direct *contender) {
		proxied, direct = &contender{name: name + " through the proxy"}, &contender{name: name + " directly"}
		for range rounds {
			direct.times = append(direct.times, outside(version, server.URL+path, count)...)
			inside := in.Run("exec", "--", "env", version, "SSL_CERT_DIR=/workspace", "/tools/fetch", strconv.Itoa(count), "https://"+host+path).WantCode(t, 0)
			proxied.times = append(proxied.times, harness.JSONLines[time.Duration](t, inside.Stdout)...)
		}
		addTimes(proxied, direct)
		return proxied, direct
	}
	proxied, direct := measure("a small HTTPS request", first, "example.com", "/small", rounds, 40*rounds)
	added := proxied.median() - direct.median()
	addTarget("the proxy's added latency on a kept connection", "< 0.3 ms", fmt.Sprintf("%.2f ms", added), added < 0.3)
	relay := httptest.NewTLSServer(&httputil.ReverseProxy{
		Transport: server.Client().Transport,
		Rewrite: func(r *httputil.ProxyRequest) {
			r.SetURL(&url.URL{Scheme: "https", Host: server.Listener.Addr().String()})
		},
	})
	defer relay.Close()
	least := &contender{name: "a small HTTPS request through a bare reverse proxy", times: outside(first, relay.URL+"/small", 40*rounds*rounds)}
	addTimes(least)
	addNote(fmt.Sprintf("Go's reverse proxy alone, in the server's own process and with no rule or record, adds %.2f ms to a request.", least.median()-direct.median()))
	measure("a small HTTP/2 request", second, "example.com", "/small", rounds, 20*rounds)
	proxied, direct = measure("a small HTTPS request in a tunnel", first, "tunnel.example.com", "/small", rounds, 40*rounds)
	addNote(fmt.Sprintf("In a tunnel, where nothing is read or recorded, the proxy adds %.2f ms to a request.", proxied.median()-direct.median()))

	proxied, direct = measure(fmt.Sprint(mebibytes, " MiB in a tunnel"), first, "tunnel.example.com", "/large", rounds, 1)
	ratio := direct.median() / proxied.median()
	addTarget("a tunnel's rate over a direct connection's", "≥ 0.7×", fmt.Sprintf("%.2f×", ratio), ratio >= 0.7)

	peak := func() string { return harness.ProcField(s.Worker("egress"), "status", "VmHWM") }
	before := peak()
	rates := func(name, version string) string {
		proxied, direct := measure(fmt.Sprint(mebibytes, " MiB over ", name), version, "example.com", "/large", rounds/5, 1)
		return fmt.Sprintf("%.0f MiB/s of %s (directly, %.0f)", float64(mebibytes)*1000/proxied.median(), name, float64(mebibytes)*1000/direct.median())
	}
	addNote(fmt.Sprintf("Ending TLS and masking a key, the proxy carries %s and %s. The egress process's peak memory was %s before and %s after.",
		rates("HTTP/1.1", first), rates("HTTP/2", second), before, peak()))
}
