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

// A method is a Method without its types.
type method struct {
	Name  string
	Limit int
}

// A transfer reads or sends one message.
type transfer func(body) error

// An answer reads a request, once, and returns its result.
type answer func(ctx context.Context, read, emit transfer) (body, error)

func (m method) limit() int { return cmp.Or(m.Limit, defaultLimit) }

func noEvents(read transfer) error {
	return cmp.Or(read(&None{}), ErrLost) // reading closes any files that came along
}

func (m method) call(ctx context.Context, line *Line, in, out body, onEvent func(read transfer) error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	c, err := line.dial(m.Name)
	if err != nil {
		return err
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
		err = m.await(c, out, onEvent)
	}
	if errors.Is(err, ErrLost) && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return err
}

func (m method) await(c *conn, out body, onEvent func(read transfer) error) error {
	for {
		h, err := c.readHeader()
		switch {
		case err != nil:
			return err
		case h.kind == kindResult:
			return readBody(c, h, m.limit(), out)
		case h.kind == kindError:
			var p problem
			err := readBody(c, h, maxError, &p)
			return cmp.Or(err, p.err())
		case h.kind != kindEvent:
			closeAll(h.files)
			return ErrLost
		}
		if err := onEvent(func(event body) error { return readBody(c, h, m.limit(), event) }); err != nil {
			return err
		}
	}
}

//go:noinline // or it is copied into each Method
func (m method) handler(answer answer) Handler {
	return Handler{m.Name, func(ctx context.Context, line *Line, c *conn) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		// A caller that has stopped reading must not outlast a cancellation.
		defer context.AfterFunc(ctx, func() { time.AfterFunc(lastWords, c.hangUp) })()
		slow := time.AfterFunc(requestTimeout, c.hangUp)
		defer slow.Stop()
		err := m.serve(ctx, line, c, answer, func() {
			slow.Stop()
			go func() { cancel(c.awaitCancel()) }()
		})
		if err != nil {
			c.sendError(err)
		}
	}}
}

// serve answers one request, which counts as held by the line meanwhile. It calls
// arrived once that has been read.
func (m method) serve(ctx context.Context, line *Line, c *conn, answer answer, arrived func()) error {
	h, err := c.readHeader()
	size := int64(min(h.size, m.limit()))
	defer line.held.Add(-size)
	if held := line.held.Add(size); err != nil || h.kind != kindRequest || held > maxHeld {
		closeAll(h.files)
		return cmp.Or(err, errBusy)
	}
	out, err := answer(ctx, func(in body) error {
		err := readBody(c, h, m.limit(), in)
		if err == nil {
			arrived()
		}
		return err
	}, func(event body) error { return sendFrame(c, kindEvent, event, m.limit()) })
	if err != nil {
		return err
	}
	return sendFrame(c, kindResult, out, m.limit())
}

// awaitCancel returns why the caller no longer wants the call.
func (c *conn) awaitCancel() error {
	const longest = 4096
	h, err := c.readHeader()
	if err != nil {
		return ErrLost
	}
	var p problem
	if err := readBody(c, h, longest, &p); err != nil || p.Cause == context.Canceled.Error() {
		return context.Canceled
	}
	return p.err()
}
