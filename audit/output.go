package audit

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/fault"
)

// Output is kept in output/SEGMENT/ID, where SEGMENT is the number of the segment
// that holds the record, so that both go together. The file is one line of JSON,
// an outputHeader, and then each stream's head and tail.
const (
	outputFolder  = "output"
	outputVersion = 1
	maxOutputFile = 256 << 20
)

// What ReadOutput finds in place of the file that a record names.
var (
	ErrOutputMissing = errors.New("the kept output is missing")
	ErrOutputChanged = errors.New("the kept output does not match its record")
)

// The names of streams.
const (
	Stdin  = "stdin"
	Stdout = "stdout"
	Stderr = "stderr"
	// Mixed is stdout and stderr as they came, which is how an excerpt has them.
	Mixed = "output"
)

// A Stream is what is kept of something that a command printed or was fed.
type Stream struct {
	Name string
	// Size is that of all of it, before redaction.
	Size int64
	// Omitted bytes lay between Head and Tail. With none, Head is all.
	Head, Tail []byte
	Omitted    int64
}

// Text returns the stream's ends, with a line between them that marks the cut.
func (s Stream) Text() []byte {
	if s.Omitted == 0 {
		return s.Head
	}
	return slices.Concat(s.Head, fmt.Appendf(nil, "\n[… %d bytes cut …]\n", s.Omitted), s.Tail)
}

type outputHeader struct {
	Version int            `json:"v"`
	Streams []streamHeader `json:"streams"`
}

type streamHeader struct {
	Name    string `json:"name"`
	Size    int64  `json:"bytes"`
	Head    uint32 `json:"head"`
	Omitted int64  `json:"omitted"`
	Tail    uint32 `json:"tail"`
}

func encodeOutput(streams []Stream) ([]byte, error) {
	header, parts := outputHeader{Version: outputVersion}, [][]byte{nil, []byte("\n")}
	for _, s := range streams {
		header.Streams = append(header.Streams, streamHeader{s.Name, s.Size, uint32(len(s.Head)), s.Omitted, uint32(len(s.Tail))})
		parts = append(parts, s.Head, s.Tail)
	}
	parts[0], _ = json.Marshal(header) // always encodes
	data := slices.Concat(parts...)
	if len(data) > maxOutputFile {
		return nil, fmt.Errorf("it is over %d bytes", maxOutputFile)
	}
	return data, nil
}

func decodeOutput(data []byte) (streams []Stream, _ error) {
	line, rest, _ := bytes.Cut(data, []byte("\n"))
	var header outputHeader
	if json.Unmarshal(line, &header) != nil || header.Version != outputVersion {
		return nil, fault.New("the kept output is in a format that this program cannot read").Hint("upgrade the supervisor")
	}
	for _, h := range header.Streams {
		head, end := int64(h.Head), int64(h.Head)+int64(h.Tail)
		if end > int64(len(rest)) {
			return nil, ErrOutputChanged
		}
		streams = append(streams, Stream{h.Name, h.Size, rest[:head:head], rest[head:end:end], h.Omitted})
		rest = rest[end:]
	}
	return streams, nil
}

// outputs is the folder of the segment's records.
func (s segment) outputs() string {
	return filepath.Join(filepath.Dir(s.path), outputFolder, strings.TrimSuffix(filepath.Base(s.path), segmentSuffix))
}

func namesFile(id string) bool {
	return len(id) <= 255 && filepath.IsLocal(id) && filepath.Base(id) == id && id != "." && !strings.Contains(id, "\x00")
}

// An outputFile has been written, and its record has not. The zero value is none.
type outputFile struct{ path string }

// keepOutput stores r's streams and binds r to them. It holds no lock while it
// writes. A failure is told in the record, which matters more than the output.
func (l *Log) keepOutput(r *Record) (file outputFile) {
	if len(r.Streams) == 0 {
		return file
	}
	l.mu.Lock()
	s := l.active.segment
	l.mu.Unlock()
	data, err := encodeOutput(r.Streams)
	switch {
	case err != nil:
	case s.path == "":
		err = fs.ErrClosed
	case !namesFile(r.ID):
		err = errors.New("the record's id cannot name a file")
	default:
		file.path = filepath.Join(s.outputs(), r.ID)
		err = writeNew(file.path, data)
	}
	if r.Streams = nil; err != nil {
		loseOutput(r, err)
		return outputFile{}
	}
	r.OutputHash, r.KeptBytes = digestOf(data).String(), int64(len(data))
	return file
}

func writeNew(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err = errors.Join(err, f.Close()); err != nil {
		_ = os.Remove(path) // or else retention does
	}
	return err
}

