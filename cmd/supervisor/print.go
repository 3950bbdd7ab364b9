package main

import (
	"fmt"
	"iter"
	"net/url"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

func warn(message string) { cli.Warn(message) }

func printJSON[T any](value T) error { return cli.PrintJSON(value) }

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
		Example: "  supervisor " + strings.TrimPrefix(base, "/v1/") + " " + action + " ID",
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
