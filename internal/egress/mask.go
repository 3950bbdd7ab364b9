package egress

import (
	"bytes"
	"net/http"
	"slices"
	"strings"
)

// secrets has the longest first.
type secrets [][]byte

// A masker masks secrets in a text that comes in pieces.
type masker struct {
	secrets
	// held is the end of the text so far, if a secret could start with it.
	held []byte
	text []byte
}

// pass returns what may go on, which lasts until the next call.
func (m *masker) pass(piece []byte, last bool) []byte {
	m.text = append(append(m.text[:0], m.held...), piece...)
	m.mask(m.text)
	ready := len(m.text)
	if !last {
		ready -= m.undecided(m.text)
	}
	m.held = m.text[ready:]
	return m.text[:ready]
}

func (s secrets) mask(text []byte) {
	for _, secret := range s {
		for rest := text; ; rest = rest[len(secret):] {
			at := bytes.Index(rest, secret)
			if at < 0 {
				break
			}
			rest = rest[at:]
			copy(rest[:len(secret)], "[redacted]"+strings.Repeat("*", len(secret)))
		}
	}
}

// undecided returns the length of the end of text that could begin a secret. It
// goes by the kind of character alone: were only a true prefix held back, a
// sandbox could have guesses echoed, and read a key from where the chunks end.
func (s secrets) undecided(text []byte) int {
	ends := func(c rune) bool { return c < ' ' }
	if !slices.ContainsFunc(s, func(secret []byte) bool { return bytes.ContainsFunc(secret, endsToken) }) {
		ends = endsToken
	}
	tail := text[max(0, len(text)-len(s[0])+1):]
	return len(tail) - 1 - bytes.LastIndexFunc(tail, ends)
}

// endsToken knows the characters that no usual key has.
func endsToken(c rune) bool { return c <= ' ' || strings.ContainsRune(`"<>[]{}`, c) }

func (s secrets) maskHeaders(header http.Header) {
	header.Del("Trailer") // it repeats names
	for name, values := range header {
		// net/http changes the case of a name, which does not hide a key.
		folded := bytes.ToLower([]byte(name))
		if slices.ContainsFunc(s, func(secret []byte) bool { return bytes.Contains(folded, bytes.ToLower(secret)) }) {
			delete(header, name)
		}
		for i, value := range values {
			text := []byte(value)
			s.mask(text)
			values[i] = string(text)
		}
	}
}

// longestFirst orders secrets so that one which holds another is masked whole.
func longestFirst(s secrets) secrets {
	slices.SortFunc(s, func(a, b []byte) int { return len(b) - len(a) })
	return s
}
