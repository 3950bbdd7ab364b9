package main

import (
	"reflect"
	"regexp"
	"strings"
	"testing"
)

// However a program's output is cut into pieces, nothing of it comes before a question.
func FuzzScreen(f *testing.F) {
	f.Add([]byte("\x1b[?1049h\x1b[?25;7l\x1b[2;20r\x1b[>1u\x1b]0;title"), uint(5), true)
	f.Add([]byte("text\x1b(0\x1b[?1000h\x1b[?1"), uint(9), false)
	ours := regexp.MustCompile(`^(\x18|\x0f|\r\n|\x1b[\\78]|\x1b\(B|\x1b\[[?>]?\d*[hlrHmJu])*$`)
	f.Fuzz(func(t *testing.T, output []byte, cut uint, fits bool) {
		whole, pieces := screen{modes: map[string]byte{}}, screen{modes: map[string]byte{}}
		whole.follow(output)
		cut %= uint(len(output) + 1)
		pieces.follow(output[:cut])
		pieces.follow(output[cut:])
		if !reflect.DeepEqual(whole, pieces) {
			t.Errorf("whole: %+v; in pieces: %+v", whole, pieces)
		}
		if enter, _, _ := whole.makeRoom(fits); !ours.MatchString(enter) || whole.commanded && !strings.HasPrefix(enter, endSequence) {
			t.Errorf("it makes room with %q", enter)
		}
	})
}
