// Package api holds what the socket and the HTTP channel have in common: the JSON
// of the public routes, and how requests are read and answered.
package api

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"time"
	"unicode/utf8"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/wire"
)

// A Handler serves a route. Its error becomes the response, if it has written none.
type Handler func(w http.ResponseWriter, r *http.Request) error

// Routes maps the patterns of http.ServeMux to their handlers.
type Routes map[string]Handler

// Mux serves the routes.
func (routes Routes) Mux() *http.ServeMux {
	mux := http.NewServeMux()
	for pattern, handle := range routes {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := handle(w, r); err != nil {
				WriteError(w, err)
			}
		})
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

func statusOf(err error) int {
	if known, ok := errors.AsType[*StatusError](err); ok {
		return known.Status
	}
	return cmp.Or(map[fault.Kind]int{
		fault.Invalid: http.StatusBadRequest, fault.Forbidden: http.StatusForbidden, fault.NotFound: http.StatusNotFound,
		fault.Conflict: http.StatusConflict, fault.TooLarge: http.StatusRequestEntityTooLarge, fault.Busy: http.StatusServiceUnavailable,
	}[fault.KindOf(err)], http.StatusInternalServerError)
}

// WriteError answers with an error, under the status of its kind.
func WriteError(w http.ResponseWriter, err error) {
	if fault.KindOf(err) == fault.Withheld {
		http.NotFound(w, nil)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(statusOf(err))
	_ = json.NewEncoder(w).Encode(wire.Error{Error: wire.ProblemOf(err)})
}

// MaxBody is the size of the largest request body, chat completions aside.
const MaxBody = 4 << 20

const bodyTimeout = 30 * time.Second

// ReadJSON decodes a request's body, in which an unknown key is an error.
func ReadJSON[T any](w http.ResponseWriter, r *http.Request) (T, error) {
	return readJSON[T](w, r, MaxBody, "send less at once")
}

func readJSON[T any](w http.ResponseWriter, r *http.Request, limit config.Size, remedy string) (T, error) {
	var body T
	control := http.NewResponseController(w)
	_ = control.SetReadDeadline(time.Now().Add(bodyTimeout))
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, int64(limit)))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return body, fault.TooLarge.Of(fault.Errorf("the request is over %v", limit).Hint(remedy))
	}
	if err == nil {
		_ = control.SetReadDeadline(time.Time{})
		err = decodeStrictly(data, &body)
	}
	if err != nil {
		return body, fault.Invalid.Of(fault.Errorf("cannot read the request: %w", err).Hint("send one JSON object, in UTF-8, with this route's keys"))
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

// WriteJSON answers with one object. A client that is gone is no error.
func WriteJSON[T any](w http.ResponseWriter, value T) error {
	return writeLines(w, "application/json", value)
}

// WriteList answers with JSON Lines.
func WriteList[T any](w http.ResponseWriter, values []T) error {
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

// Health answers GET /v1/health.
func Health(w http.ResponseWriter, _ *http.Request) error {
	return WriteJSON(w, struct {
		Status string `json:"status"`
	}{"ok"})
}
