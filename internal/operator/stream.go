package operator

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"sync"
	"time"

	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/wire"
)

// A stream is the service's end of an upgraded request.
type stream struct {
	*wire.Conn
	// ctx ends when the client goes away.
	ctx context.Context
	// asking holds a token while a question is open, since they share answers.
	asking  chan struct{}
	answers chan wire.Answer
	input   chan wire.Frame
	resizes chan core.TerminalSize
	unread  []byte
	// detach is closed when the client asks to leave its process running.
	detach chan struct{}
}

func wantsStream(r *http.Request) bool {
	return r.Header.Get("Upgrade") == wire.Protocol
}

// serveStream upgrades a request whose body has been read, runs serve, and
// sends what that returns as the last frame.
func serveStream[T any](ctx context.Context, w http.ResponseWriter, serve func(*stream) (T, error)) error {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	s := &stream{
		Conn: wire.NewConn(conn, buffered, 2*wire.ChunkSize), ctx: ctx, asking: make(chan struct{}, 1),
		answers: make(chan wire.Answer, 1), input: make(chan wire.Frame, 1), resizes: make(chan core.TerminalSize, 16),
		detach: make(chan struct{}),
	}
	defer s.Close()
	// From here on, a failure to write means that the client has gone.
	_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+wire.Protocol+"\r\n\r\n")
	go func() {
		defer cancel()
		s.receive()
	}()
	// A client that has stopped reading must not outlast a cancellation.
	defer context.AfterFunc(ctx, func() { time.AfterFunc(lastWords, func() { _ = s.Close() }) })()

	var last wire.Frame
	result, err := serve(s)
	if err == nil {
		last.Result, err = json.Marshal(result)
	}
	if err != nil {
		last.Error = err.Error()
	}
	_ = s.Send(last)
	return nil
}

// lastWords is how long a cancelled stream has to deliver its result.
const lastWords = 5 * time.Second

// receive never blocks on a frame: one that nobody asked for is dropped.
func (s *stream) receive() {
	detach := sync.OnceFunc(func() { close(s.detach) })
	for {
		frame, err := s.Receive()
		switch {
		case err != nil:
			return
		case frame.Detach:
			detach()
		case frame.Answer != nil:
			offer(s.answers, *frame.Answer)
		case frame.Resize != nil:
			offer(s.resizes, core.TerminalSize(*frame.Resize))
		default:
			offer(s.input, frame)
		}
	}
}

func offer[T any](to chan<- T, value T) {
	select {
	case to <- value:
	default:
	}
}

// Read reads the client's standard input.
func (s *stream) Read(p []byte) (int, error) {
	for len(s.unread) == 0 {
		if err := s.Send(wire.Frame{Read: true}); err != nil {
			return 0, err
		}
		select {
		case frame := <-s.input:
			if frame.EOF {
				return 0, io.EOF
			}
			s.unread = frame.Stdin
		case <-s.ctx.Done():
			return 0, s.ctx.Err()
		}
	}
	n := copy(p, s.unread)
	s.unread = s.unread[n:]
	return n, nil
}

// notify shows a line on the client's standard error, if it is still there.
func (s *stream) notify(text string) { _ = s.Send(wire.Frame{Notice: text}) }

// sendEvent sends a value of the route's own event type.
func sendEvent[T any](s *stream, event T) error {
	data, err := json.Marshal(event)
	if err != nil {
		return err
	}
	return s.Send(wire.Frame{Event: data})
}

// approver asks the person at the client.
func (s *stream) approver(by string) approval.Approver {
	return approval.Func(func(ctx context.Context, request approval.Request) approval.Answer {
		withdrawn := approval.Answer{Reason: "the request was withdrawn before anybody answered"}
		select {
		case s.asking <- struct{}{}:
			defer func() { <-s.asking }()
		case <-ctx.Done():
			return withdrawn
		}
		err := s.Send(wire.Frame{Approval: &request})
		for err == nil {
			select {
			case answer := <-s.answers:
				if answer.ID != request.ID {
					continue
				}
				if answer.Choice == approval.AnHour && request.Host != "" {
					return approval.Answer{Choice: approval.Once, For: time.Hour, By: by, Via: approval.ViaTerminal}
				}
				if answer.Choice != approval.Once && answer.Choice != approval.Always {
					answer.Choice = approval.No
				}
				return approval.Answer{Choice: answer.Choice, By: by, Via: approval.ViaTerminal}
			case <-ctx.Done():
				err = ctx.Err()
				_ = s.Send(wire.Frame{Withdrawn: request.ID})
			}
		}
		return withdrawn
	})
}
