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

Under a policy that checks children, as that of --here does, each program that it
starts is decided and recorded too, and a question interrupts its screen.`,
		Example: `  supervisor run --here -- codex
  supervisor run --agent coder -- bash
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
		asker := findPerson(false)
		terminal := newRelay(ctx, asker)
		request.Terminal, request.Term = terminal.size(), os.Getenv("TERM")
		request.Prompt = true
		handlers := client.Handlers{Stdin: terminal, Stdout: terminal, Resize: terminal.sizes, Notice: warn}
		settle := asker.share(ctx, &handlers)
		result, err := client.Stream[core.Result](ctx, c, "/v1/exec", request, handlers)
		if err = errors.Join(err, settle(), terminal.close()); err != nil {
			return err
		}
		reportResult(result)
		return exitError(result.ExitCode)
	})
	return cmd
}
