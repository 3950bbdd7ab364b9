package telegram

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/PaulSonOfLars/gotgbot/v2"

	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/gateway/channel"
)

// patience is how long one message is tried while Telegram is busy or away.
const patience = time.Hour

// A post is a message to send, or the new content of the one with its id.
type post struct {
	place
	id int64
	// html is sent if it is set, and plain if Telegram will not take that.
	html, plain string
	buttons     []gotgbot.InlineKeyboardButton
}

// call makes one attempt at a post, and notes the message's id in it.
func (b *bot) call(ctx context.Context, p *post) error {
	text, mode := p.plain, ""
	if p.html != "" {
		text, mode = p.html, gotgbot.ParseModeHTML
	}
	// For a preview Telegram would fetch the link, with whatever the model put in it.
	noPreview := &gotgbot.LinkPreviewOptions{IsDisabled: true}
	if p.id != 0 { // an edit that gives no buttons removes them
		_, _, err := b.client.EditMessageTextWithContext(ctx, &gotgbot.EditMessageTextOpts{
			ChatId: p.chat, MessageId: p.id, Text: text, ParseMode: mode, LinkPreviewOptions: noPreview,
		})
		if strings.Contains(refusalOf(err).Description, "message is not modified") {
			return nil
		}
		return err
	}
	options := &gotgbot.SendMessageOpts{MessageThreadId: p.topic, ParseMode: mode, LinkPreviewOptions: noPreview}
	if p.buttons != nil {
		options.ReplyMarkup = gotgbot.InlineKeyboardMarkup{InlineKeyboard: [][]gotgbot.InlineKeyboardButton{p.buttons}}
	}
	sent, err := b.client.SendMessageWithContext(ctx, p.chat, text, options)
	if err == nil {
		p.id = sent.MessageId
	}
	return err
}

// publish gets a post through if there is any way to: in the supergroup that its
// group became, without its markup, or as a new message in place of an edit.
func (b *bot) publish(ctx context.Context, p *post) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for moved := false; ; {
		err := b.pacer.insist(ctx, p.chat, func() error { return b.call(ctx, p) })
		switch refusal := refusalOf(err); {
		case refusal.Code != http.StatusBadRequest:
			return err
		case refusal.ResponseParams.MigrateToChatId != 0 && !moved:
			p.chat, p.id, moved = refusal.ResponseParams.MigrateToChatId, 0, true
		case p.html != "":
			p.html = ""
		case p.id != 0:
			p.id = 0
		default:
			return err
		}
	}
}

// deliver sends a reply. Its first part replaces the message with the id over,
// unless that is 0.
func (b *bot) deliver(to place, over int64, text string) error {
	ctx, cancel := channel.LastWords(b.work)
	defer cancel()
	for _, part := range replyParts(cmp.Or(strings.TrimSpace(escape.Text(text)), "(no answer)")) {
		p := post{place: to, id: over, html: render(part.String()), plain: part.String()}
		if err := b.publish(ctx, &p); err != nil {
			return err
		}
		to, over = p.place, 0
	}
	return nil
}

// notify sends a short notice in the background.
func (b *bot) notify(to place, text string) {
	b.running.Go(func() { b.logLoss(to, b.deliver(to, 0, text)) })
}

func (b *bot) logLoss(to place, err error) {
	if err != nil {
		slog.Warn("cannot send a message to Telegram", "chat", to.chat, "error", err)
	}
}
