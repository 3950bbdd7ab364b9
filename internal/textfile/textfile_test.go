package textfile

import (
	"fmt"
	"strings"
	"testing"
)

func TestReplace(t *testing.T) {
	for _, c := range []struct{ file, passage, replacement, want string }{
		{"a\nb\nc", "b", "x\r\ny", "a\nx\ny\nc"},
		{"\ufeffa\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", "\ufeffx\r\ny\r\nz\r\nc\r\n"},
		{"a\r\nb\r\n", "a\r\nb", "x\r\ny", "x\r\ny\r\n"},
		{"a\r\nb", "b", "x\ny", "a\r\nx\r\ny"},
		{"a\r\nb\r\nc", "\nb", "", "a\r\nc"},
		{"a\r\nb\nc\r\n", "b", "x\ny", "a\r\nx\ny\nc\r\n"},
		{"a\rb\r", "a\nb", "x\ny", "x\ry\r"},
		{"é $1 \ufffd", "$1", "$0", "é $0 \ufffd"},
	} {
		if got, err := Replace(c.file, c.passage, c.replacement); got != c.want {
			t.Errorf("%q: got %q, %v", c, got, err)
		}
	}
}

func TestReplaceSaysWhyNot(t *testing.T) {
	for want, c := range map[string][2]string{
		"line 2 may be Latin-1": {"a\ncaf\xe9\n", "a\n"},
		"UTF-16":                {"\xff\xfea\x00", "a"},
		"more than once":        {"aaa", "aa"},
		"not in the file":       {"a", "b"},
		"empty":                 {"a", ""},
		"the same":              {"x", "x"},
	} {
		if _, err := Replace(c[0], c[1], "x"); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func FuzzReplaceKeepsTheRest(f *testing.F) {
	f.Add("\ufeffa\r\n", "b\r\nc", "\r\nd\n", "x\ny")
	f.Fuzz(func(t *testing.T, before, middle, after, replacement string) {
		passage := "<" + middle + ">"
		got, err := Replace(before+passage+after, passage, replacement)
		if rest, kept := strings.CutPrefix(got, before); err == nil && (!kept || !strings.HasSuffix(rest, after)) {
			t.Errorf("got %q", got)
		}
		Matches([]byte(before+after), middle, func(int, string) bool { return true })
	})
}

func TestMatches(t *testing.T) {
	var got []string
	file := "\ufeffÉté\r\nwinter\r\n" + strings.Repeat("İ", 5000) + " un été " + strings.Repeat("y", 5000)
	Matches([]byte(file), "éTÉ", func(number int, line string) bool {
		got = append(got, fmt.Sprint(number, ":", line))
		return true
	})
	if len(got) != 2 || got[0] != "1:Été" || !strings.HasPrefix(got[1], "3:") || !strings.Contains(got[1], " un été ") || len(got[1]) > 300 {
		t.Errorf("got %q", got)
	}
}
