package runner

import (
	"bufio"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"agent-supervisor/internal/link"
	"agent-supervisor/internal/workspace"
)

// A runRequest is a Command. The monitor made its files: a pipe for the output,
// the Checker's line if Checked, and a pipe for the input if it has any.
type runRequest struct {
	link.Files
	Box, Process handle
	// Programs holds each one's path and then its arguments.
	Programs  [][]workspace.Path
	Dir       workspace.Path
	Env       []workspace.Path
	Name      string
	Timeout   time.Duration
	MaxOutput int64
	Terminal  *terminal
	// Steered asks for an event once the process runs, and can be steered.
	Steered bool
	Checked bool
}

type terminal struct {
	Size Size
	Type string
}

// A steerRequest has a Signal or a Size.
type steerRequest struct {
	Process handle
	Signal  syscall.Signal
	Size    *Size
}

var (
	runCall   = link.Method[runRequest, None, boxReply[Result]]{Name: "run", Limit: maxMessage}
	steerCall = link.Method[steerRequest, None, reply[None]]{Name: "steer"}
)

type remoteProcess struct {
	box    *remoteBox
	handle handle
	done   chan struct{} // closed once the fields below are set
	result Result
	err    error
}

func (b *remoteBox) newProcess() *remoteProcess {
	return &remoteProcess{box: b, handle: b.runner.newHandle(), done: make(chan struct{})}
}

func (b *remoteBox) Run(ctx context.Context, command Command) (Result, error) {
	if command.Terminal == nil {
		return b.newProcess().run(ctx, command, nil)
	}
	p, err := b.Start(ctx, command)
	if err != nil {
		return Result{}, err
	}
	return p.Wait()
}

func (b *remoteBox) Start(ctx context.Context, command Command) (Process, error) {
	p, running := b.newProcess(), make(chan struct{})
	go func() {
		defer close(p.done)
		p.result, p.err = p.run(ctx, command, sync.OnceFunc(func() { close(running) }))
	}()
	select {
	case <-running:
	case <-p.done:
		select {
		case <-running:
		default:
			return nil, cmp.Or(p.err, errProtocol)
		}
	}
	if command.Terminal != nil {
		go p.followSizes(command.Terminal.Resize)
	}
	return p, nil
}

func (p *remoteProcess) Wait() (Result, error) {
	<-p.done
	return p.result, p.err
}

func (p *remoteProcess) Signal(signal syscall.Signal) error {
	return p.steer(steerRequest{Signal: signal})
}

func (p *remoteProcess) steer(request steerRequest) error {
	request.Process = p.handle
	_, err := unpack(steerCall.Call(context.Background(), p.box.runner.link, request))
	return err
}

func (p *remoteProcess) followSizes(sizes <-chan Size) {
	for {
		select {
		case size, ok := <-sizes:
			if !ok || p.steer(steerRequest{Size: &size}) != nil {
				return
			}
		case <-p.done:
			return
		}
	}
}

func (p *remoteProcess) request(command Command) runRequest {
	request := runRequest{Box: p.box.handle, Process: p.handle, Name: command.Name, Timeout: command.Timeout, MaxOutput: command.MaxOutput}
	request.Dir, request.Env = workspace.Path(command.Dir), convert[workspace.Path](command.Env)
	for _, program := range command.Programs {
		request.Programs = append(request.Programs, convert[workspace.Path](append([]string{program.Path}, program.Argv...)))
	}
	if t := command.Terminal; t != nil {
		request.Terminal = &terminal{Size{Rows: t.Rows, Cols: t.Cols}, t.Type}
	}
	return request
}

func (p *remoteProcess) run(ctx context.Context, command Command, running func()) (Result, error) {
	request := p.request(command)
	output, theirs, err := os.Pipe()
	if err != nil {
		return Result{}, err
	}
	defer closeAll(output, theirs)
	request.Steered, request.Files.Files = running != nil, []*os.File{theirs}
	if command.Checker != nil {
		line, stop, err := serveChecker(ctx, command.Checker)
		if err != nil {
			return Result{}, err
		}
		defer stop()
		request.Checked, request.Files.Files = true, append(request.Files.Files, line)
	}
	if command.Stdin != nil {
		read, write, err := os.Pipe()
		if err != nil {
			return Result{}, err
		}
		defer closeAll(read, write)
		request.Files.Files = append(request.Files.Files, read)
		go func() {
			_, _ = io.Copy(write, command.Stdin) // a command need not read it all
			closeAll(write)
		}()
	}
	call, cancel := context.WithCancel(ctx)
	defer cancel()
	relayed := make(chan error, 1)
	go func() {
		err := relay(output, command)
		if relayed <- err; err != nil {
			cancel()
			_, _ = io.Copy(io.Discard, output) // so that the runner is not stuck writing
		}
	}()
	r, err := runCall.Stream(call, p.box.runner.link, request, func(None) error {
		if running == nil {
			return errProtocol
		}
		running()
		return nil
	})
	if closeAll(theirs); err != nil {
		closeAll(output)
	}
	// The runner closes its end before it replies. One that does not must not outlast ctx.
	defer context.AfterFunc(ctx, func() { _ = output.SetReadDeadline(time.Now().Add(time.Second)) })()
	relayErr := <-relayed
	result, err := settle(p.box, r, err)
	if f := r.Reply.Failure; f != nil && f.Program != nil && *f.Program >= 0 && *f.Program < len(command.Programs) {
		err = &NotFoundError{Index: *f.Program, Path: command.Programs[*f.Program].Path}
	}
	if !plausible(result) {
		return Result{}, errProtocol
	}
	if err != nil && ctx.Err() != nil {
		return result, ctx.Err()
	}
	return result, cmp.Or(relayErr, err)
}

