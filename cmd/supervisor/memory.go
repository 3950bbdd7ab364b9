package main

import (
	"net/url"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

func init() { verbs = append(verbs, newMemoryCommand) }

func newMemoryCommand(a *app) *cobra.Command {
	const path = "/v1/memory"
	var agent string
	list := &cobra.Command{
		Use:   "list",
		Short: "Show every memory in full, active or in quarantine",
		Long: `Show what the agents were asked to remember. An active memory is in each of its
agent's prompts. One in quarantine is in none until it is approved.

With --json each line has id, agent, state, text, channel, sender and created.`,
		Example: "  supervisor memory list",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			memories := client.List[operator.Memory](cmd.Context(), c, path+"?agent="+url.QueryEscape(agent))
			return printList(a, memories, "nothing is remembered", []string{"ID", "AGENT", "STATE", "FROM", "TEXT"}, func(m operator.Memory) []string {
				return []string{m.ID, m.Agent, string(m.State), m.Channel + " " + m.Sender, m.Text}
			})
		}),
	}
	list.Flags().StringVar(&agent, "agent", "", "show only the agent with this `NAME`")
	return group("memory", "Review what the agents remember", list,
		settleCommand(a, path, "approve", "Let a quarantined memory into its agent's prompts"),
		settleCommand(a, path, "deny", "Drop a quarantined memory"),
		settleCommand(a, path, "forget", "Remove a memory"))
}
