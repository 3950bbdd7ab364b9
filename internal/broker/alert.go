package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
)

// inGateway makes a call to the channels' process, which it starts if no channel is on.
func inGateway[In any](ctx context.Context, b *Broker, m link.Method[In, calls.None, calls.None], in In) error {
	defer b.channels.worker.Hold()()
	line, err := b.channels.worker.Line(ctx)
	if err == nil {
		_, err = m.Call(ctx, line, in)
	}
	if err != nil { // Its kind is the gateway's word.
		return fmt.Errorf("%.500s", err.Error())
	}
	return nil
}

// PostAlert makes one attempt at a webhook.
func (b *Broker) PostAlert(ctx context.Context, post calls.AlertPost) error {
	return inGateway(ctx, b, calls.PostAlert, post)
}

// TellAlert makes one attempt at a Telegram user. It refuses one who may not know of
// others' work, as Forbidden.
func (b *Broker) TellAlert(ctx context.Context, to int64, text string) (err error) {
	cfg := b.config()
	table, person := cfg.Channels.Telegram, cfg.PersonOf(telegramUser(to))
	switch admitted, _ := b.channels.admits(ctx, to); {
	case table == nil:
		return errTelegramOff
	case !admitted && !slices.Contains(table.Owners, to):
		return fault.Forbidden.Of(errors.New("that user is neither paired, allowed nor an owner"))
	case person.Name != "" && !person.Role.SeesOthers():
		return fault.Forbidden.Of(fmt.Errorf("%s has the role %s, which reads only its own records", person.Name, person.Role))
	}
	message := calls.AlertMessage{Bot: calls.Telegram{Telegram: *table}, To: to, Text: text}
	if message.Bot.Token, err = botToken(table.TokenFile); err != nil {
		return err
	}
	return inGateway(ctx, b, calls.TellAlert, message)
}
