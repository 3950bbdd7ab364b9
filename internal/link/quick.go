package link

import (
	"bufio"
	"context"
	"sync"

	"agent-supervisor/internal/nowait"
)

// maxIdle is how many sockets a line keeps for each Quick method.
const maxIdle = 32

// A Quick is a method on a hot path: its sockets are used again, which saves most
// of a call's cost. It has no events and its caller cannot cancel it, so it is for
// what a worker asks of the monitor, and never the other way round.
type Quick[In, Out any] Method[In, None, Out]

// Call waits for the answer, or for the other process to go.
func (q Quick[In, Out]) Call(line *Line, in In) (out Out, err error) {
	err = method(q).callQuick(line, &in, &out)
	return out, err
}

// Handler serves the method. The context ends with the line.
func (q Quick[In, Out]) Handler(handle func(context.Context, In) (Out, error)) Handler {
	return method(q).quickHandler(func(ctx context.Context, read, _ transfer) (body, error) {
		var in In
		if err := read(&in); err != nil {
			return nil, err
		}
		out, err := handle(ctx, in)
		return &out, err
	})
}

func (m method) callQuick(line *Line, in, out body) (err error) {
	c := line.idle.take(m.Name)
	if c == nil {
		if c, err = line.dial(m.Name); err != nil {
			return err
		}
		_, takesFiles := out.(carrier)
		if raw, err := c.file.SyscallConn(); err == nil && !takesFiles {
			c.trusted = bufio.NewReaderSize(&nowait.Reader{Socket: raw}, 256)
		}
	}
	if err = sendFrame(c, kindRequest, in, m.limit()); err == nil {
		err = m.await(c, out, noEvents)
	}
	if err != nil || !line.idle.keep(m.Name, c) {
		c.hangUp()
	}
	return err
}

//go:noinline // as handler
func (m method) quickHandler(answer answer) Handler {
	return Handler{m.Name, func(ctx context.Context, line *Line, c *conn) {
		defer context.AfterFunc(ctx, c.hangUp)()
		for {
			if err := m.serve(ctx, line, c, answer, func() {}); err != nil {
				c.sendError(err)
				return
			}
		}
	}}
}

// idleConns holds the sockets of Quick calls that have ended well, by method.
type idleConns struct {
	mu     sync.Mutex
	conns  map[string][]*conn
	closed bool
}

func (p *idleConns) take(name string) *conn {
	p.mu.Lock()
	defer p.mu.Unlock()
	list := p.conns[name]
	if len(list) == 0 {
		return nil
	}
	p.conns[name] = list[:len(list)-1]
	return list[len(list)-1]
}

func (p *idleConns) keep(name string, c *conn) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed || len(p.conns[name]) >= maxIdle {
		return false
	}
	if p.conns == nil {
		p.conns = map[string][]*conn{}
	}
	p.conns[name] = append(p.conns[name], c)
	return true
}

func (p *idleConns) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, list := range p.conns {
		for _, c := range list {
			c.hangUp()
		}
	}
	p.conns, p.closed = nil, true
}
