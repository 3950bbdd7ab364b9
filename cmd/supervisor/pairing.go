package main

import (
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
	"agent-supervisor/internal/store"
)

func init() { verbs = append(verbs, newPairingCommand) }

const pairingPath = "/v1/pairing"

func newPairingCommand(a *app) *cobra.Command {
	list := &cobra.Command{
		Use:   "list",
		Short: "Show the senders who wait and those who are paired",
		Long: `Show the senders who wait and those who are paired. An id is the code that its
sender got: approve only a code that the person has told you.

With --json each line has id, channel, sender, state, created and expires.`,
		Example: "  supervisor pairing list",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			pairings := client.List[operator.Pairing](cmd.Context(), c, pairingPath)
			return printList(a, pairings, "nobody waits or is paired", []string{"ID", "CHANNEL", "SENDER", "STATE"}, func(p operator.Pairing) []string {
				state := string(p.State)
				if p.State == store.PairingWaiting {
					state += ", expires in " + time.Until(p.Expires).Round(time.Second).String()
				}
				return []string{p.ID, p.Channel, p.Sender, state}
			})
		}),
	}
	allow := settleCommand(a, pairingPath, "allow", "Let a Telegram user in by numeric id, with no code")
	allow.Use, allow.Example = "allow SENDER", "  supervisor pairing allow 1234567"
	return group("pairing", "Decide who may message the Telegram bot", list, allow, newPairingClearCommand(a),
		settleCommand(a, pairingPath, "approve", "Let a waiting sender in"),
		settleCommand(a, pairingPath, "deny", "Drop a request; its sender gets no new code for a day"),
		settleCommand(a, pairingPath, "revoke", "Shut a paired sender out, and stop their running tasks"))
}

func newPairingClearCommand(a *app) *cobra.Command {
	deny := settleCommand(a, pairingPath, "deny", "")
	return &cobra.Command{
		Use: "clear", Short: "Deny every waiting request", Args: cobra.NoArgs,
		Example: "  supervisor pairing clear",
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			for p, err := range client.List[operator.Pairing](cmd.Context(), c, pairingPath) {
				if err == nil && p.State == store.PairingWaiting {
					err = deny.RunE(cmd, []string{p.ID})
				}
				if err != nil {
					return err
				}
			}
			return nil
		}),
	}
}
