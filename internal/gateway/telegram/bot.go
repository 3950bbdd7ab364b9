package telegram

import (
	"context"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/PaulSonOfLars/gotgbot/v2"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/fault"
)

// A bot is the channel under one token.
type bot struct {
	*Channel
	client   *gotgbot.Bot
	settings atomic.Pointer[calls.Telegram]
	state    atomic.Pointer[api.ChannelState]
	pacer    *pacer
	queues   queues
	prompts  prompts

	tasks    context.Context
	endTasks context.CancelCauseFunc

	polling    context.Context
	endPolling context.CancelFunc
	poller     sync.WaitGroup
	// Only the poller uses these.
	self          *gotgbot.User
	position      calls.Position
	albums        []openAlbum
	toldOfBacklog map[conversation]time.Time
}

const (
	// Telegram keeps an update for a day, and after a week of silence numbers the next
	// at random, perhaps lower.
	positionAge = 3 * 24 * time.Hour
	pollTimeout = 50 * time.Second
)

func (c *Channel) startBot(table *calls.Telegram) *bot {
	b := &bot{Channel: c, client: newClient(table.APIURL, table.Token), pacer: newPacer(), toldOfBacklog: map[conversation]time.Time{}}
	b.settings.Store(table)
	b.state.Store(&api.ChannelState{State: api.ChannelConnecting})
	b.tasks, b.endTasks = context.WithCancelCause(c.work)
	b.polling, b.endPolling = context.WithCancel(c.work)
	b.poller.Go(b.pollForever)
	return b
}

func (b *bot) stopPolling() {
	b.endPolling()
	b.poller.Wait()
}

func (b *bot) pollForever() {
	defer b.endPolling()
	defer b.closeAlbums(func(openAlbum) bool { return true })
	for failures := 0; ; {
		// A server that answers at once must not make this a busy loop.
		next := time.Now().Add(50 * time.Millisecond)
		err := b.poll(b.polling, failures == 0 && len(b.albums) == 0)
		if b.polling.Err() != nil {
			return
		}
		b.report(err)
		switch refusal := refusalOf(err); {
		case err == nil:
			failures = 0
			b.closeAlbums(func(a openAlbum) bool { return time.Since(a.latest) >= albumPause })
		case refusal.Code == http.StatusUnauthorized:
			return // until a reload
		default:
			next = time.Now().Add(max(backoff(failures), retryAfter(refusal)))
			failures++
		}
		if sleepUntil(b.polling, next) != nil {
			return
		}
	}
}

// poll handles one batch of updates. Unless it is patient it does not wait long for
// any, so that the state soon shows a recovery and an album is soon answered.
func (b *bot) poll(ctx context.Context, patient bool) error {
	if b.self == nil {
		return b.connect(ctx)
	}
	options := &gotgbot.GetUpdatesOpts{
		Timeout: 1, AllowedUpdates: []string{"message", "callback_query"},
		RequestOpts: &gotgbot.RequestOpts{Timeout: pollTimeout + callTimeout},
	}
	if patient {
		options.Timeout = int64(pollTimeout.Seconds())
	}
	if time.Since(b.position.Since) < positionAge {
		options.Offset = b.position.Offset
	}
	updates, err := b.client.GetUpdatesWithContext(ctx, options)
	if err != nil || len(updates) == 0 {
		return err
	}
	// The position is stored first: a crash may lose a message, but never runs
	// one twice. From then on the batch is handled even if polling ends.
	next := calls.Position{Offset: updates[len(updates)-1].UpdateId + 1, Since: time.Now()}
	if _, err := calls.SavePosition.Call(b.work, b.monitor, calls.BotPosition{Bot: b.self.Id, Position: next}); err != nil {
		return err
	}
	b.position = next
	for _, update := range updates {
		if update.Message != nil {
			b.collect(normalize(update.Message, b.self))
		} else if update.CallbackQuery != nil {
			b.pressed(update.CallbackQuery)
		}
	}
	return nil
}

func (b *bot) connect(ctx context.Context) error {
	self, err := b.client.GetMeWithContext(ctx, nil)
	if err != nil {
		return err
	}
	if b.position, err = calls.LoadPosition.Call(ctx, b.monitor, self.Id); err != nil {
		return err
	}
	b.self = self
	return nil
}

// report sets the channel's state from a poll, and logs only changes of it.
func (b *bot) report(err error) {
	state := api.ChannelState{State: api.ChannelRunning}
	if b.self != nil {
		state.Address = "@" + b.self.Username
	}
	if err != nil {
		state.State, state.Problem = api.ChannelFailing, fault.Join(err.Error(), remedy(err))
	}
	switch old := b.state.Swap(&state); {
	case err != nil && (old.State != state.State || refusalOf(err).Code == http.StatusUnauthorized):
		slog.Error("the Telegram channel is failing", "error", state.Problem)
	case old.State != state.State:
		slog.Info("connected to Telegram", "bot", state.Address)
	}
}

func remedy(err error) string {
	switch refusalOf(err).Code {
	case http.StatusUnauthorized, http.StatusNotFound:
		return "Telegram does not know the token; get it again from @BotFather, save it in token_file and run: supervisor reload"
	case http.StatusConflict:
		return "another program polls this bot, or it has a webhook; stop that program, or call the Bot API's deleteWebhook"
	}
	return "the service keeps trying; if it lasts, check the network and api_url"
}
