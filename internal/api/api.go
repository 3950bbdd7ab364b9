// Package api is the JSON API. The socket, the HTTP channel and a CLI with no
// service all serve the same handlers, and differ only in who they say asks.
package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"
	"unicode/utf8"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/chat"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/wire"
)

// API holds what the handlers work on.
type API struct {
	Pipeline  *core.Pipeline
	Log       core.Recorder
	Store     *store.Store
	Chat      *chat.Chat
	Approvals *approval.Queue
	Version   string
	// Daemon is the running service, or nil in a CLI that works alone.
	Daemon Daemon
}

// Config returns the configuration in force.
func (a *API) Config() *config.Config { return a.Pipeline.Config() }

// A handler's error becomes the response, if it has written none.
type handler func(a *API, w http.ResponseWriter, r *http.Request) error

type access int

const (
	// operator routes are absent from every channel but the socket, so that
	// access control never travels over a channel that it controls.
	operator access = iota
	anyChannel
)

type route struct {
	pattern string
	access  access
	handle  handler
}

// routes is filled by the file that holds each handler.
var routes []route

// OperatorHandler serves every route. It is for the socket alone.
func (a *API) OperatorHandler() http.Handler { return a.mux(operator) }

// ChannelHandler serves the routes that any channel may offer.
func (a *API) ChannelHandler() http.Handler { return a.mux(anyChannel) }

func (a *API) mux(least access) *http.ServeMux {
	mux := http.NewServeMux()
	for _, route := range routes {
		if route.access >= least {
			mux.HandleFunc(route.pattern, func(w http.ResponseWriter, r *http.Request) {
				if err := route.handle(a, w, r); err != nil {
					WriteError(w, err)
				}
			})
		}
	}
	return mux
}

// A StatusError is an error with the HTTP status that reports it.
type StatusError struct {
	Status int
	Err    error
}

func (e *StatusError) Error() string { return e.Err.Error() }
func (e *StatusError) Unwrap() error { return e.Err }

func badRequest(err error) error { return &StatusError{http.StatusBadRequest, err} }

// errNoRoute is answered exactly as a path that does not exist.
var errNoRoute = errors.New("no such route")

// WriteError answers with an error: a StatusError's status, or else 500.
func WriteError(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	if errors.Is(err, errNoRoute) {
		http.NotFound(w, nil)
		return
	}
	if known, ok := errors.AsType[*StatusError](err); ok {
		status = known.Status
	} else if _, ok := errors.AsType[*core.LimitError](err); ok {
		status = http.StatusServiceUnavailable
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(wire.Error{Error: wire.Problem{Message: err.Error()}})
}

// MaxBody is the size of the largest request body.
const MaxBody = 4 << 20

const bodyTimeout = 30 * time.Second

// readJSON decodes a request's body, in which an unknown key is an error.
func readJSON[T any](w http.ResponseWriter, r *http.Request) (T, error) {
	var body T
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, MaxBody))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return body, &StatusError{http.StatusRequestEntityTooLarge, fault.Errorf("the request is over %v", config.Size(MaxBody)).
			Hint("send less at once")}
	}
	if err == nil {
		_ = control.SetReadDeadline(time.Time{})
		err = decodeStrictly(data, &body)
	}
	if err != nil {
		return body, badRequest(fault.Errorf("cannot read the request: %w", err).Hint("send one JSON object, in UTF-8, with this route's keys"))
	}
	return body, nil
}

func decodeStrictly[T any](data []byte, into *T) error {
	// The decoder would replace such bytes, and a different command would run.
	if !utf8.Valid(data) {
		return errors.New("it is not UTF-8")
	}
	decoder := json.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff"))))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return errors.New("more follows the object")
	}
	return nil
}

// writeJSON answers with one object. A client that is gone is no error.
func writeJSON[T any](w http.ResponseWriter, value T) error {
	return writeLines(w, "application/json", value)
}

// writeList answers with JSON Lines.
func writeList[T any](w http.ResponseWriter, values []T) error {
	return writeLines(w, "application/x-ndjson", values...)
}

func writeLines[T any](w http.ResponseWriter, contentType string, values ...T) error {
	w.Header().Set("Content-Type", contentType)
	control := http.NewResponseController(w)
	_ = control.SetWriteDeadline(time.Now().Add(wire.WriteTimeout))
	encoder := json.NewEncoder(w)
	for _, value := range values {
		if err := encoder.Encode(value); err != nil {
			panic(http.ErrAbortHandler)
		}
	}
	return nil
}

// Peer is who sent a request, as its channel vouches.
type Peer struct{ Channel, Sender string }

type peerKey struct{}

// WithPeer marks a context with the peer whose requests it serves.
func WithPeer(ctx context.Context, peer Peer) context.Context {
	return context.WithValue(ctx, peerKey{}, peer)
}

func peerOf(r *http.Request) Peer {
	peer, _ := r.Context().Value(peerKey{}).(Peer)
	return peer
}

func (p Peer) String() string { return p.Channel + ":" + p.Sender }

// caller is the identity under which an operator's own actions are recorded.
func (p Peer) caller() who.Caller {
	return who.Caller{Channel: p.Channel, Sender: p.Sender, Trust: who.HostTrust}
}
