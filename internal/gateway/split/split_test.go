package split

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"
)

// escaped measures as a sender of HTML would, where one character can cost five.
func escaped(p Part) int {
	return len(utf16.Encode([]rune(p.String()))) + 4*strings.Count(p.String(), "&")
}

var fenceLine = regexp.MustCompile("^[ \t\r]*(?:(`{3,16})([^`]*?)|(~{3,16})([^~]*?))[ \t\r]*$")

// balanced is a second, naive reader of fences.
func balanced(text string) bool {
	open := ""
	for line := range strings.SplitSeq(text, "\n") {
		switch m := fenceLine.FindStringSubmatch(line); {
		case m == nil:
		case open == "":
			open = m[1] + m[3]
		case m[2]+m[4] == "" && strings.HasPrefix(m[1]+m[3], open):
			open = ""
		}
	}
	return open == ""
}

func checkProperties(t *testing.T, text string, limit int) []Part {
	t.Helper()
	parts := Text(text, limit, escaped)
	var whole strings.Builder
	for i, part := range parts {
		whole.WriteString(part.Text)
		switch {
		case escaped(part) > limit:
			t.Fatalf("part %d has size %d, over %d: %q", i, escaped(part), limit, part)
		case !balanced(part.String()):
			t.Fatalf("part %d has an open fence: %q", i, part)
		case utf8.ValidString(text) && !utf8.ValidString(part.Text):
			t.Fatalf("part %d ends inside a character: %q", i, part)
		case len(parts) > 1 && part.Label != fmt.Sprintf("(%d/%d)\n", i+1, len(parts)):
			t.Fatalf("part %d of %d has the label %q", i+1, len(parts), part.Label)
		}
	}
	if whole.String() != text {
		t.Fatalf("the parts of %q join to %q", text, whole.String())
	}
	return parts
}

func TestProperties(t *testing.T) {
	pieces := []string{
		"word ", "A sentence. ", "\n", "\r\n", "\n\n", "```", "\n```\n", "\n```go\n", "\n````\n", "\n~~~py\n", "\n~~~\n", "`",
		"&&&&", "é", "e\u0301", "😀", "👩‍👩‍👧", "🇫🇷", "長い文です。", "\xff", strings.Repeat("x", 90), strings.Repeat("`", 20), "  ",
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var text strings.Builder
		for range random.IntN(400) {
			text.WriteString(pieces[random.IntN(len(pieces))])
		}
		checkProperties(t, text.String(), 250+random.IntN(200))
	}
}

func FuzzText(f *testing.F) {
	f.Add("One. Two.\n\n```go\nfunc main() {}\n```\n", uint8(20))
	f.Add("~~~\n👩‍👩‍👧 & ``` x", uint8(60))
	f.Fuzz(func(t *testing.T, text string, times uint8) {
		checkProperties(t, strings.Repeat(text[:min(len(text), 1000)], int(times)), 300)
	})
}

func TestCutsAtTheMostNaturalPlace(t *testing.T) {
	a, b := strings.Repeat("a", 100), strings.Repeat("b", 150)
	block := "```go\n" + strings.Repeat("code\n\n", 35) + "```\n"
	for name, want := range map[string][]string{
		"paragraph":  {a + "\n\n", a + "\n" + b},
		"line":       {a + "\n", a + ". B" + b},
		"sentence":   {a + ". ", "A" + a + " " + b},
		"word":       {a + a + " ", b},
		"code block": {a + "\n", block},
	} {
		var got []string
		for _, part := range checkProperties(t, strings.Join(want, ""), 300) {
			got = append(got, part.Text)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

func TestKeepsEmojiWhole(t *testing.T) {
	for _, emoji := range []string{"👩‍👩‍👧", "🇫🇷", "👍🏽", "e\u0301"} {
		for _, part := range checkProperties(t, strings.Repeat(emoji, 500), 301) {
			if strings.ReplaceAll(part.Text, emoji, "") != "" {
				t.Errorf("%s was cut: %q", emoji, part.Text)
			}
		}
	}
}

func TestReopensABlockWithItsLanguage(t *testing.T) {
	parts := checkProperties(t, "```python\n"+strings.Repeat("print(1)\n", 400)+"```", 300)
	if len(parts) < 10 {
		t.Fatalf("got %d parts", len(parts))
	}
	for _, part := range parts {
		if body := strings.TrimPrefix(part.String(), part.Label); !strings.HasPrefix(body, "```python\nprint(1)\n") || !strings.HasSuffix(body, "print(1)\n```") {
			t.Errorf("got %q", part)
		}
	}
}

func TestShortTextIsOnePlainPart(t *testing.T) {
	if parts := Text("hello", 300, escaped); len(parts) != 1 || parts[0].String() != "hello" {
		t.Errorf("got %q", parts)
	}
}
