package harness

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/creack/pty"
)

// Terminal is a verb on a pseudo-terminal, with the test at the keyboard.
type Terminal struct {
	// PTY is the test's end, for resizing and the like.
	PTY *os.File

	process *Process
	screen  Buffer
	seen    int
	closed  chan struct{}
}

// Terminal starts a verb with all three streams on its controlling terminal.
func (in *Install) Terminal(args ...string) *Terminal {
	in.t.Helper()
	master, slave, err := pty.Open()
	Check(in.t, err)
	in.t.Cleanup(func() { _ = master.Close() })
	Check(in.t, pty.Setsize(master, &pty.Winsize{Rows: 24, Cols: 80}))
	Check(in.t, slave.Chown(in.UID, -1))
	cmd := in.Command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = slave, slave, slave
	cmd.Env = append([]string{"TERM=xterm"}, cmd.Env...)
	cmd.SysProcAttr.Setctty = true
	term := &Terminal{PTY: master, process: in.StartCommand(cmd), closed: make(chan struct{})}
	in.t.Cleanup(func() { wantNoRace(in.t, &term.screen) })
	Check(in.t, slave.Close())
	go func() {
		// A read ends with EIO when the verb does. The kernel looks for data first
		// and for the end second, so the last words may have come in between.
		for range 2 {
			_, _ = io.Copy(&term.screen, master)
		}
		close(term.closed)
	}()
	return term
}

// Screen returns all that the verb has printed, byte for byte.
func (term *Terminal) Screen() string { return term.screen.String() }

// Expect waits for text to appear after what earlier calls matched.
func (term *Terminal) Expect(text string) {
	t := term.process.t
	t.Helper()
	at := func() int { return strings.Index(term.Screen()[term.seen:], text) }
	WaitFor(t, fmt.Sprintf("%q on the terminal", text), func() bool { return at() >= 0 || term.ended() })
	if at() < 0 {
		t.Fatalf("want %q on the terminal, got %q", text, term.Screen())
	}
	term.seen += at() + len(text)
}

// Type sends keys; "\n" is Enter.
func (term *Terminal) Type(keys string) {
	term.process.t.Helper()
	_, err := term.PTY.WriteString(keys)
	Check(term.process.t, err)
}

// Wait waits for the verb to end. Stdout is the whole screen.
func (term *Terminal) Wait() Output {
	term.process.t.Helper()
	out := term.process.Wait()
	WaitFor(term.process.t, "the terminal to close", term.ended)
	out.Stdout = term.Screen()
	return out
}

func (term *Terminal) ended() bool {
	select {
	case <-term.closed:
		return true
	default:
		return false
	}
}
