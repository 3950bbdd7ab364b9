package main

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

func init() { verbs = append(verbs, newChannelsCommand) }

func newChannelsCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "channels",
		Short: "Show each channel's state, trust, tools and traffic",
		Long: `Show each channel's state and address, today's messages and refusals, what its
routes grant, and the pairings that wait.

With --json each line has id, state, address, problem, messages, refusals and
pairings; routes, in the order they are tried; and agent, trust, tools and
approvals for the requests that meet none of those.`,
		Example: "  supervisor channels",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			var channels []operator.Channel
			for channel, err := range client.List[operator.Channel](cmd.Context(), c, "/v1/channels") {
				if err == nil && a.json {
					err = printJSON(channel)
				}
				if err != nil {
					return err
				}
				channels = append(channels, channel)
			}
			if a.json {
				return nil
			}
			return printChannels(channels)
		}),
	}
}

func printChannels(channels []operator.Channel) error {
	states := [][]string{{"CHANNEL", "STATE", "ADDRESS", "MESSAGES TODAY", "REFUSALS TODAY"}}
	grants := [][]string{{"CHANNEL", "WHEN", "AGENT", "TRUST", "APPROVALS", "TOOLS"}}
	pairings := [][]string{{"WAITING TO PAIR", "SETTLE WITH"}}
	for _, c := range channels {
		states = append(states, []string{c.ID, c.State, cmp.Or(c.Address, "-"), fmt.Sprint(c.Messages), fmt.Sprint(c.Refusals)})
		grant := func(when string, access operator.Access) {
			grants = append(grants, []string{c.ID, when, access.Agent, access.Trust, access.Approvals, cmp.Or(strings.Join(access.Tools, ", "), "none")})
		}
		rest := "always"
		for _, route := range c.Routes {
			rest = "otherwise"
			grant(routeConditions(route), route.Access)
		}
		if c.State != api.ChannelOff && c.ID != config.ChannelWebhook {
			grant(rest, c.Access)
		}
		for _, p := range c.Pairings {
			pairings = append(pairings, []string{p.Channel + " " + p.Sender, "supervisor pairing approve " + p.ID})
		}
		if c.Problem != "" {
			defer warn(c.ID + ": " + c.Problem)
		}
	}
	for i, table := range [][][]string{states, grants, pairings} {
		if len(table) == 1 {
			continue
		}
		if i > 0 {
			fmt.Println()
		}
		if err := printTable(table); err != nil {
			return err
		}
	}
	return nil
}

func routeConditions(route operator.RouteAccess) string {
	var conditions []string
	if route.Path != "" {
		conditions = append(conditions, "path "+route.Path)
	}
	if route.Sender != "" {
		conditions = append(conditions, "sender "+route.Sender)
	}
	if route.Group != nil {
		conditions = append(conditions, map[bool]string{true: "in a group", false: "direct"}[*route.Group])
	}
	return strings.Join(conditions, ", ")
}
