package main

import (
	"cmp"
	"errors"
	"io"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

func newPolicyHistoryCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "history",
		Example: "  supervisor policy history",
		Short:   "List the policies that have been in force",
		Long: `List each agent's policies, the oldest first. HASH is what a decision's record has
as its policy, and policy show HASH prints the text.

With --json it prints one a line: id (the hash), time, until, agent and policy.`,
		Args: cobra.NoArgs,
		RunE: a.readingOnly(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			past := client.List[operator.PastPolicy](cmd.Context(), c, "/v1/policy/history")
			heading := []string{"SINCE", "UNTIL", "AGENT", "POLICY", "HASH"}
			return printList(a, past, "no policy has been in force yet", heading, func(p operator.PastPolicy) []string {
				until := "-"
				if !p.Until.IsZero() {
					until = p.Until.Local().Format(time.DateTime)
				}
				if p.Here {
					p.Agent += " --here"
				}
				return []string{p.Time.Local().Format(time.DateTime), until, p.Agent, p.Policy, p.ID}
			})
		}),
	}
}

func (a *app) showPastPolicy(cmd *cobra.Command, c *client.Client, hash string) error {
	if cmd.Flags().Changed("agent") {
		return usageError(cmd, errors.New("give a hash or --agent, and not both"))
	}
	if strings.Trim(hash, "./") == "" { // which would make another URL
		return usageError(cmd, errors.New("give a hash from policy history"))
	}
	past, err := client.Get[operator.PolicyText](cmd.Context(), c, "/v1/policy/history/"+url.PathEscape(hash))
	if err != nil {
		return err
	}
	if a.json {
		return printJSON(past)
	}
	stdout, flush := cli.AsText(os.Stdout)
	_, err = io.WriteString(stdout, past.Text)
	return cmp.Or(err, flush())
}
