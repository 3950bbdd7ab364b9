//go:build bench

package bench

import (
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

// The proxy has its most work here: it ends TLS, judges, records and redacts.
func TestProxy(t *testing.T) {
	mebibytes, block := scaled(1000), make([]byte, 1<<20)
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = w.Write(block[:100])
		for i := 0; r.URL.Path == "/large" && i < mebibytes; i++ {
			_, _ = w.Write(block)
		}
	}))
	defer server.Close()
	in, fetch := harness.New(t), harness.Build(t, "agent-supervisor/tests/internal/fetch")
	ca := in.Write("ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	in.Write("key", "sk-canary-0123456789abcdef")
	in.Configure(harness.DefaultAgent + fmt.Sprintf(`limits = { timeout = "1m" }
mounts = [{ source = %q, target = "/tools" }]
egress = [{ host = "example.com", upstream = %q, paths = ["/**"], ca_file = "ca.pem", credential = "key" }]
[credentials.key]
file = "key"
env = "KEY"
`, filepath.Dir(fetch), server.Listener.Addr()))
	s := in.Serve()

	measure := func(name, path string, count int) (proxied, direct *contender) {
		proxied, direct = &contender{name: name + " through the proxy"}, &contender{name: name + " directly"}
		for range 3 {
			outside := exec.Command(fetch, strconv.Itoa(count), server.URL+path)
			outside.Env = []string{"SSL_CERT_FILE=" + ca}
			out, err := outside.Output()
			harness.Check(t, err)
			direct.times = append(direct.times, harness.JSONLines[time.Duration](t, string(out))...)
			inside := in.Run("exec", "--", "env", "/tools/fetch", strconv.Itoa(count), "https://example.com"+path).WantCode(t, 0)
			proxied.times = append(proxied.times, harness.JSONLines[time.Duration](t, inside.Stdout)...)
		}
		addTimes(proxied, direct)
		return proxied, direct
	}
	proxied, direct := measure("a small HTTPS request", "/small", scaled(2000))
	added := proxied.median() - direct.median()
	addTarget("the proxy's added latency on a kept connection", "< 0.5 ms", fmt.Sprintf("%.2f ms", added), added < 0.5)

	peak := func() string { return harness.ProcField(s.Worker("egress"), "status", "VmHWM") }
	before := peak()
	proxied, direct = measure(fmt.Sprint(mebibytes, " MiB over HTTPS"), "/large", 1)
	rate := func(c *contender) float64 { return float64(mebibytes) * 1000 / c.median() }
	addNote(fmt.Sprintf("The proxy carries %.0f MiB/s, and a direct connection %.0f MiB/s. The egress process's peak memory was %s before and %s after.",
		rate(proxied), rate(direct), before, peak()))
}
