package audit

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
)

// VerifyOptions holds what was kept out of reach of whoever can write the log.
type VerifyOptions struct {
	// PublicKey is used in place of the key beside the log.
	PublicKey string
	// Checkpoints must match the log, as well as those beside it.
	Checkpoints []Checkpoint
	// Progress, if set, hears how many bytes have been read, and of how many.
	Progress func(done, total int64)
}

// Report is the outcome of Verify.
type Report struct {
	// Problem is the first thing wrong, and nil if the log is sound.
	Problem *TamperError `json:"problem,omitempty"`
	// Records were found sound, numbered First to Last. First is above 1 once
	// retention has removed a segment.
	Records uint64 `json:"records"`
	First   uint64 `json:"first,omitempty"`
	Last    uint64 `json:"last,omitempty"`
	// Signed is the last record that a checkpoint covers. Later ones could be
	// cut off without a trace.
	Signed uint64 `json:"signed,omitempty"`
	// TornBytes counts an unfinished last line, such as a crash leaves. It is
	// no problem: the next writer sets it aside.
	TornBytes int `json:"torn_bytes,omitempty"`
	// Pruning is set if retention has removed the record of a given checkpoint,
	// and nothing else is wrong.
	Pruning *Pruning `json:"pruning,omitempty"`
	// MissingOutputs counts the records whose kept output is gone. A power cut or
	// a copy of the segments alone does that too, so it is no problem. One that
	// was changed is.
	MissingOutputs uint64 `json:"missing_outputs,omitempty"`
}

// A TamperError names the place where a log fails to verify.
type TamperError struct {
	// Seq is the first bad or missing record, or 0 if a note or key is at fault.
	Seq uint64 `json:"seq,omitempty"`
	// File is a name in the log's folder, and Line counts from 1.
	File   string `json:"file,omitempty"`
	Line   int    `json:"line,omitempty"`
	Reason string `json:"reason"`
}

func (p *TamperError) Error() string {
	switch {
	case p.Line > 0:
		return fmt.Sprintf("%s (%s, line %d)", p.Reason, p.File, p.Line)
	case p.File != "":
		return fmt.Sprintf("%s (%s)", p.Reason, p.File)
	}
	return p.Reason
}

// Verify checks the chain and the checkpoints of the log in dir, which may be
// in use. It changes nothing. What is wrong with the log is in the report; an
// error means that it could not be checked.
func Verify(dir string, o VerifyOptions) (Report, error) {
	if o.PublicKey != "" {
		if _, err := newVerifier(o.PublicKey); err != nil {
			return Report{}, fault.Errorf("the public key is not valid: %w", err).Hint("give the line that `supervisor audit key` printed")
		}
	}
	report, err := verifyOnce(dir, o)
	if errors.Is(err, fs.ErrNotExist) {
		report, err = verifyOnce(dir, o) // retention took a segment meanwhile
	}
	if err != nil && !errors.As(err, &report.Problem) {
		return Report{}, readError(dir, err)
	}
	return report, nil
}

func verifyOnce(dir string, o VerifyOptions) (Report, error) {
	s, err := takeSnapshot(dir, o)
	if err != nil {
		return Report{}, err
	}
	w := walk{anchors: s.anchors, head: origin(), buffer: make([]byte, readSize)}
	progress := newMeter(s.segments, o.Progress)
	for i, segment := range s.segments {
		size := int64(-1)
		if i == len(s.segments)-1 {
			size = s.lastSize
		}
		if err := w.segment(segment, size, progress); err != nil {
			return w.report, err
		}
	}
	if err := w.anchors.finish(w.report); err != nil {
		return w.report, err
	}
	if s.stray != "" {
		return w.report, &TamperError{File: s.stray, Reason: "a file is named like a segment but is not part of the chain"}
	}
	if w.report.Pruning, err = w.anchors.judgePruning(); err != nil {
		return w.report, err
	}
	w.report.Signed = w.anchors.signed
	return w.report, nil
}

// snapshot is the log at one moment between writes.
type snapshot struct {
	segments []segment
	lastSize int64
	anchors  *anchors
	stray    string
}

