// Package kept keeps both ends of a stream of any length, with no secret in them.
package kept

import (
	"slices"
	"unicode/utf8"

	"agent-supervisor/audit"
)

// margin is held beyond each end until it has been redacted, so that a secret
// which a cut would halve is still recognised. A private key's PEM block fits.
const margin = 16 << 10

// A Buffer takes memory only as it fills, and never much more than its limit.
type Buffer struct {
	limit int
	size  int64
	head  []byte
	// tail is a ring once it is full, and its oldest byte is at next.
	tail []byte
	next int
}

// New returns a Buffer of which at most limit bytes are kept.
func New(limit int) *Buffer { return &Buffer{limit: limit} }

// Add appends to the stream.
func (b *Buffer) Add(p []byte) {
	b.size += int64(len(p))
	room := (b.limit+1)/2 + margin
	for _, end := range []*[]byte{&b.head, &b.tail} {
		n := min(len(p), room-len(*end))
		*end, p = append(*end, p[:n]...), p[n:]
	}
	for p = p[max(0, len(p)-room):]; len(p) > 0; {
		n := copy(b.tail[b.next:], p)
		b.next, p = (b.next+n)%room, p[n:]
	}
}

// Stream returns what is kept. Redaction sees whole ends, so where the writes
// began and ended makes no difference to it.
func (b *Buffer) Stream(name string, redact func(string) string) audit.Stream {
	head, tail := string(b.head), string(slices.Concat(b.tail[b.next:], b.tail[:b.next]))
	omitted := b.size - int64(len(head)+len(tail))
	headEnd, tailStart := b.limit/2, 0
	if omitted == 0 {
		all := redact(head + tail)
		if len(all) <= b.limit {
			return audit.Stream{Name: name, Size: b.size, Head: []byte(all)}
		}
		head, tail = all[:headEnd+1], all[headEnd+1:]
	} else {
		// The margins go even if redaction has made room: half a secret may be in them.
		head, tail = redact(head), redact(tail)
		headEnd, tailStart = max(0, min(headEnd, len(head)-margin)), min(margin, len(tail))
	}
	tailStart = max(tailStart, len(tail)-(b.limit+1)/2)
	for least := max(0, headEnd-utf8.UTFMax+1); headEnd > least && !utf8.RuneStart(head[headEnd]); {
		headEnd--
	}
	for most := min(len(tail), tailStart+utf8.UTFMax-1); tailStart < most && !utf8.RuneStart(tail[tailStart]); {
		tailStart++
	}
	omitted += int64(len(head) - headEnd + tailStart)
	return audit.Stream{Name: name, Size: b.size, Head: []byte(head[:headEnd]), Tail: []byte(tail[tailStart:]), Omitted: omitted}
}
