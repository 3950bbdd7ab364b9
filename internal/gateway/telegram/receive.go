package telegram

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/channel"
	"agent-supervisor/internal/who"
)

const help = "Send me a message or a file. /new starts a new conversation, and /stop stops the current task."

var errStopped = errors.New("stopped")

func idText(id int64) string { return strconv.FormatInt(id, 10) }

// receive passes a message through the gates. It waits for neither the model
// nor Telegram, so that no sender holds up another.
func (b *bot) receive(m message) {
	sender, settings := idText(m.sender), b.settings.Load()
	switch {
	case strings.TrimSpace(m.text) == "" && m.files == nil:
		return // a sticker, or news of the group
	case !b.admits(m.sender):
		b.gate.Refuse(calls.RuleSender, sender, "the sender is neither allowed nor paired")
		if settings.Unknown == config.UnknownPair && !m.group && m.sender != 0 {
			b.offerPairing(m)
		}
		return
	case !m.addressed:
		b.gate.Refuse(calls.RuleMention, sender, "the message is not addressed to the bot")
		return
	case m.command == "/stop" && b.queues.stop(m.conversation):
		b.gate.Count() // Stopping works even over the rate limit.
		return
	case m.old():
		b.refuseOld(m)
		return
	}
	if refusal := b.gate.Rate(settings.Gates, sender); refusal != nil {
		if refusal.First {
			b.notify(m.place, refusal.Error())
		}
		return
	}
	if slices.ContainsFunc(m.files, func(f file) bool { return f.size > core.MaxAttachment }) {
		b.gate.Refuse(calls.RuleSize, sender, tooLarge().Error())
		b.notify(m.place, tooLarge().Error())
	} else if err := b.gate.Size(settings.Gates, sender, m.text); err != nil {
		b.notify(m.place, err.Error())
	} else {
		b.dispatch(m)
	}
}

// admits reports whether a sender is let in now.
func (b *bot) admits(sender int64) bool {
	admitted, err := calls.Admits.Call(context.WithoutCancel(b.work), b.monitor, sender)
	return admitted && err == nil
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
	// The monitor logs why there is no code.
	if code, _ := calls.Pair.Call(b.work, b.monitor, calls.Stranger{ID: m.sender, Name: m.name}); code != "" {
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
	limit := b.settings.Load().MaxQueue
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
		b.gate.Refuse(calls.RuleRate, idText(m.sender), reason)
		b.notify(m.place, fault.Join(reason, "wait for the answers, or send /stop"))
	}
}

func (m message) claim() core.Claim {
	return core.Claim{Caller: who.Caller{Channel: config.ChannelTelegram, Sender: idText(m.sender), Session: m.session(), Group: m.group}}
}

func (b *bot) reset(ctx context.Context, m message) {
	ctx, pass, err := channel.Admit(ctx, b.monitor, m.claim(), nil)
	if err == nil {
		defer pass.Close()
		err = pass.Reset(ctx)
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
	var files []api.Attachment
	for _, f := range m.files {
		file, err := b.download(ctx, f)
		if err != nil {
			return "", err
		}
		files = append(files, file)
	}
	ctx, pass, err := channel.Admit(ctx, b.monitor, m.claim(), func() {
		if !b.isOwner(m.chat) {
			draft.write("\n\nWaiting for approval.\n\n")
		}
	})
	if err != nil {
		return "", err
	}
	defer pass.Close()
	answer, err := pass.Ask(ctx, api.Task{Text: m.text, Files: files, Untrusted: m.forwarded}, func(e api.Event) {
		if e.Kind == api.EventText {
			draft.write(e.Text)
		}
	})
	return answer.Answer, err
}
