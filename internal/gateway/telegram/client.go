package telegram

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/PaulSonOfLars/gotgbot/v2"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
)

const (
	callTimeout     = 30 * time.Second
	downloadTimeout = 5 * time.Minute
)

// httpClient follows no redirect, which would pass the token on in Referer.
func httpClient() *http.Client {
	return &http.Client{CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
}

func newClient(apiURL, token string) *gotgbot.Bot {
	return &gotgbot.Bot{Token: token, BotClient: discreetClient{&gotgbot.BaseBotClient{
		Client:             *httpClient(),
		DefaultRequestOpts: &gotgbot.RequestOpts{APIURL: apiURL, Timeout: callTimeout},
	}}}
}

// withoutToken keeps the token, which is part of every URL, out of an error.
// Even a server's own words may quote the URL.
func withoutToken(err error, token string) error {
	scrub := strings.NewReplacer(token, "[token]", url.QueryEscape(token), "[token]").Replace
	if refusal, ok := errors.AsType[*gotgbot.TelegramError](err); ok {
		refusal.Description = scrub(refusal.Description)
		return refusal
	}
	if err != nil {
		return errors.New(scrub(err.Error()))
	}
	return nil
}

// refusalOf returns Telegram's own error, or one with Code 0 for any other.
func refusalOf(err error) gotgbot.TelegramError {
	refusal := gotgbot.TelegramError{}
	if known, ok := errors.AsType[*gotgbot.TelegramError](err); ok {
		refusal = *known
	}
	if refusal.ResponseParams == nil {
		refusal.ResponseParams = &gotgbot.ResponseParameters{}
	}
	return refusal
}

func retryAfter(refusal gotgbot.TelegramError) time.Duration {
	return time.Duration(refusal.ResponseParams.RetryAfter) * time.Second
}

func backoff(failures int) time.Duration { return time.Second << min(failures, 5) }

func sleepUntil(ctx context.Context, when time.Time) error {
	select {
	case <-time.After(time.Until(when)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// A file is an attachment that Telegram still holds.
type file struct {
	id, name string
	size     int64
}

func tooLarge() error {
	return fault.Errorf("the attachment is over %v", config.Size(core.MaxAttachment)).Hint("send a smaller file")
}

// download trusts no size that was declared.
func (b *bot) download(ctx context.Context, f file) (api.Attachment, error) {
	ctx, cancel := context.WithTimeout(ctx, downloadTimeout)
	defer cancel()
	found, err := b.client.GetFileWithContext(ctx, f.id, nil)
	var data []byte
	if err == nil {
		data, err = fetch(ctx, found.URL(b.client, nil))
	}
	if err != nil {
		return api.Attachment{}, fault.Errorf("cannot fetch the attachment: %w", withoutToken(err, b.client.Token)).Hint("send it again")
	}
	if len(data) > core.MaxAttachment {
		return api.Attachment{}, tooLarge()
	}
	return api.Attachment{Name: f.name, Data: data}, nil
}

func fetch(ctx context.Context, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	response, err := httpClient().Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, errors.New(response.Status)
	}
	return io.ReadAll(io.LimitReader(response.Body, core.MaxAttachment+1))
}

type discreetClient struct{ gotgbot.BotClient }

// RequestWithContext has the signature that the library dictates.
func (c discreetClient) RequestWithContext(ctx context.Context, token, method string, params map[string]any, opts *gotgbot.RequestOpts) (json.RawMessage, error) {
	result, err := c.BotClient.RequestWithContext(ctx, token, method, params, opts)
	return result, withoutToken(err, token)
}
