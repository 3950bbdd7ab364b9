// Package index answers the console's questions about a long audit log without
// reading all of it each time.
//
// It cuts each segment into blocks, and keeps a summary of those that it has read: the
// numbers and times in the block, a Bloom filter of its text, and its denials. A summary
// only says which blocks to pass over or how to count them. Records are always read from
// the log, and nothing is stored.
package index

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
)

const (
	blockSize = 256 << 10
	// maxLine is the longest line that the log writes.
	maxLine = 4 << 20
	// room is the memory for filters, and as much again for denials. It is the newest
	// blocks' first. The others are read whenever a query reaches them.
	room = 32 << 20
)

// An Index is safe for concurrent use. The zero value is ready.
type Index struct {
	mu       sync.Mutex
	segments map[string]segment // by path

	filters, denials atomic.Int64 // bytes in use
	warming          atomic.Int32
	// room and blockSize are the constants, unless a test sets them.
	room, blockSize int64
}

// A segment is one file of the log, as it was at one moment.
type segment struct {
	path   string
	first  uint64
	info   fs.FileInfo
	end    []byte // its last bytes, by which a file that has only grown is known
	blocks []*block
}

// A block is the lines that begin in one stretch of a segment.
type block struct {
	reading sync.Mutex
	summary atomic.Pointer[summary]
}

// A place is a block in one view of the log.
type place struct {
	*block
	in           *segment
	offset, size int64
}

// Forget frees the memory.
func (x *Index) Forget() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.segments = nil
}

// view returns the blocks of the log as it is now, the newest first. The summaries of a
// file that was cut, replaced or edited are dropped.
func (x *Index) view(dir string) (iter.Seq[place], error) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.room == 0 {
		x.room, x.blockSize = room, blockSize
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var segments []segment
	byPath := map[string]segment{}
	for _, entry := range slices.Backward(entries) {
		number, isLog := strings.CutSuffix(entry.Name(), ".jsonl")
		first, err := strconv.ParseUint(number, 10, 63)
		if !isLog || err != nil {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		s, err := x.segments[path].renewed(path, x.blockSize)
		if errors.Is(err, fs.ErrNotExist) {
			continue // retention took it meanwhile
		} else if err != nil {
			return nil, err
		}
		s.first = first
		segments, byPath[path] = append(segments, s), s
	}
	x.segments = byPath
	places := func(yield func(place) bool) {
		for i := range segments {
			for n, b := range slices.Backward(segments[i].blocks) {
				if !yield(place{b, &segments[i], int64(n) * x.blockSize, x.blockSize}) {
					return
				}
			}
		}
	}
	x.makeRoom(places)
	return places, nil
}

func (s segment) renewed(path string, blockSize int64) (segment, error) {
	info, err := os.Stat(path)
	if err != nil {
		return s, err
	}
	same := s.info != nil && os.SameFile(s.info, info)
	if same && info.Size() == s.info.Size() && info.ModTime().Equal(s.info.ModTime()) {
		return s, nil
	}
	const endSize = 128 // which holds a record's hash
	next := segment{path: path, info: info}
	if same && info.Size() > s.info.Size() {
		if end, err := readRange(path, s.info.Size()-endSize, s.info.Size()); err == nil && bytes.Equal(end, s.end) {
			next.blocks = slices.Clip(s.blocks)
		}
	}
	for int64(len(next.blocks))*blockSize < info.Size() {
		next.blocks = append(next.blocks, &block{})
	}
	next.end, err = readRange(path, info.Size()-endSize, info.Size())
	return next, err
}

// makeRoom counts the memory in use, and takes from the oldest blocks what newer ones need.
func (x *Index) makeRoom(places iter.Seq[place]) {
	var filters, denials int64
	for p := range places {
		s := p.summary.Load()
		if s == nil {
			continue
		}
		kept, most := *s, x.room-x.room/8
		if filters+s.filter.size() > most {
			kept.filter = nil
		}
		if denials+s.denials.size() > most {
			kept.denials = nil
		}
		if kept != *s {
			p.summary.CompareAndSwap(s, new(kept))
		}
		filters, denials = filters+kept.filter.size(), denials+kept.denials.size()
	}
	x.filters.Store(filters)
	x.denials.Store(denials)
}

// readRange returns less than was asked for if the file is shorter.
func readRange(path string, from, to int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	from = max(from, 0)
	data := make([]byte, to-from)
	n, err := f.ReadAt(data, from)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return data[:n], err
}

// lines returns the block's whole lines, and whether no more can be added to them.
func (p place) lines() (text string, closed bool, _ error) {
	from, last := max(p.offset-1, 0), p.offset+p.size-1
	for more := int64(4 << 10); ; more *= 32 {
		to := min(last+more, p.in.info.Size())
		data, err := readRange(p.in.path, from, to)
		if errors.Is(err, fs.ErrNotExist) {
			return "", false, nil // retention took it meanwhile
		} else if err != nil {
			return "", false, err
		}
		own := data[:min(int64(len(data)), last-from)]
		end := bytes.IndexByte(data[len(own):], '\n')
		if closed = end >= 0; closed {
			data = data[:len(own)+end+1]
		} else if to < p.in.info.Size() && more < maxLine && (p.offset == 0 || bytes.Contains(own, []byte("\n"))) {
			continue
		}
		if p.offset > 0 {
			_, data, _ = bytes.Cut(data, []byte("\n"))
		}
		return string(data[:bytes.LastIndexByte(data, '\n')+1]), closed || to < p.in.info.Size(), nil
	}
}

// known returns the block's summary, if it has one that holds in this view.
func (p place) known() *summary {
	if s := p.summary.Load(); s != nil && (s.openAt == 0 || s.openAt == p.in.info.Size()) {
		return s
	}
	return nil
}

// summarize reads the block, unless another has just done so, and keeps as much of
// its summary as there is room for.
func (x *Index) summarize(p place) (*summary, error) {
	p.reading.Lock()
	defer p.reading.Unlock()
	return x.summarizeLocked(p)
}

func (x *Index) summarizeLocked(p place) (*summary, error) {
	if s := p.known(); s != nil && s.denials != nil {
		return s, nil
	}
	text, closed, err := p.lines()
	if err != nil {
		return nil, err
	}
	s := summarize(text)
	if !closed {
		s.openAt = p.in.info.Size()
	}
	kept := *s
	if x.filters.Add(s.filter.size()) > x.room {
		kept.filter = nil
	}
	if x.denials.Add(s.denials.size()) > x.room {
		x.denials.Add(-s.denials.size())
		kept.denials = nil
	}
	p.summary.Store(&kept)
	return s, nil
}

// Warm reads ahead, from the newest record back, until ctx ends or the memory is used.
// It leaves a core free where there are several.
func (x *Index) Warm(ctx context.Context, dir string) {
	defer x.warming.Add(-1)
	if x.warming.Add(1) > 1 {
		return
	}
	places, err := x.view(dir)
	if err != nil {
		return // which the next query reports
	}
	var readers sync.WaitGroup
	for range min(max(runtime.GOMAXPROCS(0)-1, 1), 4) {
		readers.Go(func() {
			for p := range places {
				if ctx.Err() != nil || x.filters.Load() > x.room {
					return
				}
				if p.known() == nil && p.reading.TryLock() {
					_, _ = x.summarizeLocked(p) // as above
					p.reading.Unlock()
				}
			}
		})
	}
	readers.Wait()
}
