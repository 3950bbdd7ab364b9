package redact

import (
	"slices"
	"strings"
)

// Long is Text for a command's output, which may be megabytes. A pattern is slow,
// so it is tried only around its cues.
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

// spans returns the parts of a text in which the shape may match, in order. Each runs from
// a character that no match crosses up to another, which keeps them short in one-line JSON.
func (s shape) spans(lower string) (merged [][2]int) {
	borders := "\n,;{}()<>"
	if s.reach > 0 {
		borders = "\n"
	}
	border := func(from int) int {
		if i := strings.IndexAny(lower[min(from, len(lower)):], borders); i >= 0 {
			return from + i
		}
		return len(lower)
	}
	var spans [][2]int
	for _, cue := range s.cues {
		for from := 0; ; {
			i := strings.Index(lower[from:], cue)
			if i < 0 {
				break
			}
			if !s.mayGoOn(lower[from+i+len(cue):]) {
				from += i + 1
				continue
			}
			span := [2]int{max(0, strings.LastIndexAny(lower[:from+i], borders)), border(from + i)}
			spans, from = append(spans, span), span[1]
		}
	}
	slices.SortFunc(spans, func(a, b [2]int) int { return a[0] - b[0] })
	for _, span := range spans {
		span[1] += s.reach
		if last := len(merged) - 1; last >= 0 && span[0] <= merged[last][1] {
			merged[last][1] = border(max(span[1], merged[last][1]))
		} else {
			merged = append(merged, [2]int{span[0], border(span[1])})
		}
	}
	return merged
}

// mayGoOn reports whether a match can go on with what follows a cue.
func (s shape) mayGoOn(rest string) bool {
	if s.next == "" {
		return true
	}
	rest = strings.TrimLeft(rest, `\"'`)
	return rest != "" && strings.IndexByte(s.next, rest[0]) >= 0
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
