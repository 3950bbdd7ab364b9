package main

import (
	"cmp"
	"io"
	"os"
	"regexp"
	"sync"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

func init() { verbs = append(verbs, newLogsCommand) }

func newLogsCommand(a *app) *cobra.Command {
	var request operator.LogsRequest
	cmd := &cobra.Command{
		Use:   "logs [-f] ID",
		Short: "Print what a long-lived process has printed",
		Long: `Print the last 1 MiB of a process's output, each stream on its own. That of a
detached process is kept after its end, and after the service's. On a terminal,
colours and cursor movements are left out, and other control characters spelled out.`,
		Example: "  supervisor logs 5kq2m7xw3hbzr4tc\n  supervisor logs -f 5kq2m7xw3hbzr4tc",
		Args:    cobra.ExactArgs(1),
	}
	cmd.Flags().BoolVarP(&request.Follow, "follow", "f", false, "go on until the process ends")
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if a.json {
			return fault.New("logs prints output as it was, and has no --json").Hint("ps --json has the process's state")
		}
		stdout, flushStdout := cli.AsText(os.Stdout)
		stderr, flushStderr := cli.AsText(os.Stderr)
		if cli.IsTerminal(os.Stdout) {
			stdout = plainWriter{stdout}
		}
		_, err := client.Stream[core.Result](cmd.Context(), c, processPath(args[0], "logs"), request, client.Handlers{Stdout: stdout, Stderr: stderr, Notice: warn})
		return cmp.Or(err, flushStdout(), flushStderr())
	})
	return cmd
}

// A plainWriter drops what a program meant for a terminal of its own. A sequence that is
// split between two writes goes through, and is spelled out.
type plainWriter struct{ to io.Writer }

var decoration = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`\x1b\[[0-?]*[@-~]|\r+(\n)`) })

func (w plainWriter) Write(p []byte) (int, error) {
	_, err := w.to.Write(decoration().ReplaceAll(p, []byte("$1")))
	return len(p), err
}
