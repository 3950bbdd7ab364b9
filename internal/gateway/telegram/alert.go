package telegram

import (
	"context"

	"github.com/PaulSonOfLars/gotgbot/v2"

	"agent-supervisor/internal/calls"
)

// TellAlert sends plain text, whether or not the bot is polling in this process.
func TellAlert(ctx context.Context, m calls.AlertMessage) (calls.None, error) {
	options := &gotgbot.SendMessageOpts{LinkPreviewOptions: &gotgbot.LinkPreviewOptions{IsDisabled: true}}
	_, err := newClient(m.Bot.APIURL, m.Bot.Token).SendMessageWithContext(ctx, m.To, m.Text, options)
	return calls.None{}, err
}
