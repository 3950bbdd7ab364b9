package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

func init() { verbs = append(verbs, newKillCommand) }

func newKillCommand(a *app) *cobra.Command {
	var target api.Target
	var request operator.KillRequest
	cmd := &cobra.Command{
		Use:   "kill [--signal S] ID... | kill --agent NAME",
		Short: "Stop a command, or all that an agent is doing",
		Long: `Stop a command with all that it started, whichever channel it came from, and wait
for its end. A program that "run" started gets SIGTERM, and 2 s before SIGKILL.
With --signal, send it only that.

With no id, stop every process and task that --agent, --session and --here name,
on every channel. Their questions are withdrawn. New requests are still taken.`,
		Example: "  supervisor kill 5kq2m7xw3hbzr4tc\n  supervisor kill --signal HUP 5kq2m7xw3hbzr4tc\n  supervisor kill --agent coder",
	}
	addTargetFlags(cmd, &target)
	cmd.Flags().StringVarP(&request.Signal, "signal", "s", "", "the signal `S`, by name or number")
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, ids []string) error {
		if len(ids) == 0 && request.Signal != "" {
			return usageError(cmd, errors.New("--signal needs the id of a process"))
		}
		if len(ids) == 0 {
			return a.killAll(cmd.Context(), c, target)
		}
		var failures []error
		for _, id := range ids {
			settled, err := client.Post[operator.Settled](cmd.Context(), c, processPath(id, "kill"), request)
			if err == nil && a.json {
				err = printJSON(settled)
			} else if err == nil {
				_, err = fmt.Println(escape.Line(settled.State + " " + settled.ID))
			}
			failures = append(failures, err)
		}
		return errors.Join(failures...)
	})
	return cmd
}

func (a *app) killAll(ctx context.Context, c *client.Client, target api.Target) error {
	stopped, err := client.Post[core.Stopped](ctx, c, processesPath+"/kill", target)
	switch {
	case err != nil:
		return err
	case a.local != nil:
		return fault.New("no service is running, so each command belongs to the verb that started it").Hint("interrupt that verb")
	case a.json:
		return printJSON(stopped)
	}
	_, err = fmt.Printf("processes stopped: %d; requests ended: %d\n", len(stopped.Processes), stopped.Requests)
	return err
}
