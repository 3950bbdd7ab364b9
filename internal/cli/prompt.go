package cli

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

// A Person is whoever sits at the terminal.
type Person struct {
	in  io.Reader
	out io.Writer
	// Turn is held from a question until its reply.
	Turn sync.Mutex
	// output is that of a command which shares the terminal.
	output gate
	// MakeRoom, if set, takes the terminal from that command for a question.
	MakeRoom func(matter string) (giveBack func(), err error)
	// withdrawn is when a question last went away unanswered.
	withdrawn time.Time
}

// CtrlC is the key that ends a question.
const CtrlC = 0x03

// afterWithdrawal keeps an answer that was meant for one question from reaching
// another that takes its place.
const afterWithdrawal = 2 * time.Second

// IsTerminal reports whether f is a terminal.
func IsTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// FindPerson returns nil if there is nobody to ask: a "y" in a pipe is not a
// person. If standard input is taken by data, it looks to the terminal itself.
func FindPerson(stdinIsData bool) *Person {
	switch {
	case IsTerminal(os.Stdin) && IsTerminal(os.Stderr):
		return &Person{in: os.Stdin, out: os.Stderr}
	case IsTerminal(os.Stdin):
		return &Person{in: os.Stdin, out: os.Stdin}
	case stdinIsData:
		if tty, err := os.OpenFile("/dev/tty", os.O_RDWR, 0); err == nil {
			return &Person{in: tty, out: tty}
		}
	}
	return nil
}

// Script stands in for a person where lines come from a file or a pipe. It can
// be asked, but approves and confirms nothing.
func Script(lines io.Reader) *Person {
	return &Person{in: io.MultiReader(lines, strings.NewReader("\n")), out: io.Discard}
}

// Screen is where the person reads questions.
func (p *Person) Screen() io.Writer { return p.out }

// Ask shows a question and returns the next line, even one that was typed
// ahead. It is not for anything that approves or confirms.
func (p *Person) Ask(ctx context.Context, question string) (string, error) {
	p.Turn.Lock()
	defer p.Turn.Unlock()
	return p.reply(ctx, question)
}

// decide shows a matter and returns a line that was typed after that, or "".
// Whatever was typed earlier, an unfinished line included, was no answer to it.
func (p *Person) decide(ctx context.Context, matter, choices string) string {
	p.Turn.Lock()
	defer p.Turn.Unlock()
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
	if p.MakeRoom != nil {
		var giveBack func()
		if giveBack, err = p.MakeRoom(matter); err == nil {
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
		Warn("cannot ask at this terminal, so the answer is no: " + err.Error())
		return ""
	}
	reply, _ := p.reply(ctx, " "+choices+" ")
	if ctx.Err() != nil {
		p.withdrawn = time.Now()
	}
	return strings.ToLower(reply)
}

func (p *Person) reply(ctx context.Context, question string) (string, error) {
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
		} else if b[0] == CtrlC {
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

// Confirm asks a question to which anything but yes is no.
func (p *Person) Confirm(ctx context.Context, question string) bool {
	reply := p.decide(ctx, question, "[y/N]")
	return reply == "y" || reply == "yes"
}

// Approve is the approval prompt.
func (p *Person) Approve(ctx context.Context, request approval.Request) approval.Choice {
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
