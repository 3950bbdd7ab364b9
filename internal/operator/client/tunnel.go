package client

import (
	"context"
	"net"
	"net/http"

	"agent-supervisor/internal/wire"
)

// Tunnel takes up a stream's offer. The connection is closed when ctx ends.
func (c *Client) Tunnel(ctx context.Context, offer wire.Offer) (net.Conn, error) {
	body, err := c.send(ctx, http.MethodPost, offer.Path, nil, wire.TunnelProtocol)
	if err != nil {
		return nil, err
	}
	return tunnel{wire.Tunnel{Conn: body.conn, Ahead: body}, body}, nil
}

type tunnel struct {
	wire.Tunnel
	body *Body
}

func (t tunnel) Close() error { return t.body.Close() }
