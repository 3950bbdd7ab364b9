package core

import (
	"context"
	"io"
	"strconv"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/who"
)

// A Copy takes a file or a whole folder into or out of a sandbox, with one decision
// and one pair of records. The host's side is the client's: its path is only its word.
type Copy struct {
	Caller       who.Caller
	Host, Inside string
	// Open gives the stream of package archive, once the copy is recorded. It must end with its context.
	Open func(context.Context) (io.ReadWriteCloser, error)
}

// CopyIn needs the write_file tool, and the policy's write key decides it.
func (p *Pipeline) CopyIn(ctx context.Context, c Copy, approver approval.Approver) Result {
	a := p.writing(c.Caller, approver, "copies from the host, with all that a folder holds; the content is not shown")
	return a.copy(ctx, c, c.Host, ":"+c.Inside, func(ctx context.Context, box *liveBox, stream io.ReadWriter) error {
		return box.Unpack(ctx, c.Host, c.Inside, stream)
	})
}

// CopyOut needs the read_file and list_files tools.
func (p *Pipeline) CopyOut(ctx context.Context, c Copy) Result {
	a := p.reading(c.Caller, config.ToolReadFile)
	return a.copy(ctx, c, ":"+c.Inside, c.Host, func(ctx context.Context, box *liveBox, stream io.ReadWriter) error {
		return box.Pack(ctx, c.Inside, stream)
	})
}

func (a *attempt) copy(ctx context.Context, c Copy, source, target string, move func(context.Context, *liveBox, io.ReadWriter) error) Result {
	a.pace, a.record.Command = streamed, escape.Shell([]string{"cp", source[:min(len(source), maxPath+1)], target[:min(len(target), maxPath+1)]})
	return a.fileOp(ctx, []string{"cp", c.Inside}, func(ctx context.Context, box *liveBox) error {
		stream, err := c.Open(ctx)
		if err != nil {
			return err
		}
		defer stream.Close()
		counted := &countedStream{ReadWriter: stream}
		err = move(ctx, box, counted)
		a.record.Detail = map[string]string{"archive_bytes": strconv.FormatInt(counted.bytes, 10)}
		return err
	})
}

type countedStream struct {
	io.ReadWriter
	bytes int64
}

func (s *countedStream) Read(p []byte) (int, error) {
	n, err := s.ReadWriter.Read(p)
	s.bytes += int64(n)
	return n, err
}

func (s *countedStream) Write(p []byte) (int, error) {
	n, err := s.ReadWriter.Write(p)
	s.bytes += int64(n)
	return n, err
}
