package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
)

func init() { verbs = append(verbs, newAuditCommand) }

func newAuditCommand(a *app) *cobra.Command {
	log := &auditLog{app: a}
	cmd := group("audit", "Read, verify and export the record",
		newAuditListCommand(log), newAuditShowCommand(log), newAuditOutputCommand(log), newAuditDenialsCommand(log), newAuditExportCommand(log),
		newAuditVerifyCommand(log), newAuditCheckpointCommand(log), newAuditKeyCommand(log))
	cmd.PersistentFlags().StringVar(&log.dir, "dir", "", "read the log in `FOLDER`, such as a copy, and not through the service")
	return cmd
}

func newAuditListCommand(log *auditLog) *cobra.Command {
	var list insight.List
	cmd := &cobra.Command{
		Use:   "list",
		Short: "Show the records, the oldest first",
		Example: `  supervisor audit list --since 2h --agent default
  supervisor audit list --last 20 --follow`,
		Args: cobra.NoArgs,
	}
	readTimes := addQueryFlags(cmd, &list.Query)
	cmd.Flags().BoolVarP(&list.Follow, "follow", "f", false, "go on with new records as they come")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if err := readTimes(); err != nil {
			return err
		}
		return log.show(cmd.Context(), list, "no records")
	}
	return cmd
}

func newAuditDenialsCommand(log *auditLog) *cobra.Command {
	list := insight.List{Query: insight.Query{Denials: true}}
	var summary bool
	var by string
	cmd := &cobra.Command{
		Use:   "denials",
		Short: "Show what was stopped, and by which layer",
		Example: `  supervisor audit denials --layer policy --since 2026-03-01
  supervisor audit denials --summary --since 7d
  supervisor audit denials --summary --by person --since yesterday --until today`,
		Args: cobra.NoArgs,
	}
	readTimes := addQueryFlags(cmd, &list.Query)
	cmd.Flags().BoolVarP(&list.Follow, "follow", "f", false, "go on with new denials as they come")
	cmd.Flags().BoolVar(&summary, "summary", false, "count them by layer, rule and program, with a trend")
	cmd.Flags().StringVar(&by, "by", "", "with --summary, count them by this `KEY` instead: "+strings.Join(insight.GroupKeys(), ", "))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch err := readTimes(); {
		case err != nil:
			return err
		case summary && list.Follow:
			return usageError(cmd, errors.New("a summary cannot be followed"))
		case summary:
			return log.summarize(cmd.Context(), insight.Grouping{Query: list.Query, By: by})
		case by != "":
			return usageError(cmd, errors.New("--by needs --summary"))
		}
		return log.show(cmd.Context(), list, "no denials")
	}
	return cmd
}

func newAuditExportCommand(log *auditLog) *cobra.Command {
	var list insight.List
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Print the records for a SIEM or a spreadsheet",
		Example: `  supervisor audit export --format ocsf --since 24h > events.jsonl
  supervisor audit export --format csv --denials > denials.csv
  supervisor audit export --follow --after 1042 >> events.jsonl`,
		Args: cobra.NoArgs,
	}
	readTimes := addQueryFlags(cmd, &list.Query)
	cmd.Flags().StringVar((*string)(&list.Format), "format", string(insight.OCSF), "ocsf (as JSON Lines) or csv")
	cmd.Flags().BoolVar(&list.Denials, "denials", false, "only refusals")
	cmd.Flags().BoolVarP(&list.Follow, "follow", "f", false, "go on with new records as they come")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		err := readTimes()
		if err == nil {
			_, err = log.write(cmd.Context(), list)
		}
		return err
	}
	return cmd
}

