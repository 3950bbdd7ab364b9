package core

import (
	"context"
	"io"
	"slices"
	"sort"
	"sync"
	"time"
)

const (
	// KeptOutput is how much of a process's latest output is kept.
	KeptOutput = 1 << 20
	// chunkCost is what a chunk takes beside its data, and maxChunk where the next begins.
	chunkCost = 64
	maxChunk  = 32 << 10
	// firstReader is how long a new process waits for its first reader before it loses output.
	firstReader = 5 * time.Second
)

// Stream says where a piece of output came from. All of a terminal's is Stdout.
type Stream string

// The streams.
const (
	Stdout Stream = "stdout"
	Stderr Stream = "stderr"
	Notice Stream = "notice" // a line of the supervisor's
)

// A Chunk is a piece of output. Its Offset counts all the bytes before it, so a gap
// shows how much was not kept.
type Chunk struct {
	Stream Stream `json:"stream"`
	Offset int64  `json:"offset"`
	Data   []byte `json:"data"`
}

// End is the offset of the next chunk.
func (c Chunk) End() int64 { return c.Offset + int64(len(c.Data)) }

// output is the latest of what a process has printed.
type output struct {
	mu      sync.Mutex
	changed sync.Cond
	chunks  []Chunk
	size    int
	end     int64
	// waitedFor holds the offset that each reader which must miss nothing has reached.
	waitedFor map[*int64]struct{}
	first     *int64 // stands in for the first reader until that comes
	closed    bool
	// impatient is set once the process is being stopped, which no reader may hold up.
	impatient bool
}

func newOutput(life context.Context) *output {
	o := &output{first: new(int64)}
	o.changed.L, o.waitedFor = &o.mu, map[*int64]struct{}{o.first: {}}
	context.AfterFunc(life, func() { o.change(func() { o.impatient = true }) })
	return o
}

func (o *output) change(f func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	f()
	o.changed.Broadcast()
}

func (o *output) stopWaiting() { o.change(func() { delete(o.waitedFor, o.first) }) }

func (o *output) close() { o.change(func() { o.closed = true }) }

type outputWriter struct {
	output *output
	stream Stream
}

func (o *output) writer(stream Stream) io.Writer { return outputWriter{o, stream} }

func (w outputWriter) Write(data []byte) (int, error) {
	w.output.add(w.stream, data, true)
	return len(data), nil
}

func (o *output) add(stream Stream, data []byte, mayWait bool) {
	o.change(func() {
		if o.end == 0 {
			time.AfterFunc(firstReader, o.stopWaiting)
		}
		// Readers hold slices of a chunk's data, which appending does not touch.
		if last := len(o.chunks) - 1; last >= 0 && stream != Notice && o.chunks[last].Stream == stream && len(o.chunks[last].Data) < maxChunk {
			o.chunks[last].Data = append(o.chunks[last].Data, data...)
		} else {
			o.chunks, o.size = append(o.chunks, Chunk{stream, o.end, slices.Clone(data)}), o.size+chunkCost
		}
		o.size, o.end = o.size+len(data), o.end+int64(len(data))
		for o.changed.Broadcast(); o.size > KeptOutput && len(o.chunks) > 1; {
			switch oldest := o.chunks[0]; {
			case !o.unread(oldest):
				o.chunks[0], o.chunks, o.size = Chunk{}, o.chunks[1:], o.size-len(oldest.Data)-chunkCost
			case !mayWait:
				return
			default:
				o.changed.Wait()
			}
		}
	})
}

func (o *output) unread(c Chunk) bool {
	for at := range o.waitedFor {
		if *at < c.End() && !o.impatient {
			return true
		}
	}
	return false
}

func (o *output) snapshot() []Chunk {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.chunks)
}

// follow returns nil once it has passed on the last of the output.
func (o *output) follow(ctx context.Context, at int64, waitedFor bool, take func(Chunk) error) error {
	if waitedFor {
		o.change(func() {
			o.waitedFor[&at] = struct{}{}
			delete(o.waitedFor, o.first)
		})
		defer o.change(func() { delete(o.waitedFor, &at) })
	}
	defer context.AfterFunc(ctx, func() { o.change(func() {}) })()
	for {
		var next Chunk
		o.change(func() {
			for at >= o.end && !o.closed && ctx.Err() == nil {
				o.changed.Wait()
			}
			i := sort.Search(len(o.chunks), func(i int) bool { return o.chunks[i].End() > at })
			if i < len(o.chunks) {
				next = o.chunks[i]
				skip := max(at-next.Offset, 0)
				next.Offset, next.Data, at = next.Offset+skip, slices.Clip(next.Data[skip:]), next.End()
			}
		})
		if err := context.Cause(ctx); err != nil || next.Data == nil {
			return err
		}
		if err := take(next); err != nil {
			return err
		}
	}
}
