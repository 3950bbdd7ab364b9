package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"agent-supervisor/audit"
	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/operator/client"
)

func newAuditOutputCommand(log *auditLog) *cobra.Command {
	var only string
	cmd := &cobra.Command{
		Use:   "output ID",
		Short: "Print what was kept of a command's output and input",
		Long: `Print what was kept of a command's streams, once it is checked against the hash in
its record. ID is the command's id, or a SEQ in audit list. Secrets are redacted, and
a line marks where the middle was cut. Unless there is only stdout, each stream has a
heading. On a terminal, control characters are spelled out.

With --json it prints one object: id, seq, output_hash and streams, each with name,
bytes, omitted, text and, if that is not UTF-8, base64.`,
		Example: `  supervisor audit output q3zk7dwm2xv5hb4c
  supervisor audit output 1042 --stream stdin > script.py`,
		Args: cobra.ExactArgs(1),
	}
	cmd.Flags().StringVar(&only, "stream", "", "print only this `STREAM`, with no heading: stdout, stderr or stdin")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if !slices.Contains([]string{"", audit.Stdout, audit.Stderr, audit.Stdin}, only) {
			return usageError(cmd, fmt.Errorf("--stream is stdout, stderr or stdin, not %.40q", only))
		}
		output, err := log.output(cmd.Context(), insight.OutputQuery{ID: args[0]})
		if err != nil {
			return err
		}
		if only != "" {
			if only != audit.Stdin && len(output.Streams) > 0 && output.Streams[0].Name == audit.Mixed {
				return fault.New("only an excerpt was kept, which has stdout and stderr as they came").Hint("leave --stream out")
			}
			output.Streams = slices.DeleteFunc(output.Streams, func(s insight.OutputStream) bool { return s.Name != only })
		}
		if log.json {
			return printJSON(output)
		}
		if err := printStreams(output.Streams, only == ""); err != nil {
			return err
		}
		if output.Note != "" {
			warn(escape.Text(output.Note))
		}
		return nil
	}
	return cmd
}

func (l *auditLog) output(ctx context.Context, q insight.OutputQuery) (insight.Output, error) {
	if l.dir != "" {
		return readAuditLog(ctx, l, "", q, reading{progress: &progressLine{}}, func(insight.Reader) (insight.Output, error) { return insight.ReadOutput(ctx, l.dir, q) })
	}
	l.readOnly = true
	c, err := l.connect()
	if err != nil {
		return insight.Output{}, err
	}
	return client.Post[insight.Output](ctx, c, "/v1/audit/output", q)
}

func printStreams(streams []insight.OutputStream, headed bool) error {
	var text bytes.Buffer
	for _, s := range streams {
		if text.Len() > 0 && !bytes.HasSuffix(text.Bytes(), []byte("\n")) {
			text.WriteByte('\n')
		}
		if headed && (len(streams) > 1 || s.Name != audit.Stdout && s.Name != audit.Mixed) {
			fmt.Fprintf(&text, "--- %s, %d bytes\n", escape.Line(s.Name), s.Size)
		}
		text.Write(s.Bytes())
	}
	stdout, flush := cli.AsText(os.Stdout)
	if cli.IsTerminal(os.Stdout) {
		stdout = plainWriter{stdout}
	}
	_, err := stdout.Write(text.Bytes())
	return cmp.Or(err, flush())
}
