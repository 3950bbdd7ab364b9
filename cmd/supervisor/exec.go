package main

import (
	"cmp"
	"context"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/escape"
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
	stdout, flushStdout := asText(os.Stdout)
	stderr, flushStderr := asText(os.Stderr)
	handlers := client.Handlers{Stdin: os.Stdin, Stdout: stdout, Stderr: stderr, Notice: warn}
	var allOut, allErr strings.Builder
	if a.json {
		handlers.Stdout, handlers.Stderr = &allOut, &allErr
	}
	settle := func() error { return nil }
	if asker := findPerson(request.Stdin); asker != nil {
		request.Prompt, settle = true, asker.share(ctx, &handlers)
	}
	result, err := client.Stream[core.Result](ctx, c, "/v1/exec", request, handlers)
	if err = cmp.Or(err, settle(), flushStdout(), flushStderr()); err != nil && (!a.json || ctx.Err() != nil) {
		return err
	} else if err != nil {
		warn(err.Error())
		result = core.Result{Status: core.StatusError, ExitCode: core.ExitFailure, Reason: err.Error()}
	}
	if !a.json {
		reportResult(result)
	} else if err := printJSON(api.NewExecResponse(result, allOut.String(), allErr.String())); err != nil {
		return err
	}
	return exitError(result.ExitCode)
}

// asText keeps a command's output from driving a terminal. A file or a pipe
// gets it byte for byte.
func asText(f *os.File) (_ io.Writer, flush func() error) {
	if !isTerminal(f) {
		return f, func() error { return nil }
	}
	w := escape.NewWriter(f)
	return w, w.Flush
}

// reportResult says on standard error what a command's own output cannot.
func reportResult(result core.Result) {
	if result.Warning != "" {
		warn("warning: " + result.Warning)
	}
	switch result.Status {
	case core.StatusExited:
		if result.Wall != "" {
			warn(result.Wall)
		}
	case core.StatusDetached:
		warn(fault.Join("detached; it goes on running", "supervisor attach "+result.ID))
	case core.StatusDenied:
		if cause, remedy := fault.Split(result.Reason); remedy == "" {
			result.Reason = fault.Join(cause, "see what is allowed with: supervisor policy show")
		}
		warn("denied: " + result.Reason)
	case core.StatusDeclined:
		warn("declined: " + result.Reason)
	default:
		warn(result.Reason)
	}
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
