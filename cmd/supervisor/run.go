package main

import (
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/operator/client"
)

func init() { verbs = append(verbs, newRunCommand) }

func newRunCommand(a *app) *cobra.Command {
	request := api.ExecRequest{Stdin: true, LongLived: true}
	cmd := &cobra.Command{
		Use:   "run [flags] -- PROGRAM [ARG...]",
		Short: "Run a long-lived or interactive program in a sandbox",
		Long: `Check a program against the agent's policy, as exec does, and run it with no
limit on time or output. On a terminal it gets a terminal of its own; otherwise
its input and output are passed on. The exit codes are those of exec.

What the program executes is bounded by the sandbox and by the policy's children
key. Those commands are neither approved nor recorded one by one.`,
		Example: `  supervisor run --agent coder -- bash
  supervisor run --yes -- python3 agent.py`,
		Annotations: map[string]string{passesExitCode: ""},
	}
	addCommandTargetFlags(cmd, &request.Target)
	addYesFlag(cmd, &request.Target)
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if len(args) == 0 {
			return usageError(cmd, errors.New("name a program to run"))
		}
		if a.json {
			return fault.New("run passes output on as it comes, and has no --json").Hint("use exec --json")
		}
		request.Command = api.NewCommand(nil, args)
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
		defer stop()
		if !isTerminal(os.Stdin) || !isTerminal(os.Stdout) {
			return a.execute(ctx, c, request)
		}
		screen := newRelay(ctx)
		request.Terminal, request.Term = screen.size(), os.Getenv("TERM")
		request.Prompt = true
		result, err := client.Stream[core.Result](ctx, c, "/v1/exec", request, client.Handlers{
			Stdin: screen, Stdout: screen, Resize: screen.sizes, Notice: warn, Approve: findPerson(false).approve,
		})
		if err = errors.Join(err, screen.close()); err != nil {
			return err
		}
		reportResult(result)
		return exitError(result.ExitCode)
	})
	return cmd
}
