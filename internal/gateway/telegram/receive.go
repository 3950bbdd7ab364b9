package telegram

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"github.com/PaulSonOfLars/gotgbot/v2"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/channel"
	"agent-supervisor/internal/gateway/chat"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

const help = "Send me a message or a file. /new starts a new conversation, and /stop stops the current task."

var errStopped = errors.New("stopped")

func idText(id int64) string { return strconv.FormatInt(id, 10) }

// receive passes a message through the gates. It waits for neither the model
// nor Telegram, so that no sender holds up another.
func (b *bot) receive(raw *gotgbot.Message) {
	m, settings := normalize(raw, b.self), b.settings.Load()
	sender := idText(m.sender)
	switch {
	case strings.TrimSpace(m.text) == "" && m.file == nil:
		return // a sticker, or news of the group
	case !b.admits(m.sender):
		b.gate.Refuse(channel.RuleSender, sender, "the sender is neither allowed nor paired")
		if settings.Unknown == config.UnknownPair && !m.group && m.sender != 0 {
			b.offerPairing(m)
		}
		return
	case !m.addressed:
		b.gate.Refuse(channel.RuleMention, sender, "the message is not addressed to the bot")
		return
	case m.command == "/stop" && b.queues.stop(m.conversation):
		b.gate.Count() // Stopping works even over the rate limit.
		return
	}
	if refusal := b.gate.Rate(settings.Gates, sender); refusal != nil {
		if refusal.First {
			b.notify(m.place, refusal.Error())
		}
		return
	}
	if m.file != nil && m.file.size > core.MaxAttachment {
		b.gate.Refuse(channel.RuleSize, sender, tooLarge().Error())
		b.notify(m.place, tooLarge().Error())
	} else if err := b.gate.Size(settings.Gates, sender, m.text); err != nil {
		b.notify(m.place, err.Error())
	} else {
		b.dispatch(m)
	}
}

// admits reports whether a sender is let in now. With the store unreadable,
// only those in the configuration are.
func (b *bot) admits(sender int64) bool {
	if slices.Contains(b.settings.Load().Allow, sender) {
		return true
	}
	paired, err := b.api.Store.Paired(b.work, config.ChannelTelegram, idText(sender))
	if err != nil {
		b.storeErrors.Do(func() { slog.Error("cannot read the pairings, so no paired sender gets in", "error", err) })
	}
	return paired && err == nil
}

// evict stops the tasks of the senders who are no longer let in.
func (b *bot) evict() {
	for _, c := range b.queues.active() {
		if !b.admits(c.sender) {
			b.queues.stop(c)
		}
	}
}

func (b *bot) offerPairing(m message) {
	sender := idText(m.sender)
	code, err := b.api.Store.RequestPairing(b.work, config.ChannelTelegram, sender, b.settings.Load().PairingTimeout.Duration)
	if err == nil {
		err = b.api.Log.Append(audit.Record{
			Event: audit.EventPairing, ID: code, Channel: config.ChannelTelegram, Sender: sender, Status: string(store.PairingWaiting),
			Reason: "approve it with: supervisor pairing approve " + code, Detail: map[string]string{"name": m.name},
		})
	}
	switch {
	case errors.Is(err, store.ErrAlreadyAsked):
	case err != nil:
		b.pairingErrors.Do(func() {
			slog.Warn("a sender got no pairing code", "sender", sender, "error", err, "see", "supervisor pairing list, clear and allow")
		})
	default:
		slog.Info("a sender asks to be paired", "channel", config.ChannelTelegram, "sender", sender, "name", m.name, "approve", "supervisor pairing approve "+code)
		b.notify(m.place, fmt.Sprintf("Your pairing code is `%s`. Give it to the person who runs this bot.", code))
	}
}

func (b *bot) dispatch(m message) {
	task := b.answer
	switch m.command {
	case "/start", "/help":
		b.notify(m.place, help)
		return
	case "/stop":
		b.notify(m.place, "Nothing is running.")
		return
	case "/new":
		b.queues.stop(m.conversation)
		task = b.reset
	}
	limit := b.api.Config().Service.MaxQueue
	work, full := b.queues.add(b.tasks, m.conversation, limit, func(ctx context.Context) {
		// The sender may have been shut out while the message waited.
		if b.admits(m.sender) {
			task(ctx, m)
		}
	})
	if work != nil {
		b.running.Go(work)
	} else if full {
		reason := fmt.Sprintf("%d messages already wait (service.max_queue)", limit)
		b.gate.Refuse(channel.RuleRate, idText(m.sender), reason)
		b.notify(m.place, fault.Join(reason, "wait for the answers, or send /stop"))
	}
}

func (m message) origin() who.Caller {
	return who.Caller{Channel: config.ChannelTelegram, Sender: idText(m.sender), Group: m.group}
}

func (m message) caller(grant config.Grant) who.Caller {
	return who.Caller{Agent: grant.Agent, Channel: config.ChannelTelegram, Sender: idText(m.sender), Session: m.session(), Trust: grant.Trust}
}

func (b *bot) reset(ctx context.Context, m message) {
	ctx, grant, done, err := b.api.Pipeline.Grant(ctx, m.origin())
	if err == nil {
		defer done()
		err = b.api.Chat.Reset(ctx, m.caller(grant))
	}
	text := "Started a new conversation."
	if err != nil {
		text = err.Error()
	}
	b.logLoss(m.place, b.deliver(m.place, 0, text))
}

func (b *bot) answer(ctx context.Context, m message) {
	draft := b.newDraft(m.place)
	text, err := b.ask(ctx, m, draft)
	said, shown := draft.close()
	switch {
	case err == nil:
	case errors.Is(context.Cause(ctx), errStopped):
		text = said + "\n\nStopped."
	case errors.Is(err, chat.ErrDeclined):
		text = err.Error()
	default:
		slog.Warn("a task failed", "channel", config.ChannelTelegram, "sender", m.sender, "error", err)
		text = "Failed: " + err.Error()
	}
	if !b.admits(m.sender) {
		if shown == 0 {
			return
		}
		text = "Stopped." // and not the rest of the reply, but the cursor must go
	}
	b.logLoss(m.place, b.deliver(m.place, shown, text))
}

func (b *bot) ask(ctx context.Context, m message, draft *draft) (string, error) {
	var files []chat.Attachment
	if m.file != nil {
		file, err := b.download(ctx, *m.file)
		if err != nil {
			return "", err
		}
		files = append(files, file)
	}
	ctx, grant, done, err := b.api.Pipeline.Grant(ctx, m.origin())
	if err != nil {
		return "", err
	}
	defer done()
	approver := b.api.Queued(grant, func(context.Context, approval.Request) {
		if !b.isOwner(m.chat) {
			draft.write("\n\nWaiting for approval.\n\n")
		}
	})
	return b.api.Chat.Ask(ctx, chat.Request{
		Caller: m.caller(grant), Tools: grant.Tools, Approver: approver, Text: m.text, Files: files, Untrusted: m.forwarded, OnText: draft.write,
	})
}
