// Package stream is the client's end of a two-way stream. It does without
// net/http, whose start-up would cost more than a short command does.
package stream

import (
	"context"
	"encoding/json"
	"errors"
	"io"

	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/wire"
)

// maxFrame leaves room for an approval that shows the largest write_file.
const maxFrame = 32 << 20

// ErrDetach is the error with which a stream's input leaves its process running.
var ErrDetach = errors.New("detach")

// Handlers takes what the service sends during a stream. Any may be nil.
type Handlers struct {
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Notice         func(text string)
	Event          func(event json.RawMessage) error
	// Approve asks a person. Its context ends with the stream, or when the
	// question is withdrawn.
	Approve func(ctx context.Context, request approval.Request) approval.Choice
	// Resize carries the sizes that the client's terminal takes.
	Resize <-chan wire.Size
	// Sent is called once the request is on its way, and before any of the others.
	Sent func()
}

// Post sends a request as a two-way stream and returns its result. Ending ctx
// cancels the work in the service.
func Post[Out, In any](ctx context.Context, dial Dial, path string, in In, h Handlers) (Out, error) {
	var out Out
	request, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	socket, err := dial()
	if err != nil {
		return out, err
	}
	defer socket.Close()
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	if err := send(socket, path, request); err != nil {
		return out, err
	}
	if h.Sent != nil {
		h.Sent()
	}
	// The first decoding of a type is slow, so it is done while the service works.
	_, _ = json.Unmarshal([]byte("{}"), new(wire.Frame)), json.Unmarshal([]byte("{}"), new(Out))
	frames, err := upgraded(ctx, socket, path)
	if err != nil {
		return out, err
	}
	conn := wire.NewConn(socket, frames, maxFrame)
	open, done := context.WithCancel(ctx)
	defer done()
	if h.Resize != nil {
		go h.sendSizes(open, conn)
	}
	// The service has one question open at a time.
	withdraw := func() {}
	for {
		frame, err := conn.Receive()
		switch {
		case err != nil:
			return out, Lost(ctx, err)
		case frame.Error != "":
			return out, errors.New(frame.Error)
		case frame.Result != nil:
			return out, json.Unmarshal(frame.Result, &out)
		case frame.Withdrawn != "":
			withdraw()
		case frame.Approval != nil:
			withdraw = h.ask(open, conn, *frame.Approval)
		}
		if err := h.handle(conn, frame); err != nil {
			return out, err
		}
	}
}

// handle, like ask, waits in a goroutine, so that output and the end of the
// stream still get through. Both ignore a failed send, which Receive meets too.
func (h Handlers) handle(conn *wire.Conn, frame wire.Frame) (err error) {
	switch {
	case frame.Stdout != nil && h.Stdout != nil:
		_, err = h.Stdout.Write(frame.Stdout)
	case frame.Stderr != nil && h.Stderr != nil:
		_, err = h.Stderr.Write(frame.Stderr)
	case frame.Notice != "" && h.Notice != nil:
		h.Notice(frame.Notice)
	case frame.Event != nil && h.Event != nil:
		err = h.Event(frame.Event)
	case frame.Read:
		go func() { _ = conn.Send(h.input()) }()
	}
	return err
}

func (h Handlers) ask(ctx context.Context, conn *wire.Conn, request approval.Request) (withdraw func()) {
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer cancel()
		answer := wire.Answer{ID: request.ID}
		if h.Approve != nil {
			answer.Choice = h.Approve(ctx, request)
		}
		if ctx.Err() == nil {
			_ = conn.Send(wire.Frame{Answer: &answer})
		}
	}()
	return cancel
}

func (h Handlers) input() wire.Frame {
	if h.Stdin != nil {
		chunk := make([]byte, wire.ChunkSize)
		if n, err := io.ReadAtLeast(h.Stdin, chunk, 1); n > 0 {
			return wire.Frame{Stdin: chunk[:n]}
		} else if errors.Is(err, ErrDetach) {
			return wire.Frame{Detach: true}
		}
	}
	return wire.Frame{EOF: true}
}

func (h Handlers) sendSizes(ctx context.Context, conn *wire.Conn) {
	for {
		select {
		case size := <-h.Resize:
			_ = conn.Send(wire.Frame{Resize: &size})
		case <-ctx.Done():
			return
		}
	}
}
