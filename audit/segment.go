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
	"slices"
	"sort"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

const segmentSuffix = ".jsonl"

// segment is one file of the log, named for the number of its first record so
// that names sort in the chain's order.
type segment struct {
	path  string
	first uint64
}

func segmentAt(dir string, first uint64) segment {
	return segment{path: filepath.Join(dir, fmt.Sprintf("%016d%s", first, segmentSuffix)), first: first}
}

// listSegments returns the segments in order. A missing folder has none.
func listSegments(dir string) ([]segment, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var segments []segment
	for _, entry := range entries {
		number, ok := strings.CutSuffix(entry.Name(), segmentSuffix)
		if first, err := strconv.ParseUint(number, 10, 63); ok && err == nil {
			segments = append(segments, segment{path: filepath.Join(dir, entry.Name()), first: first})
		}
	}
	return segments, nil
}

// segmentsFrom drops the segments that end before record seq.
func segmentsFrom(segments []segment, seq uint64) []segment {
	later := sort.Search(len(segments), func(i int) bool { return segments[i].first > seq })
	return segments[max(later-1, 0):]
}

// gaplessSegments lists the segments from record seq on, without the folder's lock. A
// listing may show a segment that was made meanwhile and miss the one before it, so a
// second is taken, and believed as far as the first went.
func gaplessSegments(dir string, seq uint64) ([]segment, error) {
	first, err := listSegments(dir)
	if first = segmentsFrom(first, seq); err != nil || len(first) < 2 {
		return first, err
	}
	second, err := listSegments(dir)
	second = slices.DeleteFunc(second, func(s segment) bool { return s.first > first[len(first)-1].first })
	return segmentsFrom(second, seq), err
}

// tail is the end of a segment.
type tail struct {
	last []byte // the last line that has a frame; nil if there is none
	// unended is what follows the last newline. It is the same as last when
	// a whole record lacks only its newline.
	unended []byte
}

// readTail reads as little of the end of a segment as it can.
func readTail(f io.ReaderAt, size int64) (tail, error) {
	for window := int64(4 << 10); ; window *= 8 {
		data := make([]byte, min(window, size))
		if _, err := f.ReadAt(data, size-int64(len(data))); err != nil {
			return tail{}, err
		}
		lines := bytes.Split(data, []byte("\n"))
		t := tail{unended: lines[len(lines)-1]}
		if window < size {
			lines = lines[1:] // it may begin before the window
		}
		for i := len(lines) - 1; i >= 0; i-- {
			if _, ok := parseFrame(lines[i]); ok {
				t.last = lines[i]
				return t, nil
			}
			if newerFormat(lines[i]) {
				return tail{}, errNewerFormat
			}
		}
		if window >= size {
			return t, nil
		}
		if window > 2*maxLine {
			return tail{}, errors.New("it ends in a long run of text that is not records")
		}
	}
}

// lastLine returns the last record of a segment, or nil if it has none.
func (s segment) lastLine() ([]byte, error) {
	f, size, err := s.open()
	if err != nil {
		return nil, err
	}
	defer f.Close()
	t, err := readTail(f, size)
	return t.last, err
}

// lineAt returns the line of record seq, or of the next that the segment has.
func (s segment) lineAt(seq uint64) ([]byte, error) {
	f, size, err := s.open()
	if err != nil {
		return nil, err
	}
	defer f.Close()
	offset := seek(f, size, seq)
	line, err := bufio.NewReader(io.NewSectionReader(f, offset, maxLine)).ReadBytes('\n')
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return bytes.TrimSuffix(line, []byte("\n")), err
}

func (s segment) open() (*os.File, int64, error) {
	f, err := os.Open(s.path)
	if err != nil {
		return nil, 0, err
	}
	info, err := f.Stat()
	if err != nil {
		return nil, 0, errors.Join(err, f.Close())
	}
	return f, info.Size(), nil
}

// seek finds by bisection the offset of the first line numbered seq or more.
// Among damaged lines it errs towards the start.
func seek(f io.ReaderAt, size int64, seq uint64) int64 {
	reader := bufio.NewReader(nil)
	// lineFrom finds the first line that starts at offset or later.
	lineFrom := func(offset int64) (start int64, reached bool) {
		start = max(offset-1, 0)
		reader.Reset(io.NewSectionReader(f, start, size-start))
		for skipping := offset > 0; skipping; {
			part, err := reader.ReadSlice('\n')
			start += int64(len(part))
			skipping = errors.Is(err, bufio.ErrBufferFull)
		}
		prefix, _ := reader.Peek(len(lineStart) + 21) // short at the end of the file
		found, ok := parseSeq(prefix)
		return start, !ok || found >= seq
	}
	start, _ := lineFrom(int64(sort.Search(int(size), func(offset int) bool {
		_, reached := lineFrom(int64(offset))
		return reached
	})))
	return start
}

// flock retries when a signal interrupts the wait.
func flock(f *os.File, how int) error {
	for {
		if err := unix.Flock(int(f.Fd()), how); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// replaceFile gives a file new content, or after a crash leaves the old. The
// caller holds the folder's lock, so one temporary name is enough.
func replaceFile(path string, data []byte) error {
	temporary := filepath.Join(filepath.Dir(path), "temporary")
	f, err := os.OpenFile(temporary, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return errors.Join(err, os.Remove(temporary))
	}
	return os.Rename(temporary, path)
}
