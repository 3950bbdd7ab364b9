// Package textfile edits and searches the bytes of a text file, whatever its line endings.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

// ErrAbsent is returned for a passage that the file does not hold.
var ErrAbsent = errors.New("old_text is not in the file; try again, with text copied exactly from it")

// CheckUTF8 says why a file is not UTF-8 text, if it is not.
func CheckUTF8(file string) error {
	if strings.Contains(file, "\x00") {
		return errors.New("the file is binary or UTF-16, and only UTF-8 text can be edited")
	}
	number := 0
	for line := range strings.Lines(file) {
		if number++; !utf8.ValidString(line) {
			return fmt.Errorf("the file is not UTF-8 (line %d may be Latin-1), and an edit would damage it; convert it first, as with iconv", number)
		}
	}
	return nil
}

// Replace replaces a passage that occurs once, and keeps every byte outside it. Any line
// ending in the passage matches the file's, and the new lines end as those that they replace.
func Replace(file, passage, replacement string) (string, error) {
	if err := CheckUTF8(file); err != nil {
		return "", err
	}
	ending := "\r\n"
	if !strings.Contains(file, "\n") && strings.Contains(file, "\r") {
		ending = "\r"
	}
	plain := strings.NewReplacer("\r\n", "\n", ending, "\n").Replace
	text, passage, replacement := plain(file), plain(passage), plain(replacement)
	at := strings.Index(text, passage)
	switch {
	case passage == "":
		return "", errors.New("old_text is empty; give the text to replace, copied from the file")
	case at < 0:
		return "", ErrAbsent
	case strings.Contains(text[at+1:], passage):
		return "", errors.New("old_text occurs more than once; give more of the text around it")
	case passage == replacement:
		return "", errors.New("old_text and new_text are the same, so nothing would change")
	}
	start := advance(file, 0, at)
	end := advance(file, start, len(passage))
	// The first ending from the passage on decides, or else the last before it.
	sample := strings.LastIndexByte(file[:start], '\n')
	if next := strings.IndexByte(file[start:], '\n'); next >= 0 {
		sample = start + next
	}
	if ending == "\r" || sample > 0 && file[sample-1] == '\r' {
		replacement = strings.ReplaceAll(replacement, "\n", ending)
	}
	return file[:start] + replacement + file[end:], nil
}

// advance returns the offset that is n bytes on, where CRLF counts as one.
func advance(file string, offset, n int) int {
	for range n {
		if strings.HasPrefix(file[offset:], "\r\n") {
			offset++
		}
		offset++
	}
	return offset
}

// Matches calls found with each line that holds a text, in any case, until it returns
// false. A long line is cut to the part around the match.
func Matches(file []byte, text string, found func(number int, line string) bool) {
	const before, length = 60, 200
	needle, number := bytes.ToLower([]byte(text)), 0
	for line := range bytes.Lines(bytes.TrimPrefix(file, []byte("\ufeff"))) {
		number++
		lower := bytes.ToLower(line)
		at := bytes.Index(lower, needle)
		if at < 0 {
			continue
		}
		shown := bytes.Runes(bytes.TrimRight(line, "\r\n"))
		if len(shown) > length {
			from := min(max(0, utf8.RuneCount(lower[:at])-before), len(shown)-length)
			shown = append(shown[from:from+length], '…')
		}
		if !found(number, string(shown)) {
			return
		}
	}
}
