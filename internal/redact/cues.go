package redact

import (
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// cueDepth is how many of a cue's first bytes mayHaveCue looks at.
const cueDepth = 4

// cueBytes has a bit for each cue that admits a byte at a place, in either case. Cues
// may share a bit, which only lets more texts through.
var cueBytes = sync.OnceValue(func() (table *[cueDepth][utf8.RuneSelf]uint64) {
	table = new([cueDepth][utf8.RuneSelf]uint64)
	count := 0
	for _, s := range shapes() {
		for _, cue := range s.cues {
			for place := range table {
				for c := range table[place] {
					if place >= len(cue) || unicode.ToLower(rune(c)) == rune(cue[place]) {
						table[place][c] |= 1 << (count % 64)
					}
				}
			}
			count++
		}
	}
	return table
})

// mayHaveCue rules out most texts in one pass. A record has dozens, and a program or a
// request waits for it.
func mayHaveCue(text string) bool {
	// Other letters too have a lower case in ASCII.
	if strings.ContainsFunc(text, func(c rune) bool { return c >= utf8.RuneSelf }) {
		return true
	}
	table := cueBytes()
	for start := range len(text) {
		cues := table[0][text[start]]
		for place := 1; cues != 0 && place < cueDepth; place++ {
			var c byte // past the end, one that no cue has
			if start+place < len(text) {
				c = text[start+place]
			}
			cues &= table[place][c]
		}
		if cues != 0 {
			return true
		}
	}
	return false
}
