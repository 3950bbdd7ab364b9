package main

import (
	"context"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight/review"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

const proposalsPath = "/v1/policy/proposals"

func newReviewCommand(a *app) *cobra.Command {
	var agent string
	cmd := &cobra.Command{
		Use:   "review FILE",
		Short: "List what a configuration or policy would widen and narrow",
		Long: `Compare FILE, a configuration or a policy, with the one in force, and replay the
audit log to show which past decisions would differ. Nothing is changed.

The exit code is 1 if anything widens, or cannot be shown not to. With --json it
prints one object: widenings, narrowings, neutral and replay.`,
		Example: `  supervisor policy review candidate.toml
  supervisor policy review --agent builder develop
  supervisor --config main/supervisor.toml policy review main/new-policy.toml`,
		Args: cobra.ExactArgs(1),
		RunE: a.readingOnly(func(cmd *cobra.Command, c *client.Client, args []string) error {
			file, err := loadCandidate(args[0])
			if err != nil {
				return err
			}
			request := operator.ReviewRequest{Snapshot: review.Snapshot{Path: file.path, Sources: file.sources}, IsPolicy: file.policy != nil, Agent: agent}
			r, err := client.Post[operator.Review](cmd.Context(), c, "/v1/policy/review", request)
			if err != nil {
				return err
			}
			if a.json {
				err = printJSON(r)
			} else {
				err = printReview(r)
			}
			if err == nil && len(r.Widenings) > 0 {
				return cli.ExitError(1)
			}
			return err
		}),
	}
	cmd.Flags().StringVar(&agent, "agent", "", "the `NAME` of the agent that would get the policy")
	return cmd
}

// describeChanges lists changes under a heading for each effect.
func describeChanges(changes review.Changes) string {
	var text strings.Builder
	for _, part := range []struct {
		effect        review.Effect
		heading, mark string
	}{{review.Widens, "Widens", "+"}, {review.Narrows, "Narrows", "-"}, {review.Neutral, "Also changes", "~"}} {
		for i, change := range changes.With(part.effect) {
			if i == 0 {
				text.WriteString(part.heading + ":\n")
			}
			fmt.Fprintf(&text, "  %s %s\n", part.mark, escape.Line(change.String()))
		}
	}
	return text.String()
}

func printReview(r operator.Review) error {
	text := describeChanges(slices.Concat(r.Widenings, r.Narrowings, r.Neutral))
	if text == "" {
		text = "No change.\n"
	}
	if _, err := fmt.Printf("%s\nOf %s in the audit log, %d would be decided differently.\n",
		text, counted(r.Replay.Requests, "request"), r.Replay.Flipped); err != nil || r.Replay.Flipped == 0 {
		return err
	}
	const most = 30
	rows := [][]string{{"  TIMES", "AGENT", "DECISION", "COMMAND"}}
	for _, flip := range r.Replay.Flips[:min(len(r.Replay.Flips), most)] {
		rows = append(rows, []string{"  " + strconv.Itoa(flip.Count), flip.Agent, flip.From.String() + " → " + flip.To.String(), flip.Command})
	}
	if len(r.Replay.Flips) > most {
		rows = append(rows, []string{"", "", "", "(--json lists more)"})
	}
	return printTable(rows)
}

func newSuggestCommand(a *app) *cobra.Command {
	var request operator.SuggestRequest
	var network bool
	cmd := &cobra.Command{
		Use:   "suggest",
		Short: "Print rules for the commands and hosts that are often denied or approved",
		Long: `Print a policy that extends an agent's by one rule for each command that keeps
coming up: ask for one that was denied, allow for one that was approved. Each rule
covers that exact command. Nothing is changed.

Rules for the hosts that were approved or often refused belong in the configuration,
so they are a comment there. --network prints them alone.

With --json it prints one object: suggestions, toml, hosts and egress_toml.`,
		Example: "  supervisor policy suggest > suggested.toml\n  supervisor policy review suggested.toml",
		Args:    cobra.NoArgs,
		RunE: a.readingOnly(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			suggested, err := client.Post[review.Suggested](cmd.Context(), c, "/v1/policy/suggest", request)
			switch {
			case err != nil:
				return err
			case a.json:
				return printJSON(suggested)
			case network:
				suggested.TOML = suggested.EgressTOML
			}
			_, err = fmt.Print(suggested.TOML)
			return err
		}),
	}
	addAgentFlag(cmd, &request.Agent)
	cmd.Flags().BoolVar(&network, "network", false, "print only egress rules, for the configuration")
	cmd.Flags().IntVar(&request.Min, "min", 2, "how many times a command or a refused host must have come up")
	return cmd
}

// waitingProposal returns the change that waits, or nil.
func waitingProposal(ctx context.Context, c *client.Client) (proposal *review.Proposal, err error) {
	for proposal, err = range client.List[*review.Proposal](ctx, c, proposalsPath) {
		break
	}
	return proposal, err
}

func describeProposal(p *review.Proposal) string {
	return fmt.Sprintf("Change %s to %s, held since %s\n%s",
		escape.Line(p.ID), escape.Line(p.Config), p.Time.Local().Format(time.DateTime), describeChanges(p.Changes))
}

func newProposalsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "proposals",
		Example: "  supervisor policy proposals",
		Short:   "Show the change that waits for a person",
		Long:    "Show the change that the service holds. With --json it prints its id, time, config and changes.",
		Args:    cobra.NoArgs,
		RunE: a.readingOnly(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			p, err := waitingProposal(cmd.Context(), c)
			switch {
			case err != nil || p == nil && a.json:
			case p == nil:
				_, err = fmt.Println("nothing is held")
			case a.json:
				err = printJSON(p)
			default:
				_, err = fmt.Printf("%sSettle it with: %s (or reject)\n", describeProposal(p), escape.Line(p.Command()))
			}
			return err
		}),
	}
}

func newSettleProposalCommand(a *app, action, short string) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   action + " [ID]",
		Short: short,
		Long: short + `. The ID names the exact content that was reviewed.
Without one, the change that waits now is shown and, at a terminal, confirmed.`,
		Example: "  supervisor policy " + action + "\n  supervisor policy " + action + " 3951b123258e16a1a1d4",
		Args:    cobra.MaximumNArgs(1),
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if len(args) == 1 {
				return a.settleProposal(cmd.Context(), c, args[0], action)
			}
			p, err := waitingProposal(cmd.Context(), c)
			if err != nil {
				return err
			}
			if p == nil {
				return fault.New("no change of policy is waiting").Hint("after editing the configuration, run: supervisor reload")
			}
			if asker := cli.FindPerson(false); asker != nil && !yes {
				if !asker.Confirm(cmd.Context(), describeProposal(p)+strings.ToUpper(action[:1])+action[1:]+" it?") {
					return cli.ExitError(1)
				}
			} else if !a.json {
				fmt.Print(describeProposal(p))
			}
			return a.settleProposal(cmd.Context(), c, p.ID, action)
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func (a *app) settleProposal(ctx context.Context, c *client.Client, id, action string) error {
	settled, err := client.Post[operator.Settled](ctx, c, proposalsPath+"/"+url.PathEscape(id)+"/"+action, client.Empty{})
	switch {
	case err != nil:
		return err
	case a.json:
		return printJSON(settled)
	}
	_, err = fmt.Println(escape.Line(settled.State + " " + settled.ID))
	return err
}
