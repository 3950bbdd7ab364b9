package kept

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"agent-supervisor/audit"
	"agent-supervisor/internal/redact"
)

func keep(text string, limit, chunk int, redact func(string) string) audit.Stream {
	b := New(limit)
	for piece := range slices.Chunk([]byte(text), chunk) {
		b.Add(piece)
	}
	return b.Stream("stdout", redact)
}

func FuzzBothEndsAreKept(f *testing.F) {
	for _, times := range []uint16{0, 1, 99, 100, 101, 3376, 3377, 3378, 9000} {
		f.Add("abé€567", times, uint16(999), uint16(7))
		f.Add("0123456789", times, uint16(1000), uint16(40000))
	}
	f.Add("\x80\x80", uint16(30000), uint16(0), uint16(0))
	f.Fuzz(func(t *testing.T, unit string, times, less, chunk uint16) {
		text, limit := strings.Repeat(unit[:min(len(unit), 16)], int(times)), int(less)+1
		s := keep(text, limit, int(chunk)+1, func(s string) string { return s })
		kept := len(s.Head) + len(s.Tail)
		switch {
		case !strings.HasPrefix(text, string(s.Head)) || !strings.HasSuffix(text, string(s.Tail)):
			t.Errorf("%.20q and %.20q are not the ends", s.Head, s.Tail)
		case s.Size != int64(len(text)) || int64(kept)+s.Omitted != s.Size:
			t.Errorf("of %d bytes, it has %d of %d and omits %d", len(text), kept, s.Size, s.Omitted)
		case kept > limit || kept < min(len(text), limit-2*utf8.UTFMax) || len(text) <= limit && s.Omitted != 0:
			t.Errorf("it keeps %d of %d under a limit of %d", kept, len(text), limit)
		case utf8.ValidString(text) && !utf8.Valid(s.Text()):
			t.Error("a character was cut")
		}
	})
}

func TestNoCutLeavesAPartOfASecret(t *testing.T) {
	const limit = 1000
	token := "ghp_" + strings.Repeat("Z", 36)
	key := "-----BEGIN PRIVATE KEY-----\n" + strings.Repeat(strings.Repeat("Z", 64)+"\n", 40) + "-----END PRIVATE KEY-----"
	for _, secret := range []string{token, key} {
		for _, edge := range []int{limit / 2, limit/2 + margin} {
			for _, rest := range []int{2 * limit, 3 * margin} {
				for at := max(0, edge-len(secret)-2); at <= edge; at += 1 + len(secret)/10 {
					near, far := strings.Repeat(" ", at), strings.Repeat(" ", rest)
					for _, text := range []string{near + secret + far, far + secret + near} {
						if s := keep(text, limit, 13, redact.Long); bytes.Contains(s.Text(), []byte("Z")) {
							t.Fatalf("%.10q at %d from an end left %q", secret, at, bytes.Fields(s.Text()))
						}
					}
				}
			}
		}
	}
	// Redaction makes room, into which the half at the buffer's edge must not move.
	text := strings.Repeat("ghp_"+strings.Repeat("Y", 995)+" ", 16) + strings.Repeat(" ", limit/2+margin-16000-20) + token + strings.Repeat(" ", 3*margin)
	if s := keep(text, limit, 4096, redact.Long); bytes.ContainsAny(s.Text(), "YZ") {
		t.Errorf("it kept %q", bytes.Fields(s.Text()))
	}
	if s := keep("a "+token+" b", limit, 1, redact.Long); string(s.Text()) != "a [redacted] b" {
		t.Errorf("it kept %q", s.Text())
	}
}
