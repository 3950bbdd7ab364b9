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
	"testing"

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
	killAndHang(t, s, "egress", clients, served.Load, carriesOn)
	cancel()
	load.Wait()
	s.Stop()
	in.Run("audit", "verify").WantCode(t, 0)
}
