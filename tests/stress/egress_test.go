//go:build stress

package stress

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

func TestTheProxyIsBackWithinTwoSeconds(t *testing.T) {
	var served atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { served.Add(1) }))
	defer server.Close()
	in := install(t, agent+fmt.Sprintf("egress = [{ host = \"api.internal\", port = 80, upstream = %q, paths = [\"/**\"] }]\n", server.Listener.Addr()))
	s := in.Serve()
	carriesOn := bystander(t, s)

	const clients = 4
	ctx, cancel := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer cancel()
	for i := range clients {
		load.Go(func() {
			for ctx.Err() == nil { // it ends at its timeout
				_, _ = s.TryExec(ctx, harness.Request{Session: strconv.Itoa(i), Argv: []string{"sh", "-c", "while :; do curl -s http://api.internal/; done"}})
			}
		})
	}
	// Each client may have had one request on its way, so one more proves a new process.
	answers := func() {
		before := served.Load()
		harness.WaitFor(t, "the proxy", func() bool { return served.Load() > before+clients })
	}
	answers()
	for round := range size(4, 20) {
		signal, pid := []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP}[round%2], s.Worker("egress")
		if pid == 0 {
			t.Fatal("there is no egress process")
		}
		began := time.Now()
		harness.Check(t, syscall.Kill(pid, signal))
		harness.WaitFor(t, "the process to end", func() bool { return !harness.Alive(pid) })
		answers()
		took := time.Since(began)
		if t.Logf("%v: back after %v", signal, took); took > harness.Scale(2*time.Second) {
			t.Error("that is over 2 s")
		}
		carriesOn()
	}
	cancel()
	load.Wait()
	s.Stop()
	in.Run("audit", "verify").WantCode(t, 0)
}
