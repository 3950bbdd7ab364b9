package telegram

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"unicode/utf16"

	"agent-supervisor/internal/gateway/split"
)

// maxMessage is in UTF-16 units.
const maxMessage = 4096

const cursor = "▋"

func units(text string) (n int) {
	for _, r := range text {
		n += utf16.RuneLen(r)
	}
	return n
}

// replyParts measures both forms in which a part may be sent, with a cursor.
func replyParts(text string) []split.Part {
	return split.Text(text, maxMessage-units(cursor), func(p split.Part) int {
		return max(units(p.String()), units(render(p.String())))
	})
}

var (
	htmlEscaper = sync.OnceValue(func() *strings.Replacer { return strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;") })
	inlineMarks = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("`[^`]+`" + `|\B\*\*[\pL\pN][^*` + "`" + `]*\*\*\B`) })
	plainWord   = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w+#.-]+$`) })
)

// render turns code blocks, inline code and bold text into Telegram's HTML. All
// else stays as written: a link, above all, shows where it leads.
func render(markdown string) string {
	var html, code strings.Builder
	var open split.Fence
	for line := range strings.Lines(markdown) {
		next := open.Next(line)
		switch {
		case open.Marker == "" && next.Marker == "":
			html.WriteString(renderLine(line))
		case open.Marker == "":
			// Words beside the language have no place in a block, and are not to be lost.
			if info := strings.Trim(line, next.Marker+" \t\r\n"); info != next.Language || info != "" && !plainWord().MatchString(info) {
				html.WriteString(htmlEscaper().Replace(info) + "\n")
			}
		case next.Marker != "":
			code.WriteString(line)
		default:
			html.WriteString(renderBlock(open.Language, code.String()) + "\n")
			code.Reset()
		}
		open = next
	}
	return strings.TrimSuffix(html.String(), "\n") + renderBlock(open.Language, code.String())
}

func renderLine(line string) string {
	return inlineMarks().ReplaceAllStringFunc(htmlEscaper().Replace(line), func(marked string) string {
		if marked[0] == '`' {
			return "<code>" + strings.Trim(marked, "`") + "</code>"
		}
		return "<b>" + strings.Trim(marked, "*") + "</b>"
	})
}

func renderBlock(language, code string) string {
	switch code = htmlEscaper().Replace(strings.TrimSuffix(code, "\n")); {
	case code == "":
		return ""
	case plainWord().MatchString(language):
		return fmt.Sprintf(`<pre><code class="language-%s">%s</code></pre>`, language, code)
	}
	return "<pre>" + code + "</pre>"
}
