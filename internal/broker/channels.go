package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/broker/e2b"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/worker"
)

const (
	// channelsLinger lets the requests of a channel that was turned off send their answers.
	channelsLinger = 10 * time.Second
	// tallyGateway counts what is refused to the gateway itself.
	tallyGateway = "gateway"
)

var (
	errTokenChanged = fault.New("the token was changed").Hint("send the request again with the new one")
	errHookChanged  = fault.New("the hook was removed, or its secret was changed").Hint("deliver it again")
)

func networkChannels() []string {
	return []string{config.ChannelHTTP, config.ChannelTelegram, config.ChannelWebhook, config.ChannelE2B}
}

// channels is the monitor's side of the process that runs the network's channels.
type channels struct {
	*desk
	worker    *worker.Worker
	tallies   map[string]*Tally
	current   atomic.Pointer[plan]
	sandboxes *e2b.Table
	// offered holds the ids of the requests that owners may answer.
	offered sync.Map
	// Strangers can cause these, so they are logged only now and then.
	storeErrors, pairingErrors rate.Sometimes

	switching sync.Mutex
	release   func() // nil while no channel is on
	stopped   atomic.Bool
}

// A plan is the channels under one configuration. It is not changed once in force.
type plan struct {
	settings           calls.Settings
	http, webhook, e2b *port
}

func newChannels(b *Broker, role worker.Role, metrics func() []byte) *channels {
	c := &channels{desk: newDesk(b), tallies: map[string]*Tally{}}
	c.current.Store(&plan{})
	c.sandboxes = e2b.New(b.work, b.pipeline, func(grant config.Grant) approval.Approver { return b.Queued(grant, func(approval.Request) {}) })
	c.storeErrors.Interval, c.pairingErrors.Interval = time.Minute, time.Minute
	for _, name := range append(networkChannels(), config.ChannelSocket, tallyGateway) {
		c.tallies[name] = NewTally(name, b.log, b.store)
	}
	c.worker = b.newWorker(worker.Options{Role: role, Configure: c.configure, Linger: channelsLinger, Handlers: slices.Concat(
		c.handlers(), c.sandboxes.Handlers(), c.ownHandlers(metrics),
	)})
	return c
}

// ownHandlers is all that the channels can ask with no ticket and no E2B key.
func (c *channels) ownHandlers(metrics func() []byte) []link.Handler {
	return []link.Handler{
		calls.Admit.StreamHandler(c.admit), calls.AgentFor.Handler(c.agentFor), calls.Permit.Handler(c.permit), calls.Tally.Handler(c.tally),
		calls.Admits.Handler(c.admits), calls.Pair.Handler(c.pair), calls.Answer.Handler(c.answer),
		calls.LoadPosition.Handler(c.loadPosition), calls.SavePosition.Handler(c.savePosition),
		calls.ClaimDelivery.Handler(c.claimDelivery), calls.SettleDelivery.Handler(c.settleDelivery),
		calls.Metrics.Handler(func(context.Context, calls.None) ([]byte, error) {
			if c.config().Channels.HTTP == nil {
				return nil, fault.Withheld.Of(errors.New("the HTTP channel is off"))
			}
			return metrics(), nil
		}),
	}
}

// configure gives a process its settings, or none if it was restarted during a drain.
func (c *channels) configure(ctx context.Context, line *link.Line) error {
	if err := c.useProxy(ctx, line); err != nil {
		return err
	}
	p, s := c.current.Load(), calls.Settings{}
	if !c.stopped.Load() {
		s.Telegram = p.settings.Telegram
		if p.http != nil {
			s.HTTP = new(*p.settings.HTTP)
			s.HTTP.Port = p.http.attach(&s.Files)
		}
		if p.webhook != nil {
			s.Webhook = new(*p.settings.Webhook)
			s.Webhook.Port = p.webhook.attach(&s.Files)
		}
		if p.e2b != nil {
			s.E2B = &calls.E2B{E2B: p.settings.E2B.E2B, Port: p.e2b.attach(&s.Files)}
		}
	}
	_, err := calls.Configure.Call(ctx, line, s)
	return err
}

// Switch makes the running channels those of cfg, or changes nothing. It calls
// meanwhile when nothing can fail any more but no channel has changed yet: the
// moment to put cfg's routes in force.
func (b *Broker) Switch(cfg *config.Config, meanwhile func()) error {
	c := b.channels
	c.switching.Lock()
	defer c.switching.Unlock()
	if c.stopped.Load() {
		return errors.New("the service is stopping")
	}
	old := c.current.Load()
	http, webhook, sdks := move{from: old.http}, move{from: old.webhook}, move{from: old.e2b}
	settings, err := prepare(cfg, &http, &webhook)
	var keys e2b.Keys
	if table := cfg.Channels.E2B; table != nil && err == nil {
		settings.E2B = &calls.E2B{E2B: *table}
		keys, err = prepareE2B(table, &sdks)
	}
	if err == nil {
		err = addPeople(cfg, &settings, keys)
	}
	if err == nil {
		err = addMetricsToken(cfg, settings.HTTP)
	}
	if err != nil {
		c.current.Store(&plan{settings: old.settings, e2b: sdks.undo(), webhook: webhook.undo(), http: http.undo()})
		c.worker.Reconfigure()
		return err
	}
	c.unpairPeople(context.Background(), b.config(), cfg)
	meanwhile()
	b.console.signOutNarrowed(cfg)
	c.current.Store(&plan{settings, http.to, webhook.to, sdks.to})
	c.sandboxes.SetKeys(keys)
	if c.release == nil && !settings.Off() {
		c.release = c.worker.Hold()
	}
	// The gateway goes first, so that it admits nothing more under an old secret.
	c.worker.Reconfigure()
	b.model.Reconfigure()
	http.commit()
	webhook.commit()
	sdks.commit()
	c.revoke(func(caller who.Caller) error {
		return cmp.Or(lostSecret(old.settings, settings, caller), c.shutOut(context.Background(), caller))
	})
	if c.release != nil && settings.Off() {
		c.release()
		c.release = nil
	}
	return nil
}

