package telegram

import (
	"context"
	"log/slog"
	"slices"
	"strings"
	"sync"

	"github.com/PaulSonOfLars/gotgbot/v2"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/gateway/channel"
	"agent-supervisor/internal/gateway/split"
)

// A request that needs more messages than this is for a terminal.
const maxPromptParts = 10

const (
	promptTitle = "Approval needed\n"
	// promptRoom is kept for the title and the outcome.
	promptRoom = 100
)

// prompts holds the requests that owners may answer, so that no button press
// reaches any other. The zero value is ready.
type prompts struct {
	mu   sync.Mutex
	open map[string]*prompt
}

// prompt's outcome is guarded by prompts.mu.
type prompt struct{ outcome string }

func (p *prompts) add(id string) *prompt {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open == nil {
		p.open = map[string]*prompt{}
	}
	p.open[id] = &prompt{outcome: "No longer waiting."}
	return p.open[id]
}

// close ends a prompt, and returns its outcome.
func (p *prompts) close(id string, ended *prompt) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.open, id)
	return ended.outcome
}

// answer settles an open prompt's request, and reports whether it still waited.
func (p *prompts) answer(id, outcome string, settle func() error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open[id] == nil || settle() != nil {
		return false
	}
	p.open[id].outcome = outcome
	return true
}

func (b *bot) isOwner(id int64) bool { return slices.Contains(b.settings.Load().Owners, id) }

// askOwners sends each owner the request in their own chat, and takes the
// buttons away once it is settled, when waiting ends.
func (b *bot) askOwners(waiting context.Context, request approval.Request, owners []int64) {
	open := b.prompts.add(request.ID)
	outcome := sync.OnceValue(func() string {
		<-waiting.Done()
		return b.prompts.close(request.ID, open)
	})
	b.running.Go(func() { outcome() })
	for _, owner := range owners {
		b.running.Go(func() {
			ctx, cancel := channel.LastWords(b.work)
			defer cancel()
			last, err := b.showRequest(ctx, waiting, owner, request)
			if err != nil {
				slog.Warn("cannot ask an owner, who must have written to the bot once", "owner", owner, "error", err)
			}
			if last == nil {
				return
			}
			ending := "\n" + outcome()
			last.html, last.plain, last.buttons = last.html+ending, last.plain+ending, nil
			b.logLoss(last.place, b.publish(ctx, last))
		})
	}
}

// showRequest returns the message with the buttons, which is sent only after
// all the rest of the request has been, or nil.
func (b *bot) showRequest(ctx, waiting context.Context, owner int64, request approval.Request) (*post, error) {
	to := place{chat: owner}
	parts := split.Text(request.Describe(), maxMessage-promptRoom, func(p split.Part) int { return units(promptPost(to, p).html) })
	if len(parts) > maxPromptParts {
		return nil, b.publish(ctx, &post{place: to, plain: "A request is too long to show here. Review it on the machine with: supervisor approvals list"})
	}
	var p *post
	for i, part := range parts {
		if waiting.Err() != nil || !b.isOwner(owner) {
			return nil, nil
		}
		if p = promptPost(to, part); i == len(parts)-1 {
			p.buttons = []gotgbot.InlineKeyboardButton{
				{Text: "Approve", CallbackData: "approve:" + request.ID},
				{Text: "Deny", CallbackData: "deny:" + request.ID},
			}
		}
		if err := b.publish(ctx, p); err != nil {
			return nil, err
		}
	}
	return p, nil
}

// promptPost shows a part verbatim, with nothing in it read as markup. A line
// that goes on ends with a mark, since Telegram would drop a final space.
func promptPost(to place, part split.Part) *post {
	text, whole := strings.CutSuffix(part.Text, "\n")
	if !whole {
		text += "…"
	}
	head := part.Label + promptTitle
	return &post{place: to, html: head + "<pre>" + htmlEscaper().Replace(text) + "</pre>", plain: head + text}
}

// pressed handles a button. Whoever has the message can press one and can send
// any data with it, so only who pressed counts.
func (b *bot) pressed(press *gotgbot.CallbackQuery) {
	sender, reply := idText(press.From.Id), ""
	if b.isOwner(press.From.Id) {
		reply = b.settle(press.Data, press.From.Id)
	} else {
		b.gate.Refuse(calls.RuleOwner, sender, "an approval button was pressed by somebody who is not an owner")
	}
	if b.pacer.overall.Allow() {
		// This only stops the button's spinner.
		b.running.Go(func() {
			_, _ = b.client.AnswerCallbackQueryWithContext(b.work, press.Id, &gotgbot.AnswerCallbackQueryOpts{Text: reply})
		})
	}
}

func (b *bot) settle(data string, owner int64) string {
	action, id, _ := strings.Cut(data, ":")
	answer, outcome := calls.OwnerAnswer{ID: id, Owner: owner, Approve: action == "approve"}, "Denied by "+idText(owner)+"."
	if answer.Approve {
		outcome = "Approved by " + idText(owner) + "."
	}
	if !b.prompts.answer(id, outcome, func() error {
		_, err := calls.Answer.Call(b.work, b.monitor, answer)
		return err
	}) {
		return "This request no longer waits."
	}
	return outcome
}
