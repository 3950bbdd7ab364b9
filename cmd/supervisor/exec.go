package main

import (
	"context"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/operator/client"
)

func init() { verbs = append(verbs, newExecCommand) }

func newExecCommand(a *app) *cobra.Command {
	var request api.ExecRequest
	cmd := &cobra.Command{
		Use:   "exec [flags] (-c LINE | -- ARGV...)",
		Short: "Check one command, and run it in a sandbox",
		Long: `Check one command against the agent's policy, ask for approval if the policy
says so, record it, and run it in a sandbox.

The exit code is the command's, or 124 after the timeout, 125 if the supervisor
failed, 126 if denied or declined, 127 if allowed but not installed, and 137 if
killed at a limit. On a terminal, control characters in its output are spelled
out; a file or a pipe gets them as they are.

With --json it prints one object: id, status, exit_code, stdout, stderr,
truncated, rule, reason and duration_ms.`,
		Example: `  supervisor exec -c 'df -h'
  supervisor exec --yes --json -- wc -l notes.txt
  echo hello | supervisor exec --yes -i -- cat`,
		Annotations: map[string]string{passesExitCode: ""},
	}
	addCommandTargetFlags(cmd, &request.Target)
	addYesFlag(cmd, &request.Target)
	cmd.Flags().BoolVarP(&request.Stdin, "stdin", "i", false, "pass standard input to the command")
	command := addCommandFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) (err error) {
		if request.Command, err = command(args); err != nil {
			return err
		}
		return a.execute(cmd.Context(), c, request)
	})
	return cmd
}

// execute sends a command through the pipeline with this process's streams,
// and returns its exit code.
func (a *app) execute(ctx context.Context, c *client.Client, request api.ExecRequest) error {
	return cli.Execute(ctx, c.Dial, cli.Options{Stdin: request.Stdin, JSON: a.json}, func(prompt bool) api.ExecRequest {
		request.Prompt = prompt
		return request
	})
}

func addYesFlag(cmd *cobra.Command, target *api.Target) {
	cmd.Flags().BoolVarP(&target.Approve, "yes", "y", false, "approve in advance what the policy would ask about")
}

// addCommandFlag adds -c, and returns a function that gives the command from
// it or from the arguments.
func addCommandFlag(cmd *cobra.Command) func(args []string) (api.Command, error) {
	line := cmd.Flags().StringP("command", "c", "", "the command as a `LINE`, which gets a shell only if the policy has one")
	// The first word ends our flags: in `exec ls -i`, -i is for ls.
	cmd.Flags().SetInterspersed(false)
	return func(args []string) (api.Command, error) {
		switch hasLine := cmd.Flags().Changed("command"); {
		case hasLine && len(args) == 0:
			return api.NewCommand(line, nil), nil
		case !hasLine && len(args) > 0:
			return api.NewCommand(nil, args), nil
		}
		return api.Command{}, fault.New("give one command: a quoted line after -c, or words after --").Hint(cmd.CommandPath() + " -c 'df -h'")
	}
}
