package operator

import (
	"context"
	"crypto/rand"
	"io"
	"net"
	"net/http"
	"sync"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/wire"
)

// offers holds the streams that take further connections, for bytes that need no
// frames. Its key is a secret that only the stream's client is told.
type offers struct {
	mu   sync.Mutex
	open map[string]tunnelOffer
}

type tunnelOffer struct {
	sender string
	// serve may refuse before it upgrades. The connection is closed when it returns.
	serve func(upgrade func() (net.Conn, error)) error
	ctx   context.Context //nolint:containedctx // that of the stream
}

// offerTunnels lets the stream's client open tunnels, until ctx ends.
func (a *API) offerTunnels(ctx context.Context, s *stream, to who.Caller, serve func(upgrade func() (net.Conn, error)) error) error {
	key := rand.Text()
	a.offers.mu.Lock()
	if a.offers.open == nil {
		a.offers.open = map[string]tunnelOffer{}
	}
	a.offers.open[key] = tunnelOffer{to.Sender, serve, ctx}
	a.offers.mu.Unlock()
	context.AfterFunc(ctx, func() {
		a.offers.mu.Lock()
		defer a.offers.mu.Unlock()
		delete(a.offers.open, key)
	})
	return sendEvent(s, wire.Offer{Path: "/v1/tunnels/" + key, Session: to.Session})
}

func (a *API) tunnel(w http.ResponseWriter, r *http.Request) error {
	a.offers.mu.Lock()
	o, ok := a.offers.open[r.PathValue("id")]
	a.offers.mu.Unlock()
	if !ok || o.sender != api.CallerOf(r).Sender || r.Header.Get("Upgrade") != wire.TunnelProtocol {
		return fault.NotFound.Of(fault.New("the copy or forward has ended").Hint("start it again"))
	}
	var conn net.Conn
	stop := func() bool { return false }
	err := o.serve(func() (net.Conn, error) {
		taken, buffered, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return nil, err
		}
		conn, stop = taken, context.AfterFunc(o.ctx, func() { _ = taken.Close() })
		_, err = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+wire.TunnelProtocol+"\r\n\r\n")
		return wire.Tunnel{Conn: conn, Ahead: io.MultiReader(io.LimitReader(buffered, int64(buffered.Reader.Buffered())), conn)}, err
	})
	if stop(); conn == nil {
		return err
	}
	_ = conn.Close() // which is all that its client can still be told
	return nil
}
