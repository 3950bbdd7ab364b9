package main

import (
	"cmp"
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

func init() { verbs = append(verbs, newReloadCommand) }

func newReloadCommand(a *app) *cobra.Command {
	var yes bool
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Make the service read its configuration again",
		Long: `Make the service validate its whole configuration and then use it. If anything
is wrong, the old one stays in force and the exit code is 1.

What narrows takes effect at once. What widens is shown, and held until it is
accepted: at the prompt, with --yes, or later with "policy accept".`,
		Example: "  supervisor reload",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			reloaded, err := client.Post[operator.Reloaded](cmd.Context(), c, "/v1/reload", client.Empty{})
			if err != nil {
				return err
			}
			if a.json && (reloaded.Held == nil || !yes) {
				return printJSON(reloaded)
			}
			if !a.json {
				name := escape.Line(cmp.Or(reloaded.Config, "the built-in defaults"))
				if _, err := fmt.Print("reloaded ", name, "\n", describeChanges(reloaded.Changes)); err != nil || reloaded.Held == nil {
					return err
				}
			}
			return a.offerHeld(cmd.Context(), c, reloaded, yes)
		}),
	}
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "accept what the change widens")
	return cmd
}

func (a *app) offerHeld(ctx context.Context, c *client.Client, reloaded operator.Reloaded, yes bool) error {
	if asker := cli.FindPerson(false); !yes && asker != nil {
		question := "Accept what it widens?"
		if !cli.IsTerminal(os.Stdout) { // Nobody accepts what they have not seen.
			question = describeChanges(reloaded.Changes) + question
		}
		yes = asker.Confirm(ctx, question)
	}
	if yes {
		return a.settleProposal(ctx, c, reloaded.Held.ID, "accept")
	}
	_, err := fmt.Printf("What it widens is held, waiting for: %s\n", escape.Line(reloaded.Held.Command()))
	return err
}
