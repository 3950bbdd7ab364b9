// Package cli is what the full binary and the small client share: how a command's
// streams, questions and end reach the person who runs it. The client starts for
// every command, so keep the imports light.
package cli

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf16"

	"agent-supervisor/internal/escape"
)

// Warn prints a message on standard error: the cause, then any "hint:" lines.
func Warn(message string) {
	var b strings.Builder
	prefix := "supervisor: "
	for line := range strings.SplitSeq(strings.TrimSpace(message), "\n") {
		if strings.HasPrefix(line, "hint: ") {
			prefix, line = "", Chosen.addTo(line)
		}
		b.WriteString(prefix + escape.Text(line) + "\n")
		prefix = "  "
	}
	fmt.Fprint(os.Stderr, b.String())
}

// PrintJSON prints one value on a line of standard output.
func PrintJSON[T any](value T) error { return writeJSON(os.Stdout, value) }

// writeJSON also spells out the characters that JSON lets through but that a
// terminal acts on, such as C1 controls and bidirectional marks.
func writeJSON[T any](to io.Writer, value T) error {
	var line strings.Builder
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	w := bufio.NewWriter(to)
	for _, r := range line.String() {
		if r < 0x7f || escape.Text(string(r)) == string(r) {
			_, _ = w.WriteRune(r) // Flush reports it.
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(w, `\u%04x`, unit)
		}
	}
	return w.Flush()
}
