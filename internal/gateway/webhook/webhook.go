// Package webhook is the channel on which other programs deliver events.
package webhook

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/channel"
	"agent-supervisor/internal/gateway/web"
	"agent-supervisor/internal/link"
)

const (
	// maxBody is GitHub's own limit, and has room for the largest attachment.
	maxBody     = 25 << 20
	bodyTimeout = time.Minute
)

// Channel is the webhook channel.
type Channel struct {
	monitor  *link.Line
	gate     *channel.Gate
	send     func(chat int64, text string) error
	endpoint channel.Endpoint
	settings atomic.Pointer[settings]
	running  sync.WaitGroup
	// largeBodies has an entry for each large body whose signature is being checked.
	largeBodies chan struct{}
}

type settings struct {
	*config.Webhook
	byPath map[string]hook
}

type hook struct {
	config.Hook
	name, secret string
	token        web.Token
	// valid ends when the hook gets another secret, and with it the deliveries
	// that were admitted under this one.
	valid  context.Context
	revoke context.CancelCauseFunc
}

var errSecretChanged = fault.New("the hook was removed, or its secret was changed").Hint("deliver it again")

// New returns the channel, off. Its tasks end when work does, and send delivers
// an answer to a Telegram chat.
func New(work context.Context, monitor *link.Line, send func(chat int64, text string) error) *Channel {
	c := &Channel{monitor: monitor, gate: channel.NewGate(monitor, config.ChannelWebhook), send: send, largeBodies: make(chan struct{}, maxLargeBodies)}
	c.endpoint.Work, c.endpoint.Handler = work, c
	c.settings.Store(&settings{Webhook: &config.Webhook{}})
	return c
}

// Configure follows the monitor's settings.
func (c *Channel) Configure(s calls.Settings) error {
	given := cmp.Or(s.Webhook, &calls.Webhook{})
	next := &settings{&given.Webhook, map[string]hook{}}
	for name, table := range given.Hooks {
		next.byPath[table.Path] = hook{Hook: table, name: name, secret: given.Secrets[name], token: web.NewToken(given.Secrets[name])}
	}
	c.install(next)
	return c.endpoint.Move(given.Port, s.Files)
}

// install puts settings in force, and ends the deliveries whose secret is gone.
func (c *Channel) install(next *settings) {
	old := map[string]hook{}
	for _, h := range c.settings.Load().byPath {
		old[h.name] = h
	}
	for path, h := range next.byPath {
		if before, ok := old[h.name]; ok && before.token == h.token {
			h.valid, h.revoke = before.valid, before.revoke
			delete(old, h.name)
		} else {
			h.valid, h.revoke = context.WithCancelCause(c.endpoint.Work)
		}
		next.byPath[path] = h
	}
	for _, h := range old {
		h.revoke(errSecretChanged)
	}
	c.settings.Store(next)
}

// Stop takes no new deliveries, and waits for those in progress.
func (c *Channel) Stop() {
	c.endpoint.Stop()
	c.running.Wait()
}

// ServeHTTP passes a delivery through the gates. A path that does not exist is
// answered as a wrong secret is.
func (c *Channel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s := c.settings.Load()
	if !web.CheckHost(w, r, s.AllowedHosts, c.gate) {
		return
	}
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	h, exists := s.byPath[r.URL.Path]
	r.Body = http.MaxBytesReader(w, r.Body, maxBody)
	bearer := h.token.Matches(r)
	authentic := bearer
	var err error
	if !bearer {
		authentic, err = c.signed(r, h.secret)
	}
	if err != nil {
		c.refuseBody(w, "", err)
		return
	}
	if !authentic || !exists {
		web.Unauthorized(w, r, c.gate)
		return
	}
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		web.Refuse(w, http.StatusMethodNotAllowed, errors.New("a delivery is a POST"))
		return
	}
	if refusal := c.gate.Rate(s.Gates, h.name); refusal != nil {
		web.TooMany(w, refusal)
		return
	}
	d, err := readDelivery(r, bearer)
	if err != nil {
		c.refuseBody(w, h.name, err)
		return
	}
	if d.ping() {
		c.gate.Count()
		receipt{ID: d.id, Status: "ignored"}.write(w)
		return
	}
	d.describeEvent(*s.MaxChars)
	if err := c.gate.Size(s.Gates, h.name, d.text); err != nil {
		web.Refuse(w, http.StatusRequestEntityTooLarge, err)
		return
	}
	_ = control.SetReadDeadline(time.Time{})
	c.accept(w, h, d, impatient(r))
}

// refuseBody answers a request whose body cannot be read. sender is "" if it is not known.
func (c *Channel) refuseBody(w http.ResponseWriter, sender string, err error) {
	status := http.StatusBadRequest
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		status, err = http.StatusRequestEntityTooLarge, fault.Errorf("the delivery is over %v", config.Size(maxBody)).Hint("send less at once")
		c.gate.Refuse(calls.RuleSize, sender, err.Error())
	} else if errors.Is(err, errLargeBodies) {
		status = http.StatusServiceUnavailable
		c.gate.Refuse(calls.RuleRate, sender, err.Error())
	}
	web.Refuse(w, status, err)
}
