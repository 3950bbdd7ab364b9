// Package split cuts a long reply into numbered parts that each fit a message.
package split

import (
	"fmt"
	"sort"
	"strings"

	"github.com/rivo/uniseg"
)

// Part is one message. The Texts of all the parts, joined, are the whole reply.
type Part struct {
	// Label is a line such as "(1/3)", or "" for the only part.
	Label string
	// Open and Close continue a code block that the part does not hold whole.
	Open, Text, Close string
}

// String returns the part as it is to be sent.
func (p Part) String() string { return p.Label + p.Open + p.Text + p.Close }

// Text cuts text into parts whose size, by the caller's measure of what is sent,
// is at most limit. It cuts between paragraphs if it can, then between lines,
// sentences, words and characters, and keeps whole any code block that fits.
//
// The measure must grow with its text, and the limit must leave room for a
// label, two fences and a character: a few hundred will do.
func Text(text string, limit int, size func(Part) int) []Part {
	s := splitter{limit: limit, size: size}
	if len(text) <= s.reach() && s.fits(Fence{}, text) {
		return []Part{s.part(Fence{}, text)}
	}
	// The parts are measured with the widest label that any of them could get.
	for most := 9; ; most = most*10 + 9 {
		s.label = label(most, most)
		if parts := s.cutAll(text); len(parts) <= most {
			for i := range parts {
				parts[i].Label = label(i+1, len(parts))
			}
			return parts
		}
	}
}

func label(n, of int) string { return fmt.Sprintf("(%d/%d)\n", n, of) }

type splitter struct {
	limit int
	size  func(Part) int
	label string
}

// reach bounds the bytes of a part, so that the work is linear in the text.
func (s splitter) reach() int { return 4 * s.limit }

// part frames text, which starts inside the block open, if any. It goes by the
// part's own lines, so even a cut that makes a new fence leaves it balanced.
func (s splitter) part(open Fence, text string) Part {
	p := Part{Label: s.label, Text: text}
	if open.Marker != "" {
		p.Open = open.Marker + open.Language + "\n"
	}
	if last, _ := open.after(text); last.Marker != "" {
		p.Close = last.Marker
		if !strings.HasSuffix(text, "\n") {
			p.Close = "\n" + p.Close
		}
	}
	return p
}

func (s splitter) fits(open Fence, text string) bool { return s.size(s.part(open, text)) <= s.limit }

func (s splitter) cutAll(text string) []Part {
	var parts []Part
	for open := (Fence{}); text != ""; {
		n := s.cut(open, text)
		parts = append(parts, s.part(open, text[:n]))
		open, _ = open.after(text[:n])
		text = text[n:]
	}
	return parts
}

// cut returns the length of the next part's text.
func (s splitter) cut(open Fence, text string) int {
	if len(text) <= s.reach() && s.fits(open, text) {
		return len(text)
	}
	var ends []int // of characters
	for i := range text[:min(len(text), s.reach())] {
		ends = append(ends, i)
	}
	count := sort.Search(len(ends), func(i int) bool { return !s.fits(open, text[:ends[i]]) })
	// An earlier cut can still be too large, since it may need a closing fence.
	for count--; count > 1; count-- {
		if n := s.best(open, text, ends[count]); s.fits(open, text[:n]) {
			return n
		}
	}
	return append(ends, len(text))[1]
}

// best returns the most natural place to cut text, at or before room.
func (s splitter) best(open Fence, text string, room int) int {
	head := text[:room]
	block, start := open.after(head)
	if block.Marker != "" && start > 0 && s.blockFits(text[start:]) {
		return start
	}
	// A boundary near the start would waste most of a message.
	least := room / 4
	if i := lastParagraph(open, head); i > least {
		return i
	}
	if i := strings.LastIndexByte(head, '\n'); i > least {
		if block.Marker != "" && start > 0 && strings.Count(head[start:], "\n") == 1 {
			return start // and not after the opening fence, which would leave an empty block
		}
		return i + 1
	}
	// What follows the room decides whether its very end is a boundary.
	ahead := text[:min(len(text), room+64)]
	if i := lastBoundary(ahead, room, uniseg.FirstSentenceInString); i > least {
		return i
	}
	if i := lastBoundary(ahead, room, firstWord); i > least {
		return i
	}
	if i := lastBoundary(ahead, room, firstGrapheme); i > 0 {
		return i
	}
	return room
}

// blockFits reports whether the code block that starts text fits in one part.
func (s splitter) blockFits(text string) bool {
	var open Fence
	n := 0
	for line := range strings.Lines(text) {
		if n, open = n+len(line), open.Next(line); open.Marker == "" || n > s.reach() {
			break
		}
	}
	return n <= s.reach() && s.fits(Fence{}, text[:n])
}

// lastParagraph returns the end of the last blank line outside a code block.
func lastParagraph(open Fence, text string) (end int) {
	n := 0
	for line := range strings.Lines(text) {
		n, open = n+len(line), open.Next(line)
		if open.Marker == "" && strings.TrimLeft(line, " \t\r") == "\n" {
			end = n
		}
	}
	return end
}

// lastBoundary returns the last end, up to room, of the segments that first
// takes off text. It skips those where the next part would start like a fence.
func lastBoundary(text string, room int, first func(string, int) (string, string, int)) (end int) {
	for rest, state := text, -1; rest != ""; {
		_, rest, state = first(rest, state)
		n := len(text) - len(rest)
		if n > room {
			break
		}
		if !strings.HasPrefix(rest, "```") && !strings.HasPrefix(rest, "~~~") {
			end = n
		}
	}
	return end
}

func firstWord(text string, state int) (word, rest string, newState int) {
	word, rest, _ = strings.Cut(text, " ")
	return word, rest, state
}

func firstGrapheme(text string, state int) (cluster, rest string, newState int) {
	cluster, rest, _, newState = uniseg.FirstGraphemeClusterInString(text, state)
	return cluster, rest, newState
}
