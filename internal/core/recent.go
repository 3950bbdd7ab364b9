package core

import (
	"io"
	"slices"
	"sync"
)

// recent is the end of the output of a command that Exec runs, whose streams go to its
// client alone.
type recent struct {
	mu   sync.Mutex
	tail tail
	size int64
}

type recentWriter struct {
	*recent
	to io.Writer // nil discards
}

func (w recentWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	w.tail.add(p)
	w.size += int64(len(p))
	w.mu.Unlock()
	if w.to == nil {
		return len(p), nil
	}
	return w.to.Write(p)
}

// Latest is Output for any process. Of one that Exec runs, only the very end is kept.
func (p *Process) Latest() []Chunk {
	if p.lasts() {
		return p.output.snapshot()
	}
	p.recent.mu.Lock()
	defer p.recent.mu.Unlock()
	data := slices.Clone(p.recent.tail.last(tailSize))
	return []Chunk{{Stream: Stdout, Offset: p.recent.size - int64(len(data)), Data: data}}
}
