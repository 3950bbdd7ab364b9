package redact

import (
	"slices"
	"strings"
)

// Long is Text for a command's output, which may be megabytes. A pattern is slow,
// so it is tried only on the lines that have one of its cues, and as far after them
// as it reaches.
func Long(text string) string {
	lower := lowerASCII(text)
	for _, s := range shapes() {
		var b strings.Builder
		done := 0
		for _, at := range s.spans(lower) {
			if masked := replaceGroups(s.pattern(), text[at[0]:at[1]], s.mask); masked != text[at[0]:at[1]] {
				b.WriteString(text[done:at[0]])
				b.WriteString(masked)
				done = at[1]
			}
		}
		if done > 0 {
			text = b.String() + text[done:]
			lower = lowerASCII(text)
		}
	}
	return text
}

// spans returns the runs of whole lines in which the shape may match, in order.
func (s shape) spans(lower string) (merged [][2]int) {
	var spans [][2]int
	for _, cue := range s.cues {
		for from := 0; ; {
			i := strings.Index(lower[from:], cue)
			if i < 0 {
				break
			}
			start, lineEnd := strings.LastIndexByte(lower[:from+i], '\n')+1, endOfLine(lower, from+i)
			spans, from = append(spans, [2]int{start, lineEnd}), lineEnd
		}
	}
	slices.SortFunc(spans, func(a, b [2]int) int { return a[0] - b[0] })
	for _, span := range spans {
		span[1] += s.reach
		if last := len(merged) - 1; last >= 0 && span[0] <= merged[last][1] {
			merged[last][1] = endOfLine(lower, max(span[1], merged[last][1]))
		} else {
			merged = append(merged, [2]int{span[0], endOfLine(lower, span[1])})
		}
	}
	return merged
}

func endOfLine(text string, from int) int {
	if i := strings.IndexByte(text[min(from, len(text)):], '\n'); i >= 0 {
		return from + i
	}
	return len(text)
}

// lowerASCII keeps every offset, which strings.ToLower does not.
func lowerASCII(text string) string {
	lower := []byte(text)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] = c + 'a' - 'A'
		}
	}
	return string(lower)
}