// addQueryFlags returns the function that completes q once the flags are parsed.
func addQueryFlags(cmd *cobra.Command, q *insight.Query) func() error {
	var since, until string
	flags := cmd.Flags()
	flags.StringVar(&since, "since", "", "from this `TIME`: an age (2h, 7d), today, yesterday or a date (2026-03-01, \"2026-03-01 14:30\")")
	flags.StringVar(&until, "until", "", "before this `TIME`")
	flags.StringVar(&q.Agent, "agent", "", "only of this `AGENT`")
	flags.StringVar(&q.Channel, "channel", "", "only from this `CHANNEL`")
	flags.StringVar(&q.Sender, "sender", "", "only from this `SENDER`, with or without its channel (socket:1002)")
	flags.StringVar(&q.Person, "person", "", "only of the person with this `NAME`")
	flags.StringVar(&q.Session, "session", "", "only of this `SESSION`")
	flags.StringVar(&q.Layer, "layer", "", "only refusals by this `LAYER`: "+insight.LayerNames())
	flags.StringVar(&q.Rule, "rule", "", "only decided by this `RULE`")
	flags.StringVar(&q.Event, "event", "", "only this `EVENT`, such as started or result")
	flags.StringVar(&q.ID, "id", "", "only of the request with this `ID`")
	flags.StringVar(&q.Task, "task", "", "only of the task with this `ID`")
	flags.StringVar(&q.Host, "host", "", "only about connections to this `HOST`")
	flags.StringVar(&q.Program, "program", "", "only of commands whose first word is this `NAME`")
	flags.Uint64Var(&q.After, "after", 0, "only those after the record with the number `SEQ`")
	flags.StringVar(&q.Search, "search", "", "only with this `TEXT` in some field, whatever its case")
	flags.IntVarP(&q.Last, "last", "n", 0, "only the newest `N` that match")
	return func() (err error) {
		if since != "" {
			q.Since, err = insight.ParseTime(since, time.Now())
		}
		if until != "" && err == nil {
			q.Until, err = insight.ParseTime(until, time.Now())
		}
		return err
	}
}

func (l *auditLog) show(ctx context.Context, list insight.List, none string) error {
	if !l.json {
		list.Format = insight.Table
	}
	count, err := l.write(ctx, list)
	if err == nil && count == 0 && !l.json {
		_, err = fmt.Println(none)
	}
	return err
}

func (l *auditLog) write(ctx context.Context, list insight.List) (int, error) {
	if list.Follow {
		return 0, l.follow(ctx, list)
	}
	// Progress is drawn only when the records go to a file. On a terminal, or
	// through a pipe that ends on one, they would land in the middle of it.
	info, err := os.Stdout.Stat()
	r := reading{to: os.Stdout, progress: newProgress("reading", err == nil && info.Mode().IsRegular())}
	if list.Format == insight.Table && !list.Below {
		// The times must be in the zone in which --since is read, not the service's.
		if r.to, err = insight.NewRelay(list, os.Stdout, version); err != nil {
			return 0, err
		}
		list.Format = insight.JSON
	}
	return l.list(ctx, list, r)
}

func (l *auditLog) summarize(ctx context.Context, by insight.Grouping) error {
	summary, err := readAuditLog(ctx, l, "/v1/audit/summary", by, reading{progress: newProgress("reading", true)},
		func(r insight.Reader) (insight.Summary, error) { return r.Summarize(ctx, by) })
	if err != nil {
		return err
	}
	groups := func(yield func(*insight.Group, error) bool) {
		for _, g := range summary.Groups {
			if !yield(g, nil) {
				return
			}
		}
	}
	const minute = "2006-01-02 15:04"
	heading := []string{"COUNT", "LAYER", "RULE", "PROGRAM", "TREND", "LAST SEEN", "LAST TRIED"}
	if by.By != "" {
		heading = slices.Replace(heading, 1, 4, strings.ToUpper(by.By))
	}
	err = printList(l.app, groups, "no denials", heading, func(g *insight.Group) []string {
		reason, _ := fault.Split(g.Reason)
		row := []string{
			strconv.FormatInt(g.Count, 10), string(g.Layer), cmp.Or(g.Rule, "-"), cmp.Or(g.Program, "-"),
			g.Sparkline(), g.Last.Local().Format(minute), cmp.Or(g.Example, reason),
		}
		if by.By != "" {
			return slices.Replace(row, 1, 4, g.ID)
		}
		return row
	})
	if err == nil && !l.json && summary.Total > 0 {
		_, err = fmt.Printf("\n%d in all; the trend runs from %s to %s\n",
			summary.Total, summary.From.Local().Format(minute), summary.To.Local().Format(minute))
	}
	if err == nil && summary.Damage != "" {
		err = errors.New(summary.Damage)
	}
	return err
}
