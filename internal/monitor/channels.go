package monitor

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/gateway/channel"
	"agent-supervisor/internal/gateway/telegram"
	"agent-supervisor/internal/gateway/web"
	"agent-supervisor/internal/gateway/webhook"
	"agent-supervisor/internal/operator/socket"
	"agent-supervisor/internal/store"
)

// channels holds the channels other than the socket, and every channel's tally.
// They are made at the first configuration and last until the service stops.
type channels struct {
	made     sync.Once
	tallies  map[string]*channel.Tally
	telegram *telegram.Channel

	mu       sync.Mutex // held from preparing a change until it is settled
	adapters map[string]channel.Adapter
	stopped  bool
}

func adapterNames() []string {
	return []string{config.ChannelHTTP, config.ChannelTelegram, config.ChannelWebhook}
}

func (d *daemon) makeChannels() {
	c := &d.channels
	c.tallies = map[string]*channel.Tally{}
	for _, name := range append(adapterNames(), config.ChannelSocket) {
		c.tallies[name] = channel.NewTally(name, d.log, d.api.Store)
	}
	gate := func(name string) *channel.Gate { return channel.NewGate(c.tallies[name]) }
	c.telegram = telegram.New(d.work, d.api, gate(config.ChannelTelegram))
	c.adapters = map[string]channel.Adapter{
		config.ChannelHTTP:     web.New(d.work, counted(&d.requests, d.api.ChannelHandler()), gate(config.ChannelHTTP)),
		config.ChannelTelegram: c.telegram,
		config.ChannelWebhook:  webhook.New(d.work, d.api, gate(config.ChannelWebhook), c.telegram.Send),
	}
}

// switchChannels makes the running channels those of cfg, or changes nothing. It
// calls meanwhile when nothing can fail any more but no channel has changed yet:
// the moment to put cfg's routes in force.
func (d *daemon) switchChannels(cfg *config.Config, meanwhile func()) error {
	c := &d.channels
	c.made.Do(d.makeChannels)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return errors.New("the service is stopping")
	}
	var changes []channel.Change
	for _, name := range adapterNames() {
		change, err := c.adapters[name].Prepare(cfg)
		if err != nil {
			for _, prepared := range slices.Backward(changes) {
				prepared.Undo()
			}
			return fmt.Errorf("channels.%s: %w", name, err)
		}
		changes = append(changes, change)
	}
	meanwhile()
	for _, change := range changes {
		change.Commit()
	}
	return nil
}

// stopChannels stops taking messages, and waits for those in progress. They end
// soon after d.work does, so it needs no deadline of its own.
func (d *daemon) stopChannels() {
	c := &d.channels
	c.mu.Lock()
	c.stopped = true
	c.mu.Unlock()
	var stopping sync.WaitGroup
	for _, adapter := range c.adapters {
		stopping.Go(adapter.Stop)
	}
	stopping.Wait()
	for _, tally := range c.tallies {
		tally.Flush()
	}
}

// Waiting implements api.Daemon.
func (d *daemon) Waiting(ctx context.Context, request approval.Request, toOwners bool) {
	slog.Info("a command waits for approval", "agent", request.Agent, "approve", "supervisor approvals approve "+request.ID)
	if toOwners {
		d.channels.telegram.AskOwners(ctx, request)
	}
}

var _ api.ChannelHost = (*daemon)(nil)

// ChannelState implements api.ChannelHost.
func (d *daemon) ChannelState(name string) api.ChannelState {
	c := &d.channels
	c.tallies[name].Save()
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.stopped:
		return api.ChannelState{State: api.ChannelStopped}
	case name == config.ChannelSocket:
		return api.ChannelState{State: api.ChannelRunning}
	}
	return c.adapters[name].State()
}

// SenderChanged implements api.ChannelHost. Only Telegram has pairing.
func (d *daemon) SenderChanged(_, sender string, approved bool) {
	d.channels.telegram.SenderChanged(sender, approved)
}

// socketServer returns the socket's server, whose traffic is counted like any
// other channel's. The channels must have been applied.
func (d *daemon) socketServer() *http.Server {
	tally, routes := d.channels.tallies[config.ChannelSocket], counted(&d.requests, d.api.OperatorHandler())
	return socket.NewServer(d.work, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if slices.Contains([]string{"/v1/exec", "/v1/ask", "/v1/chat/completions"}, r.URL.Path) {
			tally.Count()
		}
		routes.ServeHTTP(w, r)
	}), refusalCounter{d.log, tally})
}

// refusalCounter counts the refusals that the socket records for itself.
type refusalCounter struct {
	core.Recorder
	tally *channel.Tally
}

func (c refusalCounter) AppendUnsynced(r audit.Record) error {
	c.tally.Add(store.Traffic{Refusals: max(1, r.Count)})
	return c.Recorder.AppendUnsynced(r)
}