func takeSnapshot(dir string, o VerifyOptions) (s snapshot, err error) {
	folder, err := os.Open(dir)
	switch {
	case err == nil:
		defer folder.Close()
		if err := flock(folder, unix.LOCK_SH); err != nil {
			return s, err
		}
		defer func() { err = errors.Join(err, flock(folder, unix.LOCK_UN)) }()
	case !errors.Is(err, fs.ErrNotExist):
		return s, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return s, err
	}
	if s.segments, err = listSegments(dir); err != nil {
		return s, err
	}
	var conflicts []string
	for _, entry := range entries {
		name := entry.Name()
		number, isLog := strings.CutSuffix(name, segmentSuffix)
		switch {
		case isLog && (number == "" || strings.Trim(number, "0123456789") != ""):
			s.stray = name
		case strings.HasPrefix(name, conflictPrefix):
			conflicts = append(conflicts, name)
		}
	}
	if len(s.segments) > 0 {
		info, err := os.Stat(s.segments[len(s.segments)-1].path)
		if err != nil {
			return s, err
		}
		s.lastSize = info.Size()
	}
	s.anchors, err = loadAnchors(dir, conflicts, o)
	return s, err
}

// walk follows the chain from its first record to its last.
type walk struct {
	anchors *anchors
	head    link
	report  Report
	buffer  []byte
}

// segment checks one file. Only the last has a size, and may end in a torn line.
func (w *walk) segment(s segment, size int64, progress *meter) error {
	f, fullSize, err := s.open()
	if err != nil {
		return err
	}
	defer f.Close()
	isLast := size >= 0
	if !isLast {
		size = fullSize
	}
	lines := scanLines(progress.watch(io.LimitReader(f, size)), w.buffer)
	number := 1
	for ; lines.Scan(); number++ {
		line, ended := bytes.CutSuffix(lines.Bytes(), []byte("\n"))
		if _, whole := parseFrame(line); isLast && !ended && !whole {
			w.report.TornBytes = len(line)
			break
		}
		if p := w.record(line); p != nil {
			p.File, p.Line = filepath.Base(s.path), number
			return p
		}
		if err := w.output(s, line); err != nil {
			return err
		}
		if number == 1 && w.head.seq != s.first {
			// Queries go by the names, and would pass over these records.
			return &TamperError{Seq: w.head.seq, File: filepath.Base(s.path), Line: 1,
				Reason: fmt.Sprintf("record %d begins a segment that is named for record %d", w.head.seq, s.first)}
		}
	}
	if errors.Is(lines.Err(), bufio.ErrTooLong) {
		p := w.unreadable(nil)
		p.File, p.Line = filepath.Base(s.path), number
		return p
	}
	return lines.Err()
}

// record checks one line against its own hash, the record before it, and any
// checkpoint that names it.
func (w *walk) record(line []byte) *TamperError {
	f, ok := parseFrame(line)
	if !ok {
		return w.unreadable(line)
	}
	if w.report.Records == 0 {
		w.head = w.anchors.before(f)
	}
	want := w.head.seq + 1
	switch {
	case digestOf(f.hashed) != f.hash:
		return problem(want, "record %d was changed: it does not match its hash", want)
	case f.seq > want:
		return problem(want, "record %d is missing or out of order: record %d is in its place", want, f.seq)
	case f.seq < want:
		return problem(want, "record %d is repeated or out of order: it is in the place of record %d", f.seq, want)
	case f.prev != w.head.hash && w.report.Records > 0:
		return problem(w.head.seq, "record %d or %d was rewritten: the second does not follow from the first", w.head.seq, want)
	case f.prev != w.head.hash:
		return problem(want, "record %d was rewritten: it does not follow from the start of the log", want)
	}
	if p := w.anchors.check(f.link); p != nil {
		return p
	}
	w.anchors.notePruning(line)
	if w.report.Records++; w.report.First == 0 {
		w.report.First = f.seq
	}
	w.head, w.report.Last = f.link, f.seq
	return nil
}

func (w *walk) unreadable(line []byte) *TamperError {
	want := w.head.seq + 1
	if w.report.Records == 0 {
		want = w.anchors.start.seq + 1
	}
	cause := "the line is not a record"
	switch {
	case bytes.HasSuffix(line, []byte("\r")):
		cause = "the file was saved with CRLF line endings"
	case bytes.HasPrefix(line, []byte("\uFEFF")):
		cause = "the file was saved with a byte-order mark"
	case newerFormat(line):
		return problem(want, "record %d is in a newer format, which this release cannot verify", want)
	}
	return problem(want, "record %d was changed: %s", want, cause)
}

func problem(seq uint64, format string, args ...any) *TamperError {
	return &TamperError{Seq: seq, Reason: fmt.Sprintf(format, args...)}
}
