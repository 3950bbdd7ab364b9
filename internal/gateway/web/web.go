// Package web is the HTTP channel: the JSON API on a TCP port, behind a token.
// The webhook channel shares its listener and its checks.
package web

import (
	"context"
	"net/http"
	"sync/atomic"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/channel"
)

// Channel is the HTTP channel.
type Channel struct {
	routes   http.Handler
	gate     *channel.Gate
	endpoint Endpoint
	settings atomic.Pointer[settings]
}

type settings struct {
	*config.HTTP
	token Token
	// valid ends when the token does, and the requests that bore it with it.
	valid  context.Context
	revoke context.CancelFunc
}

var errTokenChanged = fault.New("the token was changed").Hint("send the request again with the new one")

// New returns the channel, off. Its requests end when work does.
func New(work context.Context, routes http.Handler, gate *channel.Gate) *Channel {
	c := &Channel{routes: routes, gate: gate}
	c.endpoint.Work, c.endpoint.Handler = work, c
	return c
}

// Prepare implements channel.Adapter. It reads the token again.
func (c *Channel) Prepare(cfg *config.Config) (channel.Change, error) {
	var next *settings
	var address string
	if table := cfg.Channels.HTTP; table != nil {
		secret, err := EnsureSecret(table.TokenFile)
		if err != nil {
			return channel.Change{}, err
		}
		next, address = &settings{HTTP: table, token: NewToken(secret)}, table.Listen
	}
	move, undo, err := c.endpoint.Move(address)
	return channel.Change{Undo: undo, Commit: func() {
		c.replace(next)
		move()
	}}, err
}

func (c *Channel) replace(next *settings) {
	old := c.settings.Load()
	if old != nil && next != nil && old.token == next.token {
		next.valid, next.revoke = old.valid, old.revoke
	} else if next != nil {
		next.valid, next.revoke = context.WithCancel(context.Background())
		if old != nil {
			old.revoke()
		}
	}
	c.settings.Store(next)
}

// State implements channel.Adapter.
func (c *Channel) State() api.ChannelState { return c.endpoint.State() }

// Stop implements channel.Adapter.
func (c *Channel) Stop() { c.endpoint.Stop() }

// ServeHTTP passes a request through the gates. Wrong tokens count against no
// limit, so that they cannot lock out the right one.
func (c *Channel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s := c.settings.Load()
	if s != nil && !CheckHost(w, r, s.AllowedHosts, c.gate) {
		return
	}
	if s == nil || !s.token.Matches(r) {
		Unauthorized(w, c.gate)
		return
	}
	// Only a POST is a message: clients poll the other routes.
	if r.Method == http.MethodPost {
		if refusal := c.gate.Rate(s.Gates, config.HTTPSender); refusal != nil {
			TooMany(w, refusal)
			return
		}
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	defer context.AfterFunc(s.valid, func() { cancel(errTokenChanged) })()
	ctx = api.WithPeer(ctx, api.Peer{Channel: config.ChannelHTTP, Sender: config.HTTPSender})
	ctx = api.WithSizeGate(ctx, func(text string) error { return c.gate.Size(s.Gates, config.HTTPSender, text) })
	c.routes.ServeHTTP(w, r.WithContext(ctx))
}
