package main

import (
	"github.com/spf13/cobra"

	"agent-supervisor/internal/insight"
)

func newAuditShowCommand(log *auditLog) *cobra.Command {
	return &cobra.Command{
		Use:   "show ID",
		Short: "Show a task or a command, with all that it started",
		Long: `Show a command or a checked child, and below it the programs that it started,
each with its decision and exit code. For a task, show its prompt, each call of the
model, its commands and its answer. ID is a record's id, or its SEQ in audit list.
With --json, print all of their records.`,
		Example: `  supervisor audit show q3zk7dwm2xv5hb4c
  supervisor audit show 1042 --json`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return log.show(cmd.Context(), insight.List{Query: insight.Query{ID: args[0]}, Below: true}, "no records")
		},
	}
}
