package cli

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/wire/stream"
)

// A question may come while a command runs, so the two share the terminal. For
// as long as a question is open, it gets every key and the command's output waits.

// Share makes a command's streams give way to the person's questions. The
// function that it returns waits for the last of them, once the stream has ended.
func (p *Person) Share(ctx context.Context, h *stream.Handlers) (settle func() error) {
	ctx, stop := context.WithCancel(ctx)
	if h.Stdin == p.in {
		h.Stdin = p.Keys(ctx)
	}
	notice := h.Notice
	h.Notice = func(text string) { _ = p.output.pass(len(text), func() error { notice(text); return nil }) }
	for _, w := range []*io.Writer{&h.Stdout, &h.Stderr} {
		if *w != nil {
			*w = gatedWriter{&p.output, *w}
		}
	}
	h.Approve = p.Approve
	return func() error {
		stop()
		p.Turn.Lock()
		defer p.Turn.Unlock()
		return p.output.pass(0, func() error { return nil })
	}
}

// Keys reads what is typed while no question is open, until ctx ends.
func (p *Person) Keys(ctx context.Context) io.Reader { return keyReader{ctx, p} }

type keyReader struct {
	ctx context.Context
	p   *Person
}

func (k keyReader) Read(b []byte) (int, error) {
	tty, ok := k.p.in.(*os.File)
	for ok && k.ctx.Err() == nil {
		if _, err := TypedWithin(tty, -1); err != nil {
			return 0, err
		}
		if n, err := k.readIfStillThere(tty, b); n > 0 || err != nil {
			return n, err
		}
	}
	return 0, io.EOF
}

func (k keyReader) readIfStillThere(tty *os.File, b []byte) (int, error) {
	k.p.Turn.Lock()
	defer k.p.Turn.Unlock()
	if typed, err := TypedWithin(tty, 0); !typed || k.ctx.Err() != nil {
		return 0, err
	}
	return tty.Read(b)
}

// TypedWithin waits until a read would not block, for ever if wait is negative.
func TypedWithin(tty *os.File, wait time.Duration) (bool, error) {
	milliseconds := -1
	if wait >= 0 {
		milliseconds = int(wait.Milliseconds())
	}
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(tty.Fd()), Events: unix.POLLIN}}, milliseconds)
		if !errors.Is(err, unix.EINTR) {
			return n > 0, err
		}
	}
}

// maxHeld is the output that may wait for a question. Past it, the command waits.
const maxHeld = 8 << 20

// A gate holds writes back, in order, while it is shut.
type gate struct {
	mu     sync.Mutex
	opened chan struct{} // not nil while shut
	held   []func() error
	size   int
	err    error // of the first write that failed
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.opened = make(chan struct{})
}

func (g *gate) open() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, write := range g.held {
		if g.err == nil {
			g.err = write()
		}
	}
	close(g.opened)
	g.opened, g.held, g.size = nil, nil, 0
}

func (g *gate) pass(size int, write func() error) error {
	const overhead = 64
	g.mu.Lock()
	if g.opened != nil {
		g.held, g.size = append(g.held, write), g.size+size+overhead
	} else if g.err == nil {
		g.err = write()
	}
	opened, full, err := g.opened, g.size > maxHeld, g.err
	g.mu.Unlock()
	if full {
		<-opened
	}
	return err
}

type gatedWriter struct {
	gate *gate
	to   io.Writer
}

func (w gatedWriter) Write(p []byte) (int, error) {
	p = bytes.Clone(p)
	return len(p), w.gate.pass(len(p), func() error {
		_, err := w.to.Write(p)
		return err
	})
}
