// Package gateway holds the processes that read what comes from a network: the
// channels, the model loop and the console. They hold no authority. All that they can
// do on the machine is listed in package calls, and checked by the monitor.
package gateway

import (
	"context"
	"errors"
	"sync"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/gateway/console"
	"agent-supervisor/internal/gateway/e2b"
	"agent-supervisor/internal/gateway/telegram"
	"agent-supervisor/internal/gateway/web"
	"agent-supervisor/internal/gateway/webhook"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/worker"
)

// Channels is the process that runs the channels, and the model loop for their tasks.
func Channels() worker.Role { return worker.Role{Name: "gateway", Run: runChannels} }

// Model is the process that runs the model loop for the socket's tasks.
func Model() worker.Role { return worker.Role{Name: "model", Run: runModel} }

// Console is the process that serves the console.
func Console() worker.Role { return worker.Role{Name: "console", Run: console.Run} }

// An adapter runs one channel, whether it is on or off. Only one goroutine at a time
// calls it.
type adapter interface {
	Configure(calls.Settings) error
	// Stop takes no new messages, and waits for those in progress.
	Stop()
}

type channels struct {
	telegram *telegram.Channel
	abort    context.CancelCauseFunc

	mu       sync.Mutex
	adapters []adapter
}

func runChannels(monitor *link.Line) {
	work, abort := context.WithCancelCause(context.Background())
	defer abort(nil)
	c := &channels{telegram: telegram.New(work, monitor), abort: abort}
	c.adapters = []adapter{web.New(work, monitor), c.telegram, webhook.New(work, monitor, c.telegram.Send), e2b.New(work, monitor)}
	monitor.Serve(context.Background(), worker.Ping(), calls.Configure.Handler(c.configure), calls.Drain.Handler(c.drain), calls.UseProxy.Handler(useProxy),
		calls.TelegramState.Handler(func(context.Context, calls.None) (api.ChannelState, error) { return c.telegram.State(), nil }),
		calls.DescribeBot.Handler(telegram.Describe), calls.PostAlert.Handler(postAlert), calls.TellAlert.Handler(telegram.TellAlert),
		calls.AskOwners.Handler(func(waiting context.Context, question calls.OwnerQuestion) (calls.None, error) {
			c.telegram.AskOwners(waiting, question.Request, question.To)
			<-waiting.Done()
			return calls.None{}, nil
		}),
		calls.SenderChanged.Handler(func(_ context.Context, sender calls.Sender) (calls.None, error) {
			c.telegram.SenderChanged(sender.ID, sender.Approved)
			return calls.None{}, nil
		}))
}

func (c *channels) configure(_ context.Context, s calls.Settings) (_ calls.None, err error) {
	defer s.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, a := range c.adapters {
		err = errors.Join(err, a.Configure(s))
	}
	return calls.None{}, err
}

func (c *channels) drain(ctx context.Context, _ calls.None) (calls.None, error) {
	defer context.AfterFunc(ctx, func() { c.abort(context.Cause(ctx)) })()
	c.mu.Lock()
	defer c.mu.Unlock()
	var stopping sync.WaitGroup
	for _, a := range c.adapters {
		stopping.Go(a.Stop)
	}
	stopping.Wait()
	return calls.None{}, nil
}
