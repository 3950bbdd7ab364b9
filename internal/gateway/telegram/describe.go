package telegram

import (
	"context"
	"encoding/json"
	"time"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/fault"
)

// Describe asks Telegram how a bot is set up now.
func Describe(ctx context.Context, table calls.Telegram) (calls.Bot, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	raw, err := newClient(table.APIURL, table.Token).RequestWithContext(ctx, "getMe", nil, nil)
	if err != nil {
		if refusalOf(err).Code == 0 {
			return calls.Bot{}, fault.Errorf("Telegram does not answer: %w", err).Hint("check the network and api_url")
		}
		return calls.Bot{}, fault.New(err.Error()).Hint(remedy(err))
	}
	bot := calls.Bot{JoinsGroups: true}
	err = json.Unmarshal(raw, &bot)
	return bot, err
}
