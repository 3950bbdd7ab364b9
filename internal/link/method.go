package link

import (
	"cmp"
	"context"
	"errors"
	"time"
)

const (
	defaultLimit = 1 << 20
	// requestTimeout is how long a caller may take to say what it wants.
	requestTimeout = time.Minute
	// lastWords is how long a cancelled call has to deliver its result.
	lastWords = 4 * time.Second
)

// None is the request, event or result of a method that has none.
type None struct{}

// A Method is a request of type In, answered by any number of Events and then an
// Out or an error. Messages travel as JSON, so text that need not be UTF-8 must
// be []byte. An error keeps its text, remedy and kind, and nothing else.
type Method[In, Event, Out any] struct {
	Name string
	// Limit is the size of the largest message; 0 is 1 MiB.
	Limit int
}

func (m Method[In, Event, Out]) limit() int { return cmp.Or(m.Limit, defaultLimit) }

// Call is Stream for a method with no events.
func (m Method[In, Event, Out]) Call(ctx context.Context, line *Line, in In) (Out, error) {
	return m.Stream(ctx, line, in, func(Event) error { return ErrLost })
}

// Stream makes the call. When ctx ends, so does the handler's, with the same
// cause, and the handler gets a moment to answer all the same.
func (m Method[In, Event, Out]) Stream(ctx context.Context, line *Line, in In, onEvent func(Event) error) (out Out, err error) {
	if ctx.Err() != nil {
		return out, context.Cause(ctx)
	}
	c, err := line.dial(m.Name)
	if err != nil {
		return out, err
	}
	defer c.hangUp()
	sent := make(chan struct{})
	defer context.AfterFunc(ctx, func() {
		time.AfterFunc(lastWords, c.hangUp)
		<-sent
		_ = sendFrame(c, kindCancel, problemOf(context.Cause(ctx)), maxError) // the wait below fails too
	})()
	err = sendFrame(c, kindRequest, in, m.limit())
	close(sent)
	// A refusal may come before the whole request is read, and says more.
	if err == nil || errors.Is(err, ErrLost) {
		out, err = m.await(c, onEvent)
	}
	if errors.Is(err, ErrLost) && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return out, err
}

func (m Method[In, Event, Out]) await(c *conn, onEvent func(Event) error) (out Out, err error) {
	for {
		h, err := c.readHeader()
		switch {
		case err != nil:
			return out, err
		case h.kind == kindResult:
			return readBody[Out](c, h, m.limit())
		case h.kind == kindError:
			p, err := readBody[problem](c, h, maxError)
			return out, cmp.Or(err, p.err())
		case h.kind != kindEvent:
			closeAll(h.files)
			return out, ErrLost
		}
		event, err := readBody[Event](c, h, m.limit())
		if err == nil {
			err = onEvent(event)
		}
		if err != nil {
			return out, err
		}
	}
}

// Handler is StreamHandler for a method with no events.
func (m Method[In, Event, Out]) Handler(handle func(context.Context, In) (Out, error)) Handler {
	return m.StreamHandler(func(ctx context.Context, in In, _ func(Event) error) (Out, error) { return handle(ctx, in) })
}

// StreamHandler serves the method. Any goroutine may emit, until handle returns.
func (m Method[In, Event, Out]) StreamHandler(handle func(ctx context.Context, in In, emit func(Event) error) (Out, error)) Handler {
	return Handler{m.Name, func(ctx context.Context, line *Line, c *conn) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		// A caller that has stopped reading must not outlast a cancellation.
		defer context.AfterFunc(ctx, func() { time.AfterFunc(lastWords, c.hangUp) })()
		in, size, err := m.readRequest(line, c)
		defer line.held.Add(-size)
		var out Out
		if err == nil {
			go func() { cancel(c.awaitCancel()) }()
			out, err = handle(ctx, in, func(event Event) error { return sendFrame(c, kindEvent, event, m.limit()) })
		}
		if err == nil {
			err = sendFrame(c, kindResult, out, m.limit())
		}
		if err != nil {
			c.sendError(err)
		}
	}}
}

// readRequest adds the returned size to what the line holds.
func (m Method[In, Event, Out]) readRequest(line *Line, c *conn) (in In, size int64, err error) {
	defer time.AfterFunc(requestTimeout, c.hangUp).Stop()
	h, err := c.readHeader()
	size = int64(min(h.size, m.limit()))
	if held := line.held.Add(size); err != nil || h.kind != kindRequest || held > maxHeld {
		closeAll(h.files)
		return in, size, cmp.Or(err, errBusy)
	}
	in, err = readBody[In](c, h, m.limit())
	return in, size, err
}

// awaitCancel returns why the caller no longer wants the call.
func (c *conn) awaitCancel() error {
	const longest = 4096
	h, err := c.readHeader()
	if err != nil {
		return ErrLost
	}
	p, err := readBody[problem](c, h, longest)
	if err != nil || p.Cause == context.Canceled.Error() {
		return context.Canceled
	}
	return p.err()
}
