package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/audit"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/operator/client"
)

func newAuditVerifyCommand(log *auditLog) *cobra.Command {
	var keyFile string
	var checkpointFiles []string
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check that no record was changed, removed or moved",
		Long: `Check the hash chain and the signed checkpoints, and change nothing.
It exits with 0, or with 1 and names the first bad record.`,
		Example: `  supervisor audit verify
  supervisor audit verify --key audit.pub --checkpoint monday.checkpoint`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			var kept insight.Kept
			if cmd.Flags().Changed("key") {
				if kept.PublicKey, err = readKept(keyFile); err != nil {
					return err
				}
			}
			for _, file := range checkpointFiles {
				note, err := readKept(file)
				if err != nil {
					return err
				}
				kept.Checkpoints = append(kept.Checkpoints, note)
			}
			return log.verify(cmd.Context(), kept)
		},
	}
	cmd.Flags().StringVar(&keyFile, "key", "", "trust only the public key in `FILE`, and not the one beside the log")
	cmd.Flags().StringArrayVar(&checkpointFiles, "checkpoint", nil, "also check against the checkpoint in `FILE`; may be repeated")
	return cmd
}

// readKept reads a key or a checkpoint. An empty file is an error, since
// verifying without it would be a weaker check than the one asked for.
func readKept(path string) (string, error) {
	const hint = "give a file that holds what `supervisor audit key` or `supervisor audit checkpoint` printed"
	f, err := os.Open(path)
	if err != nil {
		return "", fault.Wrap(err).Hint(hint)
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, 64<<10))
	if err != nil {
		return "", fault.Wrap(err).Hint(hint)
	}
	if strings.TrimSpace(string(data)) == "" {
		return "", fault.Errorf("%s is empty", path).Hint(hint)
	}
	return string(data), nil
}

func (l *auditLog) verify(ctx context.Context, kept insight.Kept) error {
	verdict, err := readAuditLog(ctx, l, "/v1/audit/verify", kept, reading{progress: newProgress("verifying", true)},
		func(r insight.Reader) (insight.Verdict, error) {
			return insight.Verify(r.Dir, kept, r.Progress)
		})
	switch {
	case err != nil:
		return err
	case l.json:
		err = printJSON(verdict)
	case verdict.OK:
		_, err = fmt.Println(describeSound(verdict.Report))
	}
	if verdict.OK && len(kept.Checkpoints) > 0 && !vouches(kept.Checkpoints, verdict.First) {
		warn("warning: retention has removed all that your checkpoints name, so they vouch for no record that is left")
	}
	if verdict.Problem != nil && verdict.Pruning != nil {
		return fault.Errorf("%w\n%s", verdict.Problem, describePruning(verdict.Pruning)).
			Hintf("nothing else is wrong; add --checkpoint with one that you kept of record %d or later", verdict.First)
	}
	if verdict.Problem != nil {
		return fault.Errorf("the audit log does not verify: %w", verdict.Problem).
			Hint("keep the folder as evidence; to begin a new log, stop the service and move it aside")
	}
	return err
}

// vouches reports whether any of the checkpoints is of the first record or a later one.
func vouches(notes []string, first uint64) bool {
	return slices.ContainsFunc(notes, func(note string) bool {
		checkpoint, err := audit.ParseCheckpoint(note)
		return err == nil && checkpoint.Seq >= first
	})
}

func describeSound(r audit.Report) string {
	text := "ok: the log is empty"
	switch {
	case r.Records == 0:
	case r.Signed == r.Last:
		text = fmt.Sprintf("ok: records %d to %d are intact and signed", r.First, r.Last)
	default:
		text = fmt.Sprintf("ok: records %d to %d are intact; those from %d on are not signed yet", r.First, r.Last, max(r.Signed+1, r.First))
	}
	if r.First > 1 {
		text += "\nretention removed the earlier ones, and signed the new start"
	}
	if r.Pruning != nil {
		for _, seq := range r.Pruning.Checkpoints {
			text += fmt.Sprintf("\nthe given checkpoint of record %d could not be compared, since that record was pruned", seq)
		}
		text += "\n" + escape.Line(describePruning(r.Pruning))
		if r.Pruning.Early {
			text += "\nwarning: by the time in your checkpoint they were not that old, so a clock was wrong or they were removed early"
		}
	}
	if r.MissingOutputs > 0 {
		text += fmt.Sprintf("\nthe kept output of %d of them is missing: it was removed, left out of a copy or lost in a power cut", r.MissingOutputs)
	}
	if r.TornBytes > 0 {
		text += fmt.Sprintf("\na torn line of %d bytes follows them, which the next writer will set aside", r.TornBytes)
	}
	return text
}

func describePruning(p *audit.Pruning) string {
	return fmt.Sprintf("record %d, of %s, says that %s", p.Seq, p.Time.Local().Format(time.DateTime), p.Reason)
}

func newAuditCheckpointCommand(log *auditLog) *cobra.Command {
	return &cobra.Command{
		Use:     "checkpoint",
		Short:   "Print a signed checkpoint of the log, to keep elsewhere",
		Example: "  supervisor audit checkpoint > monday.checkpoint",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return log.printSigned(cmd.Context(), func(s insight.Signed) string { return s.Note })
		},
	}
}

func newAuditKeyCommand(log *auditLog) *cobra.Command {
	return &cobra.Command{
		Use:     "key",
		Short:   "Print the public key that verifies checkpoints, to keep elsewhere",
		Example: "  supervisor audit key > audit.pub",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return log.printSigned(cmd.Context(), func(s insight.Signed) string { return s.PublicKey + "\n" })
		},
	}
}

func (l *auditLog) printSigned(ctx context.Context, part func(insight.Signed) string) error {
	signed, err := l.latestSigned(ctx)
	switch {
	case err != nil:
		return err
	case l.json:
		return printJSON(signed)
	}
	_, err = fmt.Print(escape.Text(part(signed)))
	return err
}

func (l *auditLog) latestSigned(ctx context.Context) (insight.Signed, error) {
	if l.dir != "" {
		return insight.LatestSigned(l.dir)
	}
	l.readOnly = true
	c, err := l.connect()
	if err != nil {
		return insight.Signed{}, err
	}
	return client.Post[insight.Signed](ctx, c, "/v1/audit/checkpoint", client.Empty{})
}
