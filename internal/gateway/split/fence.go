package split

import "strings"

// Fence is the Markdown code block that a line is in. The zero value is none.
type Fence struct{ Marker, Language string }

// A longer marker is ordinary text, and a longer language is not repeated, so
// that reopening a block always leaves room for some of it.
const (
	maxMarker   = 16
	maxLanguage = 32
)

// Next returns the block that is open after one more line.
func (f Fence) Next(line string) Fence {
	line = strings.Trim(line, " \t\r\n")
	if !strings.HasPrefix(line, "```") && !strings.HasPrefix(line, "~~~") {
		return f
	}
	info := strings.TrimLeft(line, line[:1])
	marker := line[:len(line)-len(info)]
	switch {
	case len(marker) > maxMarker:
		return f
	case f.Marker != "" && info == "" && strings.HasPrefix(marker, f.Marker):
		return Fence{}
	case f.Marker != "" || strings.Contains(info, marker[:1]):
		return f
	}
	if words := strings.Fields(info); len(words) > 0 && len(words[0]) <= maxLanguage {
		return Fence{marker, words[0]}
	}
	return Fence{Marker: marker}
}

// after returns the block that is open after text, and where in text it starts,
// or -1 if it does not.
func (f Fence) after(text string) (open Fence, start int) {
	n := 0
	open, start = f, -1
	for line := range strings.Lines(text) {
		next := open.Next(line)
		if open.Marker == "" && next.Marker != "" {
			start = n
		}
		n, open = n+len(line), next
	}
	return open, start
}
