package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"sync"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"agent-supervisor/sandbox/internal/wire"
)

const bufferSize = 64 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

// streams are the supervisor's side of one command's standard descriptors.
// A command only ever gets pipes or a terminal of its own, never a descriptor
// of the caller's.
type streams struct {
	poller *poller
	// inside holds the command's stdout, stderr and perhaps stdin. Keeping them
	// open to the end spares a wake-up for each end of file.
	inside  []int
	outputs []output
	owned   []int
	cleanup []func()

	room      int64 // bytes that may still be written
	truncated bool
	writeErr  error
}

type output struct {
	fd int
	to io.Writer
}

// openStreams returns streams to close even along with an error.
func openStreams(ctx context.Context, l *lane, cmd *Command) (*streams, error) {
	st := &streams{poller: l.poller, room: cmd.MaxOutput}
	if st.room <= 0 {
		st.room = math.MaxInt64
	}
	if cmd.Terminal == nil {
		return st, st.openPipes(cmd)
	}
	_, pair, err := l.call(ctx, fileTimeout, &wire.Request{Op: wire.OpTerminal}, 2)
	st.owned = pair
	if err == nil {
		err = st.useTerminal(cmd, pair[0], pair[1])
	}
	if err != nil {
		return st, fmt.Errorf("cannot open a terminal: %w", err)
	}
	return st, nil
}

func (st *streams) openPipes(cmd *Command) error {
	for _, to := range []io.Writer{cmd.Stdout, cmd.Stderr} {
		read, write, err := st.pipe()
		if err == nil {
			err = st.addOutput(read, to)
		}
		if err != nil {
			return err
		}
		st.inside = append(st.inside, write)
	}
	if cmd.Stdin == nil {
		return nil
	}
	read, write, err := st.pipe()
	if err != nil {
		return err
	}
	st.inside = append(st.inside, read)
	input, err := st.input(write)
	// The copy must be the only write end, for closing it is the end of file.
	st.owned = st.owned[:len(st.owned)-1]
	wire.Close(write)
	if err == nil {
		go func() {
			_, _ = io.Copy(input, cmd.Stdin) // a command need not read it all
			_ = input.Close()
		}()
	}
	return err
}

// pipe returns a pipe that a command can reopen, as /dev/stdout does.
func (st *streams) pipe() (read, write int, err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return -1, -1, os.NewSyscallError("pipe", err)
	}
	st.owned = append(st.owned, ends[:]...)
	if isRoot() {
		err = os.NewSyscallError("fchown", unix.Fchown(ends[0], hostOwner().uid, hostOwner().gid))
	}
	return ends[0], ends[1], err
}

func (st *streams) addOutput(fd int, to io.Writer) error {
	if to == nil {
		to = io.Discard
	}
	st.outputs = append(st.outputs, output{fd, to})
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_NONBLOCK)
	return errors.Join(err, st.poller.add(fd))
}

// input returns a copy of fd whose writes end when the streams close.
func (st *streams) input(fd int) (*os.File, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, err
	}
	fd, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	file := os.NewFile(uintptr(fd), "stdin")
	st.cleanup = append(st.cleanup, func() { _ = file.Close() })
	return file, nil
}

func (st *streams) useTerminal(cmd *Command, master, slave int) error {
	st.inside = []int{slave, slave, slave}
	resize := func(size Size) error {
		return unix.IoctlSetWinsize(master, unix.TIOCSWINSZ, &unix.Winsize{Row: size.Rows, Col: size.Cols})
	}
	if err := errors.Join(resize(Size{cmd.Terminal.Rows, cmd.Terminal.Cols}), st.addOutput(master, cmd.Stdout)); err != nil {
		return err
	}
	input, err := st.input(master)
	if err != nil {
		return err
	}
	go func() {
		if cmd.Stdin != nil {
			_, _ = io.Copy(input, cmd.Stdin)
		}
		// A terminal's end of file is Ctrl-D, after one to end an open line.
		_, _ = input.WriteString("\x04\x04")
	}()
	done := make(chan struct{})
	var resizing sync.WaitGroup
	resizing.Go(func() { followSizes(cmd.Terminal.Resize, done, resize) })
	st.cleanup = append(st.cleanup, func() { close(done) }, resizing.Wait)
	return nil
}

func followSizes(sizes <-chan Size, done <-chan struct{}, resize func(Size) error) {
	for {
		select {
		case size, ok := <-sizes:
			if !ok || resize(size) != nil {
				return
			}
		case <-done:
			return
		}
	}
}

// copy moves one buffer from fd to its writer, and returns its size.
func (st *streams) copy(fd int, w *watch) int {
	buf := buffers.Get().(*[bufferSize]byte)
	defer buffers.Put(buf)
	n, err := unix.Read(fd, buf[:])
	if n <= 0 {
		if !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
			st.poller.remove(fd) // a terminal that was hung up
		}
		return 0
	}
	keep := min(int64(n), st.room)
	if st.room -= keep; keep < int64(n) {
		st.truncated, keep = true, int64(characterStart(buf[:n], int(keep)))
		w.stop(limitOutput)
	}
	for _, out := range st.outputs {
		if out.fd == fd && keep > 0 && st.writeErr == nil {
			if _, err := out.to.Write(buf[:keep]); err != nil {
				st.writeErr = fmt.Errorf("cannot pass on the command's output: %w", err)
				w.stop(causeCancel)
			}
		}
	}
	return n
}

// characterStart returns where the character that holds text[i] begins.
func characterStart(text []byte, i int) int {
	for start := max(i-utf8.UTFMax+1, 0); start < i; start++ {
		if _, size := utf8.DecodeRune(text[start:]); start+size > i {
			return start
		}
	}
	return i
}

// drain copies what the dead command left. That is at most one full pipe each,
// so an init that lied about its death cannot keep this going.
func (st *streams) drain(w *watch) {
	const largestPipe = 16 << 20
	for _, out := range st.outputs {
		for left := largestPipe; left > 0; {
			n := st.copy(out.fd, w)
			if n == 0 {
				break
			}
			left -= n
		}
	}
}

func (st *streams) close() {
	for _, f := range st.cleanup {
		f()
	}
	for _, out := range st.outputs {
		st.poller.remove(out.fd)
	}
	wire.Close(st.owned...)
}
