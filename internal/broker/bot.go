package broker

import (
	"context"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
)

// DescribeBot asks Telegram about a bot. In a service only the gateway may hold the
// token. With none there is no gateway, and the model's part runs in this process.
func (b *Broker) DescribeBot(ctx context.Context, table config.Telegram) (bot calls.Bot, err error) {
	settings := calls.Telegram{Telegram: table}
	if settings.Token, err = botToken(table.TokenFile); err != nil {
		return bot, err
	}
	if b.work == nil {
		return inModelProcess(ctx, b, calls.DescribeBot, settings, func(calls.None) {})
	}
	line, err := b.channels.worker.Line(ctx)
	if err != nil {
		return bot, err
	}
	return calls.DescribeBot.Call(ctx, line, settings)
}
