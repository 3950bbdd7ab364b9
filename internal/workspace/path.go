package workspace

import (
	"iter"
	"path"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"agent-supervisor/internal/escape"
)

// A Path is a name relative to the workspace, or a link's target. It may hold
// any bytes. In JSON, one that is not UTF-8 or that starts with a double quote
// is quoted as in Go.
type Path string

// MarshalText implements encoding.TextMarshaler.
func (p Path) MarshalText() ([]byte, error) {
	if !utf8.ValidString(string(p)) || strings.HasPrefix(string(p), `"`) {
		return strconv.AppendQuote(nil, string(p)), nil
	}
	return []byte(p), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Path) UnmarshalText(data []byte) (err error) {
	text := string(data)
	if strings.HasPrefix(text, `"`) {
		text, err = strconv.Unquote(text)
	}
	*p = Path(text)
	return err
}

// String returns the path as one would type it in a shell.
func (p Path) String() string { return escape.Shell([]string{string(p)}) }

const top Path = "."

const maxPath = 4096

func (p Path) join(name string) Path {
	if p == top {
		return Path(name)
	}
	return p + "/" + Path(name)
}

func (p Path) name() string { return path.Base(string(p)) }

func (p Path) parent() Path {
	if i := strings.LastIndexByte(string(p), '/'); i >= 0 {
		return p[:i]
	}
	return top
}

// beneath returns p's name within dir, if it is dir or lies there.
func (p Path) beneath(dir Path) (Path, bool) {
	switch {
	case dir == top:
		return p, true
	case p == dir:
		return top, true
	}
	rest, ok := strings.CutPrefix(string(p), string(dir)+"/")
	return Path(rest), ok
}

// parents yields the folders above p, nearest first, without the top.
func (p Path) parents() iter.Seq[Path] {
	return func(yield func(Path) bool) {
		for dir := p.parent(); dir != top && yield(dir); dir = dir.parent() {
		}
	}
}

// endsIn reports whether the last names match a pattern that is split at its
// slashes.
func endsIn(names, pattern []string) bool {
	return len(names) >= len(pattern) && slices.EqualFunc(pattern, names[len(names)-len(pattern):], func(glob, name string) bool {
		ok, _ := path.Match(glob, name) // a bad pattern matches nothing
		return ok
	})
}
