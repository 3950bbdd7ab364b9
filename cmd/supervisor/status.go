package main

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

func init() { verbs = append(verbs, newStatusCommand) }

func newStatusCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:     "status",
		Short:   "Show the configuration in use, the agents, the sessions and what is waiting",
		Example: "  supervisor status\n  supervisor status --json",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			status, err := client.Get[operator.Status](cmd.Context(), c, "/v1/status")
			switch {
			case err != nil:
				return err
			case a.json:
				return printJSON(status)
			}
			return printStatus(status)
		}),
	}
}

func printStatus(status operator.Status) error {
	service := "not running; each verb works in its own process"
	if status.Running {
		service = fmt.Sprintf("running, pid %d, version %s", status.PID, status.Version)
	}
	if err := printTable([][]string{
		{"service", service},
		{"configuration", cmp.Or(status.Config, "none (built-in defaults)")},
		{"socket", status.Socket},
		{"audit log", status.Log},
	}); err != nil {
		return err
	}
	agents := [][]string{{"AGENT", "POLICY", "WORKSPACE", "ACCESS", "MODEL"}}
	for _, agent := range status.Agents {
		agents = append(agents, []string{agent.Name, agent.Policy, cmp.Or(agent.Workspace, "(empty)"), agent.Access, agent.Model})
	}
	sessions := [][]string{{"SESSION", "AGENT", "CHANNEL", "SENDER", "TRUST", "STATE"}}
	for _, s := range status.Sessions {
		state := "idle for " + time.Since(s.LastUsed).Round(time.Second).String()
		if s.Requests > 0 {
			state = strconv.Itoa(s.Requests) + " in progress"
		}
		sessions = append(sessions, []string{cmp.Or(s.Name, "-"), s.Agent, s.Channel, s.Sender, s.Trust, state})
	}
	processes := [][]string{{"RUNNING", "AGENT", "FROM", "FOR", "COMMAND"}}
	for _, p := range status.Commands {
		processes = append(processes, []string{p.ID, p.Owner.Agent, p.Owner.From(), time.Since(p.Started).Round(time.Second).String(), insight.Shorten(p.Command, 200)})
	}
	waiting := [][]string{{"WAITING", "WHAT", "SETTLE WITH"}}
	for _, w := range status.Waiting {
		waiting = append(waiting, []string{w.Kind, w.Summary, w.Command})
	}
	for _, table := range [][][]string{agents, sessions, processes, waiting} {
		if len(table) == 1 {
			continue
		}
		fmt.Println()
		if err := printTable(table); err != nil {
			return err
		}
	}
	return nil
}