// prepare does all that can fail. It reads the secrets again, and makes missing ones.
func prepare(cfg *config.Config, http, webhook *move) (s calls.Settings, err error) {
	if table := cfg.Channels.HTTP; table != nil {
		s.HTTP = &calls.HTTP{HTTP: *table}
		if s.HTTP.Token, err = ensureSecret(table.TokenFile); err == nil {
			err = http.claim(table.Listen)
		}
		if err != nil {
			return s, fmt.Errorf("channels.http: %w", err)
		}
	}
	if table := cfg.Channels.Telegram; table != nil {
		s.Telegram = &calls.Telegram{Telegram: *table, MaxQueue: cfg.Service.MaxQueue}
		if s.Telegram.Token, err = botToken(table.TokenFile); err != nil {
			return s, fmt.Errorf("channels.telegram: %w", err)
		}
	}
	if table := cfg.Channels.Webhook; table != nil {
		s.Webhook = &calls.Webhook{Webhook: *table, Secrets: map[string]string{}}
		for name, hook := range table.Hooks {
			if s.Webhook.Secrets[name], err = ensureSecret(hook.SecretFile); err != nil {
				break
			}
		}
		if err == nil {
			err = webhook.claim(table.Listen)
		}
		if err != nil {
			return s, fmt.Errorf("channels.webhook: %w", err)
		}
	}
	return s, nil
}

func prepareE2B(table *config.E2B, port *move) (e2b.Keys, error) {
	keys, err := E2BKeys(table)
	if err == nil {
		err = port.claim(table.Listen)
	}
	if err != nil {
		return nil, fmt.Errorf("channels.e2b: %w", err)
	}
	return keys, nil
}

// lostSecret says why, if a caller came in by a secret that no longer holds.
func lostSecret(old, next calls.Settings, c who.Caller) error {
	switch {
	case c.Channel == config.ChannelHTTP && old.HTTP != nil && next.HTTP != nil &&
		(c.Sender == config.HTTPSender && old.HTTP.Token != next.HTTP.Token || !slices.Equal(old.HTTP.People[c.Sender], next.HTTP.People[c.Sender])):
		return errTokenChanged
	case c.Channel == config.ChannelWebhook && old.Webhook != nil && next.Webhook != nil && old.Webhook.Secrets[c.Sender] != next.Webhook.Secrets[c.Sender]:
		return errHookChanged
	}
	return nil
}

// Tally returns a channel's.
func (b *Broker) Tally(channel string) *Tally { return b.channels.tallies[channel] }

// ChannelState also brings the channel's stored counts up to date.
func (b *Broker) ChannelState(ctx context.Context, name string) api.ChannelState {
	c := b.channels
	c.tallies[name].Save()
	p := c.current.Load()
	listening := map[string]*port{config.ChannelHTTP: p.http, config.ChannelWebhook: p.webhook, config.ChannelE2B: p.e2b}[name]
	state := api.ChannelState{State: api.ChannelRunning}
	switch {
	case c.stopped.Load():
		return api.ChannelState{State: api.ChannelStopped}
	case name == config.ChannelSocket:
		return state
	case listening == nil && name != config.ChannelTelegram:
		return api.ChannelState{State: api.ChannelStopped}
	}
	line, err := c.worker.Line(ctx)
	if listening != nil {
		state.Address = listening.address
	} else if err == nil {
		state, err = calls.TelegramState.Call(ctx, line, calls.None{})
	}
	if err != nil {
		state.State, state.Problem = api.ChannelFailing, err.Error()
	}
	return state
}

// Drain stops taking messages, and waits for those in progress. They end soon after
// Work does, so it needs no deadline of its own.
func (b *Broker) Drain() {
	c := b.channels
	c.switching.Lock()
	defer c.switching.Unlock()
	c.stopped.Store(true)
	p := c.current.Load()
	p.http.close()
	p.webhook.close()
	p.e2b.close()
	c.sandboxes.Close() // nothing tells a server in one from a command that would soon end
	if line, err := c.worker.Line(b.work); err == nil {
		_, _ = calls.Drain.Call(b.work, line, calls.None{}) // it is ended either way
	}
}

func (c *channels) close() {
	c.sandboxes.Close()
	c.worker.Close()
	for _, tally := range c.tallies {
		tally.Flush()
	}
}
