package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"agent-supervisor/internal/core/approval"
)

// A person is whoever sits at the terminal.
type person struct {
	in  io.Reader
	out io.Writer
	// turn is held from a question until its reply.
	turn sync.Mutex
	// output is that of a command which shares the terminal.
	output gate
	// makeRoom, if set, takes the terminal from that command for a question.
	makeRoom func(matter string) (giveBack func(), err error)
	// withdrawn is when a question last went away unanswered.
	withdrawn time.Time
}

const ctrlC = 0x03

// afterWithdrawal keeps an answer that was meant for one question from reaching
// another that takes its place.
const afterWithdrawal = 2 * time.Second

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// findPerson returns nil if there is nobody to ask: a "y" in a pipe is not a
// person. If standard input is taken by data, it looks to the terminal itself.
func findPerson(stdinIsData bool) *person {
	switch {
	case isTerminal(os.Stdin) && isTerminal(os.Stderr):
		return &person{in: os.Stdin, out: os.Stderr}
	case isTerminal(os.Stdin):
		return &person{in: os.Stdin, out: os.Stdin}
	case stdinIsData:
		if tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0); err == nil {
			return &person{in: tty, out: tty}
		}
	}
	return nil
}

// ask shows a question and returns the next line, even one that was typed
// ahead. It is not for anything that approves or confirms.
func (p *person) ask(ctx context.Context, question string) (string, error) {
	p.turn.Lock()
	defer p.turn.Unlock()
	return p.reply(ctx, question)
}

// decide shows a matter and returns a line that was typed after that, or "".
// Whatever was typed earlier, an unfinished line included, was no answer to it.
func (p *person) decide(ctx context.Context, matter, choices string) string {
	p.turn.Lock()
	defer p.turn.Unlock()
	tty, ok := p.in.(*os.File)
	select {
	case <-time.After(afterWithdrawal - time.Since(p.withdrawn)):
	case <-ctx.Done():
	}
	if !ok || ctx.Err() != nil {
		return ""
	}
	p.output.shut()
	defer p.output.open()
	var err error
	if p.makeRoom != nil {
		var giveBack func()
		if giveBack, err = p.makeRoom(matter); err == nil {
			defer giveBack()
		}
	}
	if err == nil {
		_, err = fmt.Fprint(p.out, matter)
	}
	// Showing can take long, so the input is dropped once that is done. TCSBRK
	// with 1 is tcdrain.
	for _, step := range [][2]int{{unix.TCSBRK, 1}, {unix.TCFLSH, unix.TCIFLUSH}} {
		for again := err == nil; again; again = errors.Is(err, unix.EINTR) && ctx.Err() == nil {
			err = unix.IoctlSetInt(int(tty.Fd()), uint(step[0]), step[1])
		}
	}
	if err != nil {
		warn("cannot ask at this terminal, so the answer is no: " + err.Error())
		return ""
	}
	reply, _ := p.reply(ctx, " "+choices+" ")
	if ctx.Err() != nil {
		p.withdrawn = time.Now()
	}
	return strings.ToLower(reply)
}

func (p *person) reply(ctx context.Context, question string) (string, error) {
	if _, err := fmt.Fprint(p.out, question); err != nil {
		return "", err
	}
	var line string
	var err error
	if tty, ok := p.in.(*os.File); ok {
		line, err = readTerminal(ctx, tty)
	} else {
		line, err = readPipe(ctx, p.in)
	}
	if err != nil {
		fmt.Fprintln(p.out)
		return "", err
	}
	return strings.TrimSpace(line), nil
}

// readLine reads a byte at a time, each after ready, so that what is typed next
// is left for whoever reads next.
func readLine(in io.Reader, ready func() error) (string, error) {
	var line strings.Builder
	for b := make([]byte, 1); ; line.Write(b) {
		if err := ready(); err != nil {
			return "", err
		}
		if _, err := io.ReadFull(in, b); err != nil || b[0] == '\n' || b[0] == '\r' {
			return line.String(), err
		} else if b[0] == ctrlC {
			return "", context.Canceled
		}
	}
}

// readTerminal leaves no read behind when ctx ends. One would take the keys that
// are meant for the next question.
func readTerminal(ctx context.Context, tty *os.File) (string, error) {
	ended, end, err := os.Pipe()
	if err != nil {
		return "", err
	}
	defer ended.Close()
	defer end.Close()
	defer context.AfterFunc(ctx, func() { _ = end.Close() })()
	watched := []unix.PollFd{{Fd: int32(tty.Fd()), Events: unix.POLLIN}, {Fd: int32(ended.Fd()), Events: unix.POLLIN}}
	return readLine(tty, func() error {
		for {
			if _, err := unix.Poll(watched, -1); !errors.Is(err, unix.EINTR) {
				return cmp.Or(ctx.Err(), err)
			}
		}
	})
}

// readPipe may leave a read behind, since nothing is asked after ctx has ended.
func readPipe(ctx context.Context, in io.Reader) (string, error) {
	var line string
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = readLine(in, ctx.Err)
		done <- err
	}()
	select {
	case err := <-done:
		return line, err
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// confirm asks a question to which anything but yes is no.
func (p *person) confirm(ctx context.Context, question string) bool {
	reply := p.decide(ctx, question, "[y/N]")
	return reply == "y" || reply == "yes"
}

// approve is the approval prompt.
func (p *person) approve(ctx context.Context, request approval.Request) approval.Choice {
	question, choices := "Run it? y = once, a = always this exact command in this session", "[y/a/N]"
	if request.Host != "" {
		question, choices = "Connect? y = until this command ends, a = in this session, h = for an hour", "[y/a/h/N]"
	}
	switch p.decide(ctx, "Approval needed\n"+request.Describe()+question, choices) {
	case "h":
		if request.Host != "" {
			return approval.AnHour
		}
	case "y", "yes":
		return approval.Once
	case "a":
		return approval.Always
	}
	return approval.No
}
