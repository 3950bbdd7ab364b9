package pattern

import (
	"errors"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxPath = 8 << 10
	// maxDecodings is how often a path may have been percent-encoded.
	maxDecodings = 3
)

// A Path is the path of a request, normalised.
type Path struct {
	// Escaped is what is sent.
	Escaped string
	// readings holds the segments as each kind of server may see them. The
	// first is by the standard; the others take an encoded slash, or a
	// backslash, for a separator.
	readings [][]string
}

// CleanPath normalises a percent-encoded path: it decodes what need not be
// encoded, resolves dot segments and merges slashes. It refuses a path in which
// a lenient server could still find a dot segment.
func CleanPath(escaped string) (Path, error) {
	if !strings.HasPrefix(escaped, "/") || len(escaped) > maxPath {
		return Path{}, errors.New("a path starts with / and has at most 8 KiB")
	}
	if _, err := url.PathUnescape(escaped); err != nil {
		return Path{}, errors.New("it has a % without two hexadecimal digits")
	}
	escaped = decode(escaped, unreserved)
	clean := path.Clean(escaped)
	if _, last := path.Split(escaped); clean != "/" && (last == "" || last == "." || last == "..") {
		clean += "/"
	}
	p := Path{Escaped: clean, readings: [][]string{segments(clean)}}
	text := clean
	for range maxDecodings + 1 {
		decoded := decode(text, anyByte)
		if !utf8.ValidString(decoded) || strings.ContainsFunc(decoded, unicode.IsControl) {
			return Path{}, errors.New("it holds a control character, or is not UTF-8")
		}
		reading := strings.Split(strings.ReplaceAll(decoded, `\`, "/"), "/")[1:]
		if slices.ContainsFunc(reading, hidesDots) {
			return Path{}, errors.New("a server could find a dot segment in it")
		}
		if len(reading) != len(p.readings[0]) {
			p.readings = append(p.readings, reading)
		}
		if decoded == text {
			return p, nil
		}
		text = decoded
	}
	return Path{}, errors.New("it is percent-encoded too many times over")
}

// HasEncodedSlash reports whether a percent-encoded path holds %2F.
func HasEncodedSlash(escaped string) bool {
	return strings.Contains(escaped, "%2f") || strings.Contains(escaped, "%2F")
}

// hidesDots knows that some servers drop a segment's parameters or spaces.
func hidesDots(segment string) bool {
	if end := strings.IndexAny(segment, ";?#"); end >= 0 {
		segment = segment[:end]
	}
	segment = strings.TrimSpace(segment)
	return segment == "." || segment == ".."
}

func anyByte(byte) bool { return true }

func unreserved(b byte) bool {
	return 'a' <= b && b <= 'z' || 'A' <= b && b <= 'Z' || '0' <= b && b <= '9' || strings.IndexByte("-._~", b) >= 0
}

// decode replaces the well-formed escapes of the bytes that are wanted.
func decode(text string, wanted func(byte) bool) string {
	if !strings.Contains(text, "%") {
		return text
	}
	decoded := make([]byte, 0, len(text))
	for i := 0; i < len(text); i++ {
		b := text[i]
		if b == '%' && i+2 < len(text) {
			if value, err := strconv.ParseUint(text[i+1:i+3], 16, 8); err == nil && wanted(byte(value)) {
				b, i = byte(value), i+2
			}
		}
		decoded = append(decoded, b)
	}
	return string(decoded)
}

// segments splits a path and decodes each part once.
func segments(escaped string) []string {
	parts := strings.Split(escaped, "/")[1:]
	for i, part := range parts {
		parts[i] = decode(part, anyByte)
	}
	return parts
}

// CheckPath checks a rule's path. A segment * stands for any one segment, and a
// last segment ** for all that follows. * may also follow an encoded slash.
func CheckPath(rule string) error {
	clean, err := CleanPath(rule)
	switch {
	case err != nil:
		return err
	case strings.ContainsAny(rule, "?#"):
		return errors.New("a query or fragment is no part of a path")
	case clean.Escaped != rule:
		return errors.New("requests are judged in their normal form, which is " + strconv.Quote(clean.Escaped))
	}
	for part := range strings.SplitSeq(strings.TrimSuffix(rule, "/**"), "/") {
		if scope, _ := cutScope(part); part != "*" && strings.Contains(scope, "*") {
			return errors.New("* stands for a whole segment or follows %2f, and ** only comes last")
		}
	}
	return nil
}

// cutScope takes the * from a segment such as @scope%2f*, and reports whether it
// is of that kind.
func cutScope(segment string) (string, bool) {
	if strings.HasSuffix(segment, "%2f*") || strings.HasSuffix(segment, "%2F*") {
		return segment[:len(segment)-1], true
	}
	return segment, false
}

// inScope reports whether a decoded segment is a rule's scope and one name more.
func inScope(want, part string) bool {
	scope, scoped := cutScope(want)
	if !scoped {
		return false
	}
	name, found := strings.CutPrefix(part, decode(scope, anyByte))
	return found && name != "" && !strings.ContainsAny(name, `/\%`)
}

// Matches reports whether a rule's path admits p, however a server reads it.
func (p Path) Matches(rule string) bool {
	if len(p.readings) == 0 || !match(strings.Split(rule, "/")[1:], p.readings[0]) {
		return false
	}
	return !slices.ContainsFunc(p.readings[1:], func(reading []string) bool {
		// A rule that spells out an encoded slash is read as leniently.
		return !match(strings.Split(decode(rule, func(b byte) bool { return b == '/' }), "/")[1:], reading)
	})
}

func match(rule, parts []string) bool {
	for i, want := range rule {
		switch {
		case i >= len(parts):
			return false
		case want == "**":
			return true
		case want == "*" && parts[i] != "", inScope(want, parts[i]):
		case decode(want, anyByte) != parts[i]:
			return false
		}
	}
	return len(rule) == len(parts)
}

// PathCovers reports whether one rule's path admits all that another's does.
func PathCovers(wide, narrow string) bool {
	w, n := strings.Split(wide, "/"), strings.Split(narrow, "/")
	for i, want := range w {
		switch {
		case i >= len(n):
			return false
		case want == "**":
			return true
		// * does not admit a segment that holds a separator in disguise.
		case want == "*" && n[i] != "" && n[i] != "**" && !strings.ContainsAny(n[i], `%\`):
		case inScope(want, decode(n[i], anyByte)):
		case want != n[i]:
			return false
		}
	}
	return len(w) == len(n)
}
