package telegram

import (
	"strings"
	"sync"
	"time"

	"github.com/PaulSonOfLars/gotgbot/v2"

	"agent-supervisor/internal/escape"
)

const (
	draftTick = 250 * time.Millisecond
	// Telegram shows "typing" for five seconds.
	typingDelay, typingGap = time.Second, 4 * time.Second
)

// A draft shows a reply as it is written, by editing one message. Any of its
// calls may be dropped.
type draft struct {
	bot     *bot
	post    post
	done    chan struct{}
	showing sync.WaitGroup

	mu   sync.Mutex
	text strings.Builder
}

func (b *bot) newDraft(to place) *draft {
	d := &draft{bot: b, post: post{place: to}, done: make(chan struct{})}
	d.showing.Go(d.show)
	return d
}

func (d *draft) write(text string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.text.WriteString(text)
}

func (d *draft) said() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return strings.TrimSpace(d.text.String())
}

// close returns what was written, and the id of the message that shows some of
// it, or 0.
func (d *draft) close() (said string, shown int64) {
	close(d.done)
	d.showing.Wait()
	return d.said(), d.post.id
}

func (d *draft) show() {
	b, shown, nextTyping := d.bot, "", time.Now().Add(typingDelay)
	for tick := time.Tick(draftTick); ; {
		select {
		case <-d.done:
			return
		case <-tick:
		}
		switch text := d.said(); {
		case text != shown:
			if b.pacer.try(d.post.chat, func() error { return d.preview(text) }) {
				shown = text
			}
		case text == "" && time.Now().After(nextTyping) && b.pacer.overall.Allow():
			nextTyping = time.Now().Add(typingGap)
			_, _ = b.client.SendChatActionWithContext(b.work, d.post.chat, "typing", &gotgbot.SendChatActionOpts{
				MessageThreadId: d.post.topic, RequestOpts: &gotgbot.RequestOpts{Timeout: typingGap},
			})
		}
	}
}

// preview shows the newest part of the text.
func (d *draft) preview(text string) error {
	parts := replyParts(escape.Text(text))
	last := parts[len(parts)-1]
	last.Label = ""
	d.post.html = render(last.String()) + cursor
	return d.bot.call(d.bot.work, &d.post)
}