func plausible(result Result) bool {
	const maxCalls, maxName = 1024, 64
	for name, count := range result.Refused {
		if len(name) > maxName || count < 0 {
			return false
		}
	}
	return len(result.Refused) <= maxCalls && result.ExitCode >= 0 && result.ExitCode <= math.MaxUint8 &&
		slices.Contains([]string{"", "memory", "pids", "output", "stage", "home"}, result.Limit)
}

// Both streams share the pipe, which keeps their order. A piece is its stream, its
// length in two bytes, and its text.
const (
	stdout byte = iota
	stderr

	pieceHeader = 3
	maxPiece    = math.MaxUint16 - pieceHeader
)

var relayBuffers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, math.MaxUint16) }}

// relay copies the output to the command's writers, until the pipe ends.
func relay(pipe *os.File, command Command) error {
	from := relayBuffers.Get().(*bufio.Reader)
	defer relayBuffers.Put(from)
	from.Reset(pipe)
	writers := [...]io.Writer{stdout: command.Stdout, stderr: command.Stderr}
	for total := int64(0); ; {
		header, err := from.Peek(pieceHeader)
		if err != nil {
			return nil // the call says how it ended
		}
		stream, size := header[0], int(binary.LittleEndian.Uint16(header[1:]))
		if total += int64(size); stream > stderr || size == 0 || size > maxPiece || command.MaxOutput > 0 && total > command.MaxOutput {
			return errProtocol
		}
		piece, err := from.Peek(pieceHeader + size)
		if err != nil {
			return nil
		}
		if to := writers[stream]; to != nil {
			if _, err := to.Write(piece[pieceHeader:]); err != nil {
				return fmt.Errorf("cannot pass on the command's output: %w", err)
			}
		}
		_, _ = from.Discard(len(piece)) // it is in the buffer
	}
}

// A pieceWriter is the runner's end of one stream.
type pieceWriter struct {
	pipe   *os.File
	stream byte
	buffer []byte
}

func (w *pieceWriter) Write(text []byte) (int, error) {
	for piece := range slices.Chunk(text, maxPiece) {
		w.buffer = append(binary.LittleEndian.AppendUint16(append(w.buffer[:0], w.stream), uint16(len(piece))), piece...)
		if _, err := w.pipe.Write(w.buffer); err != nil {
			return 0, err
		}
	}
	return len(text), nil
}

// A steering is the runner's hold on a process.
type steering struct {
	Process
	sizes chan Size
}

func (s *server) run(ctx context.Context, request runRequest, emit func(None) error) (r boxReply[Result], err error) {
	pipes := request.Files.Files
	defer closeAll(pipes...)
	box, err := s.boxes.get(request.Box)
	if err != nil || len(pipes) == 0 {
		r.Reply, err = pack(Result{}, cmp.Or(err, errProtocol))
		return r, err
	}
	command := Command{
		Name: request.Name, Timeout: request.Timeout, MaxOutput: request.MaxOutput, Dir: string(request.Dir), Env: convert[string](request.Env),
		Stdout: &pieceWriter{pipe: pipes[0], stream: stdout}, Stderr: &pieceWriter{pipe: pipes[0], stream: stderr},
	}
	for _, words := range request.Programs {
		command.Programs = append(command.Programs, Program{Path: string(words[0]), Argv: convert[string](words[1:])})
	}
	if request.Checked {
		line := link.Open(pipes[1])
		defer line.Close() // and the sockets that it keeps for the next call
		command.Checker, pipes = remoteChecker{line}, pipes[1:]
	}
	if len(pipes) > 1 {
		command.Stdin = pipes[1]
	}
	if request.Steered {
		r.Reply, err = pack(s.runSteered(ctx, box, command, request, emit))
	} else {
		r.Reply, err = pack(box.Run(ctx, command))
	}
	r.Warning = warningOf(box)
	return r, err
}

func (s *server) runSteered(ctx context.Context, box Box, command Command, request runRequest, emit func(None) error) (result Result, err error) {
	held := &steering{sizes: make(chan Size, 16)}
	if t := request.Terminal; t != nil {
		command.Terminal = &Terminal{Rows: t.Size.Rows, Cols: t.Size.Cols, Type: t.Type, Resize: held.sizes}
	}
	if held.Process, err = box.Start(ctx, command); err != nil {
		return result, err
	}
	s.processes.put(request.Process, held)
	defer s.processes.remove(request.Process)
	_ = emit(None{}) // a monitor that is gone ends ctx, and so the process
	return held.Wait()
}

func (s *server) steer(_ context.Context, request steerRequest) (reply[None], error) {
	held, err := s.processes.get(request.Process)
	switch {
	case errors.Is(err, ErrClosed):
		err = os.ErrProcessDone
	case request.Size == nil:
		err = held.Signal(request.Signal)
	default:
		select {
		case held.sizes <- *request.Size:
		default: // nothing reads them any more
		}
	}
	return pack(None{}, err)
}
