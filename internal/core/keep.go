package core

import (
	"io"
	"strings"
	"sync"
	"unicode/utf8"

	"agent-supervisor/audit"
	"agent-supervisor/internal/kept"
)

// RedactLong removes known secrets from a text of any length.
func (p *Pipeline) RedactLong(text string) string { return p.options.RedactLong(text) }

// beginKeeping is put off until the excerpt cannot hold the output, so that most
// commands pay nothing. Until then the tails hold all of it.
func (s *sample) beginKeeping() {
	s.stdout, s.stderr = kept.New(s.keep), kept.New(s.keep)
	s.stdout.Add(s.outTail)
	s.stderr.Add(s.errTail)
}

// A fed watches a command's input go by. It may still be read after the command's end.
type fed struct {
	from io.Reader

	mu   sync.Mutex
	size int64
	kept *kept.Buffer // nil if it is only counted
}

// watchInput leaves a terminal alone: what is typed there unechoed is a password.
func (s *sample) watchInput(req Request) io.Reader {
	if req.Stdin == nil || req.Terminal != nil {
		return req.Stdin
	}
	if s.stdin = (&fed{from: req.Stdin}); s.keep > 0 {
		s.stdin.kept = kept.New(s.keep)
	}
	return s.stdin
}

func (f *fed) Read(p []byte) (int, error) {
	n, err := f.from.Read(p)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.size += int64(n); f.kept != nil {
		f.kept.Add(p[:n])
	}
	return n, err
}

// end returns what has been read, and keeps no more.
func (f *fed) end() (size int64, buffer *kept.Buffer) {
	if f == nil {
		return 0, nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	buffer, f.kept = f.kept, nil
	return f.size, buffer
}

// outcome returns what a result's record says of the streams.
func (s *sample) outcome(o Options) audit.Record {
	const cutMark = "…"
	text := o.Redact(string(s.head))
	r := audit.Record{OutputBytes: s.size, StderrBytes: s.errSize, ExcerptCut: len(text) > excerptSize || s.size > int64(len(s.head))}
	if r.Excerpt = strings.ToValidUTF8(text, ""); r.ExcerptCut {
		r.Excerpt = strings.ToValidUTF8(text[:min(len(text), excerptSize-len(cutMark))], "") + cutMark
	}
	var stdin *kept.Buffer
	r.StdinBytes, stdin = s.stdin.end()
	if s.keep == 0 || s.stdout == nil && !r.ExcerptCut && r.StdinBytes == 0 && utf8.ValidString(text) {
		return r
	}
	if s.stdout == nil {
		s.beginKeeping()
	}
	add := func(name string, size int64, buffer *kept.Buffer) {
		if size > 0 {
			r.Streams = append(r.Streams, buffer.Stream(name, o.RedactLong))
		}
	}
	add(audit.Stdin, r.StdinBytes, stdin)
	add(audit.Stdout, s.size-s.errSize, s.stdout)
	add(audit.Stderr, s.errSize, s.stderr)
	return r
}
