// Package web is the HTTP channel: the JSON API on a TCP port, behind a token.
// The webhook channel shares its checks.
package web

import (
	"cmp"
	"context"
	"net/http"
	"sync/atomic"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/channel"
	"agent-supervisor/internal/link"
)

// Channel is the HTTP channel.
type Channel struct {
	monitor  *link.Line
	routes   http.Handler
	gate     *channel.Gate
	endpoint channel.Endpoint
	settings atomic.Pointer[settings]
}

type settings struct {
	*config.HTTP
	bearers bearers
	// scraper opens GET /metrics alone. It is nil if no token does.
	scraper *Token
}

var errTokenChanged = fault.New("the token was changed").Hint("send the request again with the new one")

// New returns the channel, off. Its requests end when work does.
func New(work context.Context, monitor *link.Line) *Channel {
	c := &Channel{monitor: monitor, gate: channel.NewGate(monitor, config.ChannelHTTP)}
	c.routes, c.endpoint.Work, c.endpoint.Handler = c.byRole(c.publicRoutes()).Mux(), work, c
	return c
}

// Configure follows the monitor's settings.
func (c *Channel) Configure(s calls.Settings) error {
	if s.HTTP == nil {
		c.settings.Store(nil)
		return c.endpoint.Move(calls.Port{}, s.Files)
	}
	old := cmp.Or(c.settings.Load(), &settings{})
	next := &settings{HTTP: &s.HTTP.HTTP, bearers: old.bearers.next(s.HTTP)}
	if s.HTTP.MetricsToken != nil {
		next.scraper = new(Token(s.HTTP.MetricsToken))
	}
	c.settings.Store(next)
	return c.endpoint.Move(s.HTTP.Port, s.Files)
}

// Stop takes no new requests, and waits for those in progress.
func (c *Channel) Stop() { c.endpoint.Stop() }

// ServeHTTP passes a request through the gates. Wrong tokens count against no
// limit, so that they cannot lock out the right one.
func (c *Channel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s := c.settings.Load()
	if s != nil && !CheckHost(w, r, s.AllowedHosts, c.gate) {
		return
	}
	sender := cmp.Or(s, &settings{}).bearers.sender(r)
	if sender == "" {
		c.serveStranger(w, r, s)
		return
	}
	// Only a POST is a message: clients poll the other routes.
	if r.Method == http.MethodPost {
		if refusal := c.gate.Rate(s.Gates, sender); refusal != nil {
			TooMany(w, refusal)
			return
		}
	}
	ctx, cancel := context.WithCancelCause(r.Context())
	defer cancel(nil)
	defer context.AfterFunc(s.bearers[sender].valid, func() { cancel(errTokenChanged) })()
	ctx = api.WithCaller(ctx, config.ChannelHTTP, sender)
	ctx = api.WithSizeGate(ctx, *s.MaxChars, func(text string) error { return c.gate.Size(s.Gates, sender, text) })
	c.routes.ServeHTTP(w, r.WithContext(ctx))
}

// serveStranger answers a request that bears no sender's token.
func (c *Channel) serveStranger(w http.ResponseWriter, r *http.Request, s *settings) {
	if s == nil || s.scraper == nil || !s.scraper.Matches(r) || r.Method != http.MethodGet || r.URL.Path != "/metrics" {
		Unauthorized(w, r, c.gate)
	} else if err := c.metrics(w, r); err != nil {
		api.WriteError(w, err)
	}
}