func loseOutput(r *Record, why error) {
	detail := map[string]string{"output_lost": why.Error()}
	maps.Copy(detail, r.Detail)
	r.Detail, r.OutputHash, r.KeptBytes = detail, "", 0
}

// writeWith is write for a record that may have a file, which it moves if a
// segment was begun meanwhile. The folder is locked.
func (l *Log) writeWith(r Record, file *outputFile) error {
	if file.path == "" {
		return l.write(r)
	}
	if l.active.size >= l.options.SegmentSize {
		if err := l.rotate(); err != nil {
			return err
		}
	}
	if path := filepath.Join(l.active.outputs(), filepath.Base(file.path)); path != file.path {
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.Rename(file.path, path)); err != nil {
			loseOutput(&r, err)
			file.discard()
			return l.write(r)
		}
		file.path = path
	}
	err := l.write(r)
	if err == nil {
		file.path = ""
	}
	return err
}

// discard removes a file whose record was not written.
func (f *outputFile) discard() {
	if f.path != "" {
		_ = os.Remove(f.path) // or else retention does
	}
}

// ReadOutput returns what the log in dir keeps of the streams of a command, given
// its result record. Where that names no file, it is the excerpt.
func ReadOutput(dir string, r Record) ([]Stream, error) {
	if r.OutputHash == "" {
		return excerptStreams(r), nil
	}
	segments, err := listSegments(dir)
	if err != nil {
		return nil, readError(dir, err)
	}
	var data []byte
	if segments, err = segmentsFrom(segments, r.Seq), ErrOutputMissing; len(segments) > 0 {
		data, err = segments[0].readOutput(r.ID, r.OutputHash)
	}
	switch {
	case errors.Is(err, ErrOutputMissing):
		return nil, fault.Errorf("record %d: %w", r.Seq, err).Hint("it was removed, left out of a copy or lost in a power cut; the record has an excerpt")
	case errors.Is(err, ErrOutputChanged):
		return nil, fault.Errorf("record %d: %w", r.Seq, err).Hint("the file was changed after it was written; run `supervisor audit verify`")
	case err != nil:
		return nil, readError(dir, err)
	}
	return decodeOutput(data)
}

// readOutput returns the file of one of the segment's records, if it has that hash.
func (s segment) readOutput(id, hash string) ([]byte, error) {
	if !namesFile(id) {
		return nil, ErrOutputChanged
	}
	path := filepath.Join(s.outputs(), id)
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, ErrOutputMissing
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular() || info.Size() > maxOutputFile:
		return nil, ErrOutputChanged
	case info.Size() == 0: // as a power cut leaves it
		return nil, ErrOutputMissing
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data := make([]byte, info.Size())
	if _, err := io.ReadFull(f, data); err != nil {
		return nil, err
	}
	if digestOf(data).String() != hash {
		return nil, ErrOutputChanged
	}
	return data, nil
}

// output checks the file that a sound record names, if it names one.
func (w *walk) output(s segment, line []byte) error {
	const key = `output_hash":"`
	if !bytes.Contains(line, []byte(key[len("output"):])) { // few letters are as rare as its first
		return nil
	}
	id, hash := skim(line).text(`id":"`), skim(line).text(key)
	if !isHash(hash) {
		return nil
	}
	_, err := s.readOutput(id, hash)
	switch {
	case errors.Is(err, ErrOutputMissing), errors.Is(err, fs.ErrNotExist):
		w.report.MissingOutputs++
		return nil
	case errors.Is(err, ErrOutputChanged):
		return &TamperError{
			Seq: w.head.seq, File: filepath.Join(outputFolder, filepath.Base(s.outputs()), id),
			Reason: fmt.Sprintf("the kept output of record %d was changed", w.head.seq),
		}
	}
	return err
}

func excerptStreams(r Record) []Stream {
	if r.OutputBytes == 0 {
		return nil
	}
	s := Stream{Name: Mixed, Size: r.OutputBytes, Head: []byte(r.Excerpt)}
	// A record with no policy is from before streams were counted and cuts marked.
	const oldExcerpt = 256
	switch old := r.Policy == ""; {
	case r.StderrBytes == r.OutputBytes:
		s.Name = Stderr
	case r.StderrBytes == 0 && !old:
		s.Name = Stdout
	case old && r.OutputBytes > oldExcerpt:
		s.Omitted = max(1, s.Size-int64(len(s.Head)))
	}
	if r.ExcerptCut {
		s.Head = bytes.TrimSuffix(s.Head, []byte("…"))
		s.Omitted = max(1, s.Size-int64(len(s.Head)))
	}
	return []Stream{s}
}
