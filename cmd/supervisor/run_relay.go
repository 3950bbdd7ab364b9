package main

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/wire"
)

// A relay joins the caller's terminal to a sandboxed program's. The terminal
// turns raw only when the program starts, after any approval prompt.
type relay struct {
	ctx    context.Context
	stop   context.CancelFunc
	person *cli.Person
	sizes  chan wire.Size
	redraw chan struct{}

	start    sync.Once
	cooked   *term.State
	startErr error
	screen   screen
}

func newRelay(ctx context.Context, p *cli.Person) *relay {
	r := &relay{person: p, sizes: make(chan wire.Size), redraw: make(chan struct{}, 1), screen: screen{modes: map[string]byte{}}}
	r.ctx, r.stop = context.WithCancel(ctx)
	p.MakeRoom = r.makeRoom
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	go func() {
		for {
			select {
			case <-resized:
			case <-r.redraw: // Programs draw afresh when their size changes, once it has held still.
				narrower := *terminalSize()
				narrower.Cols--
				r.sizes <- narrower
				time.Sleep(300 * time.Millisecond)
			}
			r.sizes <- *terminalSize()
		}
	}()
	return r
}

func terminalSize() *wire.Size {
	size, err := unix.IoctlGetWinsize(unix.Stdout, unix.TIOCGWINSZ)
	if err != nil || size.Col == 0 {
		return &wire.Size{Rows: 24, Cols: 80}
	}
	return &wire.Size{Rows: size.Row, Cols: size.Col}
}

func (r *relay) begin() error {
	r.start.Do(func() { r.cooked, r.startErr = term.MakeRaw(unix.Stdin) })
	return r.startErr
}

func (r *relay) Read(p []byte) (int, error) {
	r.person.Turn.Lock()
	err := r.begin()
	r.person.Turn.Unlock()
	if err != nil {
		return 0, err
	}
	return r.person.Keys(r.ctx).Read(p)
}

func (r *relay) Write(p []byte) (int, error) {
	if err := r.begin(); err != nil {
		return 0, err
	}
	r.screen.follow(p)
	return os.Stdout.Write(p)
}

// makeRoom takes the terminal from the program for a question.
func (r *relay) makeRoom(matter string) (giveBack func(), err error) {
	if r.cooked == nil {
		return func() {}, nil
	}
	raw, err := unix.IoctlGetTermios(unix.Stdin, unix.TCGETS)
	if err != nil {
		return nil, err
	}
	size, rows := terminalSize(), 2
	for line := range strings.Lines(matter) {
		rows += 1 + len(line)/int(size.Cols)
	}
	enter, leave, redraw := r.screen.makeRoom(rows <= int(size.Rows))
	if _, err := io.WriteString(os.Stdout, enter); err != nil {
		return nil, err
	}
	if r.screen.commanded {
		discardReplies()
	}
	// Lines can be edited, and Ctrl-C ends the question but not the program.
	asking := *raw
	asking.Iflag, asking.Oflag, asking.Lflag = raw.Iflag|unix.ICRNL, raw.Oflag|unix.OPOST, raw.Lflag|unix.ICANON|unix.ECHO
	asking.Cc[unix.VEOL] = cli.CtrlC
	giveBack = func() {
		// A terminal that fails here fails for the program's next output too.
		_ = unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, raw)
		_, _ = io.WriteString(os.Stdout, leave)
		if redraw && len(r.redraw) == 0 {
			r.redraw <- struct{}{}
		}
	}
	if err := unix.IoctlSetTermios(unix.Stdin, unix.TCSETS, &asking); err != nil {
		giveBack()
		return nil, err
	}
	return giveBack, nil
}

// close gives the terminal back as it was.
func (r *relay) close() error {
	r.stop()
	r.person.Turn.Lock()
	defer r.person.Turn.Unlock()
	r.start.Do(func() { r.startErr = io.EOF })
	if r.cooked == nil {
		return nil
	}
	if r.screen.commanded {
		if _, err := io.WriteString(os.Stdout, r.screen.reset()); err == nil {
			discardReplies()
		}
	}
	return errors.Join(unix.IoctlSetInt(unix.Stdin, unix.TCFLSH, unix.TCIFLUSH), term.Restore(unix.Stdin, r.cooked))
}

// discardReplies keeps a program from typing into a question or the caller's
// shell by way of the terminal, which answers queries as if with keys. It drops
// all input up to the answer to a query of its own. The terminal must be raw, and
// its modes that report by themselves off.
func discardReplies() {
	const (
		query, answer  = "\x1b[5n", "\x1b[0n"
		patience, lull = time.Second, 100 * time.Millisecond
	)
	if _, err := io.WriteString(os.Stdout, query); err != nil {
		return
	}
	// The program may have asked the same, so only a lull proves an answer last.
	var tail []byte
	typed := make([]byte, 4096)
	for wait := patience; ; {
		if more, _ := cli.TypedWithin(os.Stdin, wait); !more {
			return
		}
		n, err := os.Stdin.Read(typed)
		if err != nil {
			return
		}
		tail, wait = append(tail[max(0, len(tail)-len(answer)):], typed[:n]...), patience
		if bytes.HasSuffix(tail, []byte(answer)) {
			wait = lull
		}
	}
}
