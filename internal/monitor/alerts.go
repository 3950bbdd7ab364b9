package monitor

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/broker"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight/alert"
)

const (
	// An alert is tried so many times, with a pause that triples from a second: two minutes in all.
	alertAttempts = 6
	alertTimeout  = 10 * time.Second
	// maxUnsent bounds the deliveries under way, which a receiver that is down would pile up.
	maxUnsent = 256
)

// An alarm records each burst and has the gateway tell of it. No request waits for it.
type alarm struct {
	alert.Watcher
	log    *lazyLog
	broker *broker.Broker
	redact func(string) string

	sending sync.WaitGroup
	unsent  chan struct{}
	// stopping ends the pauses between attempts.
	stopping chan struct{}

	mu     sync.Mutex
	closed bool
}

func newAlarm(log *lazyLog, redact func(string) string) *alarm {
	return &alarm{log: log, redact: redact, unsent: make(chan struct{}, maxUnsent), stopping: make(chan struct{})}
}

// observe is called as a record is written, perhaps while the log is being opened, and so
// writes nothing itself.
func (a *alarm) observe(r audit.Record) {
	for _, firing := range a.Observe(r) {
		a.mu.Lock()
		if !a.closed {
			a.sending.Go(func() { a.raise(firing) })
		}
		a.mu.Unlock()
	}
}

func (a *alarm) raise(f alert.Firing) {
	r := f.Record
	r.ID, r.Time, r.Reason = strings.ToLower(rand.Text()[:16]), time.Now().UTC(), escape.Line(a.redact(r.Reason))
	slog.Warn("alert: " + r.Reason)
	if err := a.log.Append(r); err != nil {
		slog.Error("cannot record an alert", "error", err)
	}
	machine, _ := os.Hostname() // only its name is lost
	text := fmt.Sprintf("agent-supervisor alert on %s: %.2000s. See: supervisor audit list --after %d", machine, r.Reason, f.After)
	var both sync.WaitGroup
	defer both.Wait()
	if url := f.Alert.Webhook; url != "" {
		count, _ := strconv.ParseInt(r.Detail["count"], 10, 64) // the watcher wrote it
		body := calls.AlertBody{Text: text, Event: string(r.Event), ID: r.ID, Time: r.Time, Machine: machine, Count: count, Detail: r.Detail}
		both.Go(func() {
			a.deliver(r.ID, "the webhook at "+f.Alert.WebhookHost(), func(ctx context.Context) error {
				return a.broker.PostAlert(ctx, calls.AlertPost{URL: url, Body: body})
			})
		})
	}
	if user := f.Alert.Telegram; user != 0 {
		a.deliver(r.ID, fmt.Sprint("telegram:", user), func(ctx context.Context) error { return a.broker.TellAlert(ctx, user, text) })
	}
}

func (a *alarm) deliver(id, to string, send func(context.Context) error) {
	err := fmt.Errorf("%d others wait to be sent", maxUnsent)
	select {
	case a.unsent <- struct{}{}:
		err = a.insist(send)
		<-a.unsent
	default:
	}
	if err == nil {
		return
	}
	reason := fmt.Sprintf("cannot tell %s of an alert: %v", to, err)
	slog.Error(escape.Line(a.redact(reason)))
	if err := a.log.Append(audit.Record{Event: audit.EventService, ID: id, Status: alert.Undelivered, Reason: reason}); err != nil {
		slog.Error("cannot write the audit log", "error", err)
	}
}

func (a *alarm) insist(send func(context.Context) error) error {
	for attempt, pause := 1, time.Second; ; attempt, pause = attempt+1, 3*pause {
		ctx, cancel := context.WithTimeout(context.Background(), alertTimeout)
		err := send(ctx)
		if cancel(); err == nil || attempt == alertAttempts || fault.KindOf(err) == fault.Forbidden {
			return err
		}
		select {
		case <-time.After(pause):
		case <-a.stopping:
			return err
		}
	}
}

// close waits for the attempts under way, and makes no further ones.
func (a *alarm) close() {
	a.mu.Lock()
	a.closed = true
	a.mu.Unlock()
	close(a.stopping)
	a.sending.Wait()
}
