package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/url"
	"os"
	"strings"
	"text/tabwriter"
	"unicode/utf16"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

// warn prints a message on standard error: the cause, then any "hint:" lines.
func warn(message string) {
	var b strings.Builder
	prefix := "supervisor: "
	for line := range strings.SplitSeq(strings.TrimSpace(message), "\n") {
		if strings.HasPrefix(line, "hint: ") {
			prefix = ""
		}
		b.WriteString(prefix + escape.Text(line) + "\n")
		prefix = "  "
	}
	fmt.Fprint(os.Stderr, b.String())
}

// printJSON prints one value on a line of standard output.
func printJSON[T any](value T) error { return writeJSON(os.Stdout, value) }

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

// printTable prints aligned rows, the first of which is the heading.
func printTable(rows [][]string) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = escape.Line(cell)
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	return w.Flush()
}

// printList prints JSON Lines with --json, and otherwise a table or, if there
// are no items, the sentence none.
func printList[T any](a *app, items iter.Seq2[T, error], none string, heading []string, row func(T) []string) error {
	rows := [][]string{heading}
	for item, err := range items {
		if err == nil && a.json {
			err = printJSON(item)
		}
		if err != nil {
			return err
		}
		rows = append(rows, row(item))
	}
	switch {
	case a.json:
		return nil
	case len(rows) == 1:
		_, err := fmt.Println(none)
		return err
	}
	return printTable(rows)
}

// settleCommand returns the verb `ACTION ID`, which posts to BASE/ID/ACTION.
func settleCommand(a *app, base, action, short string) *cobra.Command {
	return &cobra.Command{
		Use: action + " ID", Short: short, Args: cobra.ExactArgs(1),
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			path := base + "/" + url.PathEscape(args[0]) + "/" + action
			if lasts := cmd.Flags().Lookup("for"); lasts != nil && lasts.Changed {
				path += "?for=" + url.QueryEscape(lasts.Value.String())
			}
			settled, err := client.Post[operator.Settled](cmd.Context(), c, path, client.Empty{})
			switch {
			case err != nil:
				return err
			case a.json:
				return printJSON(settled)
			}
			_, err = fmt.Println(escape.Line(settled.State + " " + settled.ID))
			return err
		}),
	}
}
