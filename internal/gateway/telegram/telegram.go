// Package telegram is the Telegram channel: a bot that polls for messages.
package telegram

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/channel"
)

// Channel is the Telegram channel.
type Channel struct {
	work    context.Context
	api     *api.API
	gate    *channel.Gate
	current atomic.Pointer[bot]
	// running counts the tasks and messages under way, of earlier bots too.
	running sync.WaitGroup
}

// New returns the channel, off. Its tasks end when work does.
func New(work context.Context, a *api.API, gate *channel.Gate) *Channel {
	return &Channel{work: work, api: a, gate: gate}
}

// Prepare implements channel.Adapter. It does not call Telegram, so that the
// service starts and reloads while the network is down.
func (c *Channel) Prepare(cfg *config.Config) (channel.Change, error) {
	table := cfg.Channels.Telegram
	if table == nil {
		return channel.Change{Commit: c.retire, Undo: func() {}}, nil
	}
	token, err := config.ReadSecret(table.TokenFile)
	if err == nil && strings.ContainsAny(token, " /?#%=\"'") {
		err = fmt.Errorf("%s holds more than a token", table.TokenFile)
	}
	if err != nil {
		return channel.Change{}, fault.Wrap(err).
			Hint("token_file needs the token that @BotFather gave, such as 123456:ABC-def, alone on one line")
	}
	return channel.Change{Undo: func() {}, Commit: func() {
		if b := c.current.Load(); b != nil && b.client.Token == token && b.settings.Load().APIURL == table.APIURL && b.polling.Err() == nil {
			b.settings.Store(table)
			b.evict()
			return
		}
		c.retire()
		c.current.Store(c.startBot(table, token))
	}}, nil
}

// retire ends the current bot and its tasks.
func (c *Channel) retire() {
	if b := c.current.Swap(nil); b != nil {
		b.stopPolling()
		b.endTasks(errStopped)
	}
}

// State implements channel.Adapter.
func (c *Channel) State() api.ChannelState {
	if b := c.current.Load(); b != nil {
		return *b.state.Load()
	}
	return api.ChannelState{State: api.ChannelStopped}
}

// Stop implements channel.Adapter. Send still works afterwards.
func (c *Channel) Stop() {
	if b := c.current.Load(); b != nil {
		b.stopPolling()
	}
	c.running.Wait()
}

// Send delivers a text to a chat, in as many parts as it needs.
func (c *Channel) Send(chat int64, text string) error {
	b := c.current.Load()
	if b == nil {
		return errors.New("the Telegram channel is off")
	}
	return b.deliver(place{chat: chat}, 0, text)
}

// AskOwners shows a waiting request to the owners, until ctx ends. It does not
// block.
func (c *Channel) AskOwners(ctx context.Context, request approval.Request) {
	if b := c.current.Load(); b != nil {
		b.askOwners(ctx, request)
	}
}

// SenderChanged greets a sender who was paired, and stops the tasks of anybody
// who is no longer let in.
func (c *Channel) SenderChanged(sender string, approved bool) {
	b := c.current.Load()
	id, err := strconv.ParseInt(sender, 10, 64)
	switch {
	case b == nil || err != nil:
	case approved:
		b.notify(place{chat: id}, "You are paired. Send me a message.")
	default:
		b.evict()
	}
}
