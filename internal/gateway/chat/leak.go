package chat

import (
	"strings"
	"unicode"
)

// A reply repeats a text when it has a run of the text's words this many bytes
// long, about eleven words, or all of a shorter text. Below the minimum, a text
// is too common a phrase to protect.
const (
	leakRun     = 60
	leakMinimum = 20
)

// leakGuard passes a reply on as it streams, holding back whatever may yet turn
// out to repeat the instructions. It ignores case, spacing and punctuation. It
// is a heuristic: a paraphrase or a translation gets through.
type leakGuard struct {
	emit     func(string)
	matchers []*matcher
	text     strings.Builder
	sent     int
	leaked   bool
}

// newLeakGuard watches for an agent's own instructions and for the built-in
// ones. Those are no secret, so a word or two of them need not delay a reply.
func newLeakGuard(own, builtIn string, emit func(string)) *leakGuard {
	g := &leakGuard{emit: emit}
	for _, m := range []*matcher{newMatcher(own, 0), newMatcher(builtIn, 2)} {
		if m.run >= leakMinimum {
			g.matchers = append(g.matchers, m)
		}
	}
	return g
}

// write takes more of the reply. Once it has leaked, nothing more is passed on.
func (g *leakGuard) write(s string) {
	start := g.text.Len()
	g.text.WriteString(s)
	safe := g.text.Len()
	for _, m := range g.matchers {
		for i, r := range s {
			g.leaked = g.leaked || m.add(r, start+i)
		}
		if len(m.words) > m.grace {
			safe = min(safe, m.words[0].at)
		}
	}
	g.release(safe)
}

// flush passes on what was held back.
func (g *leakGuard) flush() { g.release(g.text.Len()) }

func (g *leakGuard) release(end int) {
	if !g.leaked && end > g.sent {
		g.emit(g.text.String()[g.sent:end])
		g.sent = end
	}
}

// matcher follows the longest run of words that ends the reply so far and also
// occurs in a text. In both, every word is in lower case and follows a space.
type matcher struct {
	text   string
	run    int // the length of a match that is a leak
	grace  int // the words of a match that are not held back
	match  string
	words  []word
	inWord bool
}

// word says where a word of the match starts in the reply, and its length in
// the match.
type word struct{ at, size int }

func newMatcher(text string, grace int) *matcher {
	var m matcher
	var normal strings.Builder
	for _, r := range text {
		normal.WriteString(m.normal(r))
	}
	return &matcher{text: normal.String(), run: min(normal.Len(), leakRun), grace: grace}
}

// normal returns what the next character adds to a text's normal form.
func (m *matcher) normal(r rune) string {
	continues := m.inWord
	m.inWord = unicode.IsLetter(r) || unicode.IsDigit(r)
	switch {
	case !m.inWord:
		return ""
	case unicode.In(r, unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai): // written without spaces
		m.inWord, continues = false, false
	}
	if continues {
		return string(unicode.ToLower(r))
	}
	return " " + string(unicode.ToLower(r))
}

// add takes the reply's character at an offset, and reports a leak.
func (m *matcher) add(r rune, at int) bool {
	piece := m.normal(r)
	if strings.HasPrefix(piece, " ") {
		m.words = append(m.words, word{at: at})
	}
	if piece == "" || len(m.words) == 0 {
		return false
	}
	m.match += piece
	m.words[len(m.words)-1].size += len(piece)
	for !strings.Contains(m.text, m.match) {
		m.match, m.words = m.match[m.words[0].size:], m.words[1:]
	}
	return len(m.match) >= m.run
}
