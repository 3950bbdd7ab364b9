package channel

import (
	"context"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
)

// An Adapter runs one channel for the life of the service, whether it is on or
// off. Only one goroutine at a time calls these methods.
type Adapter interface {
	// Prepare does everything that can fail in following a configuration.
	Prepare(*config.Config) (Change, error)
	State() api.ChannelState
	// Stop takes no new messages, and waits for those in progress.
	Stop()
}

// A Change has been prepared. Exactly one of its functions is then called.
type Change struct{ Commit, Undo func() }

// LastWords returns a context that ends a moment after work does, in which
// requests that were cancelled can still tell their senders.
func LastWords(work context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(work))
	stop := context.AfterFunc(work, func() { time.AfterFunc(4*time.Second, cancel) })
	return ctx, func() {
		stop()
		cancel()
	}
}
