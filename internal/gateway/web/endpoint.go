package web

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/channel"
)

// An Endpoint serves one handler on a TCP address that can change. Its methods
// are not for concurrent use.
type Endpoint struct {
	// Work is the context of its requests.
	Work    context.Context
	Handler http.Handler

	current *binding
	servers sync.WaitGroup // those that have left an address and still have requests
}

type binding struct {
	configured string
	listener   net.Listener
	server     *http.Server
}

// State says whether and where the endpoint listens.
func (e *Endpoint) State() api.ChannelState {
	if e.current == nil {
		return api.ChannelState{State: api.ChannelStopped}
	}
	return api.ChannelState{State: api.ChannelRunning, Address: e.current.listener.Addr().String()}
}

// Move claims an address, or none for "". One of commit and undo must follow.
// With the address unchanged, both leave every connection alone.
func (e *Endpoint) Move(address string) (commit, undo func(), err error) {
	old := e.current
	switch {
	case address == "":
		return e.leave, func() {}, nil
	case old != nil && old.configured == address:
		return func() {}, func() {}, nil
	}
	restore := func() {}
	if _, port, _ := net.SplitHostPort(address); old != nil && port == fmt.Sprint(old.listener.Addr().(*net.TCPAddr).Port) {
		// As from 127.0.0.1 to 0.0.0.0: the two cannot be bound at once.
		was := e.State().Address
		e.leave()
		restore = func() { e.resume(old.configured, was) }
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		restore()
		return nil, nil, fault.Errorf("cannot listen: %w", err).Hint("stop what uses that port, or set listen to another address of this machine")
	}
	commit = func() {
		e.leave()
		e.serve(address, listener)
	}
	undo = func() {
		_ = listener.Close()
		restore()
	}
	return commit, undo, nil
}

func (e *Endpoint) resume(configured, address string) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		slog.Error("cannot listen again", "error", err)
		return
	}
	e.serve(configured, listener)
}

func (e *Endpoint) serve(configured string, listener net.Listener) {
	b := &binding{configured, listener, api.NewServer(e.Work, e.Handler)}
	b.server.DisableGeneralOptionsHandler = true // it would answer without a token
	e.current = b
	go func() {
		if err := b.server.Serve(api.Limit(listener)); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			slog.Error("a channel stopped listening", "address", configured, "error", err)
		}
	}()
}

// leave frees the address at once, and lets the requests in progress finish.
func (e *Endpoint) leave() {
	b := e.current
	if b == nil {
		return
	}
	e.current = nil
	b.server.SetKeepAlivesEnabled(false)
	_ = b.listener.Close()
	e.servers.Go(func() {
		grace, cancel := channel.LastWords(e.Work)
		defer cancel()
		if errors.Is(b.server.Shutdown(grace), context.Canceled) {
			_ = b.server.Close()
		}
	})
}

// Stop leaves the address, and waits until every connection is closed.
func (e *Endpoint) Stop() {
	e.leave()
	e.servers.Wait()
}
