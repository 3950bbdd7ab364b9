package telegram

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Telegram takes about one message a second in a chat, 20 a minute in a group,
// and 30 a second in all. Edits count.
const (
	chatGap   = time.Second
	groupGap  = 3 * time.Second
	perSecond = 25
)

// A pacer keeps a bot's calls within Telegram's limits.
type pacer struct {
	overall *rate.Limiter

	mu    sync.Mutex
	lanes map[int64]*lane
}

type lane struct {
	users int           // guarded by pacer.mu
	turn  chan struct{} // full while a call owns next
	next  time.Time
}

func newPacer() *pacer {
	return &pacer{overall: rate.NewLimiter(perSecond, 5), lanes: map[int64]*lane{}}
}

func (p *pacer) enter(chat int64) (l *lane, leave func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.lanes, func(_ int64, l *lane) bool { return l.users == 0 && time.Now().After(l.next) })
	if l = p.lanes[chat]; l == nil {
		l = &lane{turn: make(chan struct{}, 1)}
		p.lanes[chat] = l
	}
	l.users++
	return l, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		l.users--
	}
}

// run makes a call, and sets when the next may follow.
func (l *lane) run(chat int64, call func() error) error {
	err := call()
	gap := chatGap
	if chat < 0 {
		gap = groupGap
	}
	l.next = time.Now().Add(max(gap, retryAfter(refusalOf(err))))
	return err
}

// try makes a call that may be dropped, if the chat has room for it now.
func (p *pacer) try(chat int64, call func() error) (made bool) {
	l, leave := p.enter(chat)
	defer leave()
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
		return time.Now().After(l.next) && p.overall.Allow() && l.run(chat, call) == nil
	default:
		return false
	}
}

// insist makes a call in its turn, and repeats it until it succeeds, Telegram
// refuses it for good, or ctx ends.
func (p *pacer) insist(ctx context.Context, chat int64, call func() error) error {
	l, leave := p.enter(chat)
	defer leave()
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	var last error
	for failures := 0; ; failures++ {
		if err := sleepUntil(ctx, l.next); err != nil {
			return errors.Join(last, err)
		}
		if err := p.overall.Wait(ctx); err != nil {
			return errors.Join(last, err)
		}
		last = l.run(chat, call)
		switch code := refusalOf(last).Code; {
		case code == http.StatusTooManyRequests:
		case last == nil || code/100 == 4:
			return last
		default:
			l.next = l.next.Add(backoff(failures) - time.Second)
		}
	}
}
