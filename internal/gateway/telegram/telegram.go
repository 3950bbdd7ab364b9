// Package telegram is the Telegram channel: a bot that polls for messages.
package telegram

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/gateway/channel"
	"agent-supervisor/internal/link"
)

// Channel is the Telegram channel.
type Channel struct {
	work    context.Context
	monitor *link.Line
	gate    *channel.Gate
	current atomic.Pointer[bot]
	// running counts the tasks and messages under way, of earlier bots too.
	running sync.WaitGroup
}

// New returns the channel, off. Its tasks end when work does.
func New(work context.Context, monitor *link.Line) *Channel {
	return &Channel{work: work, monitor: monitor, gate: channel.NewGate(monitor, config.ChannelTelegram)}
}

// Configure follows the monitor's settings. It does not call Telegram, so that the
// service starts and reloads while the network is down.
func (c *Channel) Configure(s calls.Settings) error {
	table := s.Telegram
	if b := c.current.Load(); b != nil && table != nil && b.client.Token == table.Token && b.settings.Load().APIURL == table.APIURL && b.polling.Err() == nil {
		b.settings.Store(table)
		b.evict()
		return nil
	}
	if c.retire(); table != nil {
		c.current.Store(c.startBot(table))
	}
	return nil
}

// retire ends the current bot and its tasks.
func (c *Channel) retire() {
	if b := c.current.Swap(nil); b != nil {
		b.stopPolling()
		b.endTasks(errStopped)
	}
}

// State says how the bot is doing.
func (c *Channel) State() api.ChannelState {
	if b := c.current.Load(); b != nil {
		return *b.state.Load()
	}
	return api.ChannelState{State: api.ChannelStopped}
}

// Stop takes no new messages, and waits for those in progress. Send still works afterwards.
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

// AskOwners shows a waiting request to some owners, until ctx ends. It does not
// block.
func (c *Channel) AskOwners(ctx context.Context, request approval.Request, owners []int64) {
	if b := c.current.Load(); b != nil {
		b.askOwners(ctx, request, owners)
	}
}

// SenderChanged greets a sender who was paired, and stops the tasks of anybody
// who is no longer let in.
func (c *Channel) SenderChanged(id int64, approved bool) {
	switch b := c.current.Load(); {
	case b == nil:
	case approved:
		b.notify(place{chat: id}, "You are paired. Send me a message.")
	default:
		b.evict()
	}
}
