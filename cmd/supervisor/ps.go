package main

import (
	"cmp"
	"fmt"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/operator/client"
)

func init() { verbs = append(verbs, newPsCommand) }

const processesPath = "/v1/processes"

func processPath(id, action string) string {
	return processesPath + "/" + url.PathEscape(id) + "/" + action
}

func newPsCommand(a *app) *cobra.Command {
	var target api.Target
	cmd := &cobra.Command{
		Use:   "ps",
		Short: "Show the commands that run, on every channel, and the detached ones that ended",
		Long: `Show every command that is running, whichever channel started it, and the latest
detached processes that have exited. The flags narrow the list.

With --json each line has id, session, command, state (running or exited),
exit_code, owner, started, ended, sandbox, detached and terminal.`,
		Example: "  supervisor ps\n  supervisor ps --here --json",
		Args:    cobra.NoArgs,
	}
	addTargetFlags(cmd, &target)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		chosen := func(yield func(core.ProcessInfo, error) bool) {
			for p, err := range client.List[core.ProcessInfo](cmd.Context(), c, processesPath) {
				if (err != nil || target.Covers(p.Owner)) && !yield(p, err) {
					return
				}
			}
		}
		heading := []string{"ID", "STATE", "STARTED", "AGENT", "SESSION", "FROM", "COMMAND"}
		return printList(a, chosen, "there are no processes", heading, func(p core.ProcessInfo) []string {
			state := string(p.State)
			if p.ExitCode != nil {
				state += fmt.Sprintf(" (%d)", *p.ExitCode)
			}
			return []string{p.ID, state, p.Started.Local().Format(time.DateTime), p.Owner.Agent, cmp.Or(p.Session, "-"), p.Owner.From(), insight.Shorten(p.Command, 200)}
		})
	})
	return cmd
}
