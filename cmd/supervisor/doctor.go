package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/operator/client"
	"agent-supervisor/internal/operator/doctor"
)

func init() { verbs = append(verbs, newDoctorCommand) }

func newDoctorCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "doctor",
		Short: "Check that this machine can run the agents, and say how to fix what cannot",
		Long: `Build real sandboxes and try each of their layers, then check the model server,
the permissions of secrets and the ownership of workspaces. If the service
answers, all of it runs there, with the service's user and restrictions. The
probes are recorded in the audit log, under the channel "doctor".

It exits with 1 if a check failed; a warning does not count. With --json each
check is a line: {"id", "status": "ok|warn|fail", "summary", "fix"}.`,
		Example: "  supervisor doctor\n  supervisor doctor --config ./supervisor.toml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			checks, err := a.diagnose(cmd.Context())
			if err != nil {
				return err
			}
			for _, check := range checks {
				if err := a.printCheck(check); err != nil {
					return err
				}
			}
			if slices.ContainsFunc(checks, func(c doctor.Check) bool { return c.Status == doctor.Fail }) {
				return cli.ExitError(1)
			}
			return nil
		},
	}
}

func (a *app) diagnose(ctx context.Context) ([]doctor.Check, error) {
	c, err := a.connect()
	if err != nil {
		// A broken configuration or a closed socket is a finding like any other.
		return []doctor.Check{doctor.Failed("setup", err, "correct that, and run doctor again")}, nil
	}
	return client.Post[[]doctor.Check](ctx, c, "/v1/doctor", client.Empty{})
}

func (a *app) printCheck(check doctor.Check) error {
	if a.json {
		return printJSON(check)
	}
	text := check.ID + ": " + check.Summary
	if check.Fix != "" {
		text += "\nfix: " + check.Fix
	}
	_, err := fmt.Printf("%-5s %s\n", check.Status, strings.ReplaceAll(escape.Text(text), "\n", "\n      "))
	return err
}
