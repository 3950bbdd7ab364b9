package broker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

var (
	errTelegramOff = fault.Forbidden.Of(errors.New("the Telegram channel is off"))
	errShutOut     = errors.New("the sender is no longer let in")
)

// admits reports whether a Telegram user is let in now. With the store unreadable,
// only those in the configuration are.
func (c *channels) admits(ctx context.Context, id int64) (bool, error) {
	table := c.config().Channels.Telegram
	if table == nil || slices.Contains(table.Allow, id) || c.config().PersonOf(telegramUser(id)).Name != "" {
		return table != nil, nil
	}
	paired, err := c.store.Paired(ctx, config.ChannelTelegram, strconv.FormatInt(id, 10))
	if err != nil {
		c.storeErrors.Do(func() { slog.Error("cannot read the pairings, so no paired sender gets in", "error", err) })
	}
	return paired && err == nil, nil
}

// admitsSender takes one spelling of an id, or another would slip past its route.
func (c *channels) admitsSender(ctx context.Context, sender string) bool {
	id, _ := strconv.ParseInt(sender, 10, 64)
	admitted, _ := c.admits(ctx, id)
	return admitted && strconv.FormatInt(id, 10) == sender
}

// SenderChanged follows an operator's decision on a pairing.
func (b *Broker) SenderChanged(ctx context.Context, sender string, approved bool) {
	c := b.channels
	c.revoke(func(caller who.Caller) error { return c.shutOut(ctx, caller) })
	id, _ := strconv.ParseInt(sender, 10, 64)
	if line, err := c.worker.Line(ctx); err == nil {
		_, _ = calls.SenderChanged.Call(ctx, line, calls.Sender{ID: id, Approved: approved}) // only a greeting, or "Stopped.", is lost
	}
}

func (c *channels) shutOut(ctx context.Context, caller who.Caller) error {
	if caller.Channel == config.ChannelTelegram && !c.admitsSender(context.WithoutCancel(ctx), caller.Sender) {
		return errShutOut
	}
	return nil
}

func (c *channels) pair(ctx context.Context, stranger calls.Stranger) (string, error) {
	table := c.config().Channels.Telegram
	if table == nil || table.Unknown != config.UnknownPair {
		return "", nil
	}
	sender, name := strconv.FormatInt(stranger.ID, 10), fmt.Sprintf("%.200s", stranger.Name)
	code, err := c.store.RequestPairing(ctx, config.ChannelTelegram, sender, table.PairingTimeout.Duration)
	if err == nil {
		err = c.log.Append(audit.Record{
			Event: audit.EventPairing, ID: code, Channel: config.ChannelTelegram, Sender: sender, Status: string(store.PairingWaiting),
			Reason: "approve it with: supervisor pairing approve " + code, Detail: map[string]string{"name": name},
		})
	}
	switch {
	case errors.Is(err, store.ErrAlreadyAsked):
	case err != nil:
		c.pairingErrors.Do(func() {
			slog.Warn("a sender got no pairing code", "sender", sender, "error", err, "see", "supervisor pairing list, clear and allow")
		})
	default:
		slog.Info("a sender asks to be paired", "channel", config.ChannelTelegram, "sender", sender, "name", name, "approve", "supervisor pairing approve "+code)
		return code, nil
	}
	return "", nil
}

func positionKey(bot int64) string { return fmt.Sprint("telegram/offset/", bot) }

func (c *channels) loadPosition(ctx context.Context, bot int64) (position calls.Position, _ error) {
	value, err := c.store.Get(ctx, positionKey(bot))
	if errors.Is(err, store.ErrNotFound) {
		return position, nil
	} else if err != nil {
		return position, err
	}
	err = json.Unmarshal(value, &position)
	return position, err
}

func (c *channels) savePosition(ctx context.Context, p calls.BotPosition) (calls.None, error) {
	value, err := json.Marshal(p.Position)
	if err != nil {
		return calls.None{}, err
	}
	if c.config().Channels.Telegram == nil {
		return calls.None{}, errTelegramOff
	}
	return calls.None{}, c.store.Set(ctx, positionKey(p.Bot), value)
}

// askOwners shows a request on Telegram while it waits, again if the gateway restarts.
func (c *channels) askOwners(waiting context.Context, request approval.Request) {
	if c.config().Channels.Telegram == nil {
		return
	}
	c.offered.Store(request.ID, true)
	defer c.offered.Delete(request.ID)
	for waiting.Err() == nil {
		if line, err := c.worker.Line(waiting); err == nil {
			cfg := c.config()
			to := slices.DeleteFunc(answerers(cfg), func(id int64) bool { return mayAnswer(cfg, telegramUser(id), request, approval.Once) != nil })
			_, _ = calls.AskOwners.Call(waiting, line, calls.OwnerQuestion{Request: request, To: to}) // the socket can answer all the same
		}
		select {
		case <-waiting.Done():
		case <-time.After(time.Second):
		}
	}
}

// answer takes an owner's word, once, and only on a request whose route gives owners a say.
func (c *channels) answer(_ context.Context, a calls.OwnerAnswer) (none calls.None, _ error) {
	owner := strconv.FormatInt(a.Owner, 10)
	_, offered := c.offered.Load(a.ID)
	if !slices.Contains(answerers(c.config()), a.Owner) || !offered {
		err := fmt.Errorf("%s was not asked about %.64q", owner, a.ID)
		c.tallies[tallyGateway].Refuse(ruleClaim, "", err.Error())
		return none, fault.Forbidden.Of(err)
	}
	answer := approval.Answer{By: config.ChannelTelegram + ":" + owner, Via: approval.ViaTelegram}
	if a.Approve {
		answer.Choice = approval.Once
	}
	if err := c.MayAnswer(telegramUser(a.Owner), a.ID, answer.Choice); err != nil {
		return none, err
	}
	return none, c.Approvals.Answer(a.ID, answer)
}
