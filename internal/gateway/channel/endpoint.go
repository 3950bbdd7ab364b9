package channel

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/link"
)

// An Endpoint serves one handler on a port that can change. Its methods are not for
// concurrent use.
type Endpoint struct {
	// Work is the context of its requests.
	Work    context.Context
	Handler http.Handler
	// Timeout, if set, bounds reading a request and writing its answer.
	Timeout time.Duration

	current *binding
	servers sync.WaitGroup // those that have left a port and still have requests
}

type binding struct {
	id       uint64
	listener net.Listener
	server   *http.Server
}

// Address returns where the endpoint listens, or "".
func (e *Endpoint) Address() string {
	if e.current == nil {
		return ""
	}
	return e.current.listener.Addr().String()
}

// Move serves a port of the monitor's, or none for the zero Port. With the port
// unchanged it leaves every connection alone.
func (e *Endpoint) Move(port calls.Port, files link.Files) error {
	if e.current != nil && e.current.id == port.ID {
		return nil
	}
	if e.leave(); port.ID == 0 {
		return nil
	}
	listener, err := net.FileListener(files.Files[port.Index])
	if err != nil {
		return err
	}
	b := &binding{port.ID, listener, api.NewServer(e.Work, e.Handler)}
	b.server.ReadTimeout, b.server.WriteTimeout = e.Timeout, e.Timeout
	b.server.DisableGeneralOptionsHandler = true // it would answer without a token
	e.current = b
	go func() {
		// EINVAL is the monitor's closing of the port.
		err := b.server.Serve(api.Limit(listener))
		if !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) && !errors.Is(err, syscall.EINVAL) {
			slog.Error("a channel stopped listening", "address", listener.Addr(), "error", err)
		}
	}()
	return nil
}

// leave takes no more connections, and lets the requests in progress finish.
func (e *Endpoint) leave() {
	b := e.current
	if b == nil {
		return
	}
	e.current = nil
	b.server.SetKeepAlivesEnabled(false)
	_ = b.listener.Close()
	e.servers.Go(func() {
		grace, cancel := LastWords(e.Work)
		defer cancel()
		if errors.Is(b.server.Shutdown(grace), context.Canceled) {
			_ = b.server.Close()
		}
	})
}

// Stop leaves the port, and waits until every connection is closed.
func (e *Endpoint) Stop() {
	e.leave()
	e.servers.Wait()
}

// LastWords returns a context that ends a moment after work does, in which
// requests that were cancelled can still tell their senders.
func LastWords(work context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(work))
	stop := context.AfterFunc(work, func() { time.AfterFunc(3*time.Second, cancel) })
	return ctx, func() {
		stop()
		cancel()
	}
}
