//go:build stress

package stress

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestTheChannelIsBackWithinTwoSeconds(t *testing.T) {
	in := install(t, agent+"[channels.http]\nlisten = \"127.0.0.1:0\"\ntoken_file = \"http.token\"\nrate = 100000\n"+
		"[[routes]]\nwhen = { channel = \"http\" }\ntools = [\"shell\"]\n")
	in.Write("http.token", "a-token-for-this-test")
	s := in.Serve()
	carriesOn := bystander(t, s)
	address := harness.JSONLines[struct{ Address string }](t, in.Run("channels", "--json").WantCode(t, 0).Stdout)[1].Address

	const clients = 4
	ctx, cancel := context.WithCancel(t.Context())
	var served atomic.Int64
	var load sync.WaitGroup
	defer load.Wait()
	defer cancel()
	for i := range clients {
		load.Go(func() {
			for ctx.Err() == nil {
				request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address+"/v1/exec", strings.NewReader(fmt.Sprintf(`{"command":"true","session":"%d"}`, i)))
				request.Header.Set("Authorization", "Bearer a-token-for-this-test")
				if reply, err := http.DefaultClient.Do(request); err == nil {
					if _, _ = io.Copy(io.Discard, reply.Body); reply.Body.Close() == nil && reply.StatusCode == http.StatusOK {
						served.Add(1)
					}
				}
			}
		})
	}
	killAndHang(t, s, "gateway", clients, served.Load, carriesOn)
	cancel()
	load.Wait()
	s.Stop()
	in.Run("audit", "verify").WantCode(t, 0)
}
