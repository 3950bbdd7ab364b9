// Package link carries typed calls between two of the supervisor's processes.
//
// Each call has a socket of its own, whose other end goes over the line. So one
// that stalls holds up no other, and a process that dies ends all of its calls.
// Neither side trusts the other: sizes, numbers of calls and waits are bounded.
package link

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
)

const (
	// maxCalls allows a request in progress, and one call that it makes, for each
	// connection of a full listener.
	maxCalls = 8192
	// maxHeld bounds the bytes of all the requests that are being served, and of the
	// large results that wait to be read.
	maxHeld = 512 << 20
	maxName = 64
)

// ErrLost means that the other process died or hung up during a call.
var ErrLost = errors.New("another process of the supervisor went away")

var errBusy = fault.Busy.Of(fault.New("too many requests are in progress").Hint("try again shortly"))

// A Line joins two processes. Either may call the other.
type Line struct {
	socket
	calls, held atomic.Int64
	idle        idleConns
}

// Pair returns a line, and the file from which Open makes its other end.
func Pair() (*Line, *os.File, error) {
	ours, theirs, err := pair(unix.SOCK_SEQPACKET)
	return &Line{socket: ours}, theirs, err
}

// Open takes over the file that Pair returned.
func Open(file *os.File) *Line { return &Line{socket: socket{file}} }

// Close ends Serve on both sides, and with it the calls that they serve.
func (l *Line) Close() {
	l.hangUp()
	l.idle.close()
}

// A Handler serves one method. Method.Handler makes it.
type Handler struct {
	name  string
	serve func(context.Context, *Line, *conn)
}

// Name is that of the method.
func (h Handler) Name() string { return h.name }

// Serve answers calls until the line is closed or ctx ends. Then it cancels those
// in progress and waits for them. A method with no handler here is refused.
func (l *Line) Serve(ctx context.Context, handlers ...Handler) {
	byName := map[string]Handler{}
	for _, h := range handlers {
		byName[h.name] = h
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(ErrLost)
	defer context.AfterFunc(ctx, l.Close)()
	defer l.Close()
	for {
		var name [maxName]byte
		n, files, err := l.receive(name[:])
		if err != nil || len(files) != 1 {
			closeAll(files)
			return
		}
		c := &conn{socket: socket{files[0]}, held: &l.held}
		h, known := byName[string(name[:n])]
		if l.calls.Add(1) > maxCalls {
			c.hangUp()
			l.calls.Add(-1)
			continue
		}
		serving.Go(func() {
			defer l.calls.Add(-1)
			defer c.hangUp()
			defer survive()
			if known {
				h.serve(ctx, l, c)
			} else {
				c.sendError(fault.Forbidden.Of(fmt.Errorf("this process may not ask for %q", name[:n])))
			}
		})
	}
}

// survive keeps a panic to the call that caused it, as net/http does.
func survive() {
	if cause := recover(); cause != nil {
		slog.Error("a call panicked", "cause", cause, "stack", string(debug.Stack()))
	}
}

// dial opens the socket of a new call.
func (l *Line) dial(name string) (*conn, error) {
	ours, theirs, err := pair(unix.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	if err := l.send([]byte(name), theirs); err != nil {
		ours.hangUp()
		return nil, ErrLost
	}
	return &conn{socket: ours}, nil
}
