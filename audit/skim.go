package audit

import (
	"bytes"
	"encoding/json"
	"strconv"
	"strings"
	"time"
)

// Skimming reads single fields of a stored line many times faster than
// decoding it. It rests on the way lines are written: no white space, and a
// quote inside a string always escaped, so that `,"rule":"` can only be a key.
// Detail has keys of its own, and is cut off first.

// skimmed is a stored line without its Detail.
type skimmed []byte

func skim(line []byte) skimmed {
	if i := indexKey(line, `detail":{`); i >= 0 {
		return line[:i]
	}
	return line
}

// indexKey returns the offset after `,"` + key, or -1. It searches from the
// key's first letter, which is far rarer than a comma or a quote.
func indexKey(line []byte, key string) int {
	for from := 0; ; {
		i := bytes.Index(line[from:], []byte(key))
		if i < 0 {
			return -1
		}
		if i += from; bytes.HasSuffix(line[:i], []byte(`,"`)) {
			return i + len(key)
		}
		from = i + 1
	}
}

// text returns the value of a string field, given its name and `":"`.
func (s skimmed) text(key string) string {
	start := indexKey(s, key)
	if start < 0 {
		return ""
	}
	escaped := false
	for end := start; end < len(s); end++ {
		switch s[end] {
		case '\\':
			escaped = true
			end++
		case '"':
			if !escaped {
				return string(s[start:end])
			}
			var text string
			_ = json.Unmarshal(s[start-1:end+1], &text) // a damaged value reads as empty
			return text
		}
	}
	return ""
}

// fieldsOf returns what reads the texts of a line for Filter.Where.
func fieldsOf(line []byte) func(field string) string {
	s := skim(line)
	return func(field string) string {
		key, inDetail := strings.CutPrefix(field, "detail.")
		switch {
		case !inDetail:
			return s.text(field + `":"`)
		case len(s) == len(line):
			return ""
		}
		// The first key has no comma before it.
		return append(skimmed(","), line[len(s):]...).text(key + `":"`)
	}
}

func (s skimmed) count() int64 {
	start := indexKey(s, `count":`)
	if start < 0 {
		return 0
	}
	digits, _, _ := bytes.Cut(s[start:], []byte(","))
	n, _ := strconv.ParseInt(string(digits), 10, 64) // as for text
	return n
}

func skimTime(line []byte) (when time.Time, ok bool) {
	_, rest, _ := bytes.Cut(line, []byte(`,"time":"`))
	text, _, _ := bytes.Cut(rest, []byte(`"`))
	ok = when.UnmarshalText(text) == nil
	return when, ok
}

// brief returns the fields that Filter.Brief promises.
func (s skimmed) brief(seq uint64, when time.Time) Record {
	return Record{
		Version: formatVersion, Seq: seq, Time: when,
		Event: Event(s.text(`event":"`)), Agent: s.text(`agent":"`),
		Tool: s.text(`tool":"`), Command: s.text(`command":"`),
		Layer: Layer(s.text(`layer":"`)), Rule: s.text(`rule":"`),
		Reason: s.text(`reason":"`), Count: s.count(),
	}
}
