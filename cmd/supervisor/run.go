package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/cli"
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
starts is decided and recorded too, and a question interrupts its screen.

With the service, --detach prints the process's id once it runs, and leaves it
running: see ps, logs, attach and kill. On a terminal, Ctrl-P then Ctrl-Q
detaches a program that is already running.`,
		Example: `  supervisor run --here -- codex
  supervisor run --agent coder -- bash
  supervisor run --yes -- python3 agent.py
  supervisor run --here --detach -- npm run dev`,
		Annotations: map[string]string{passesExitCode: ""},
	}
	addCommandTargetFlags(cmd, &request.Target)
	addYesFlag(cmd, &request.Target)
	cmd.Flags().BoolVarP(&request.Detach, "detach", "d", false, "leave it running in the service, and print its id")
	cmd.Flags().SetInterspersed(false)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if len(args) == 0 {
			return usageError(cmd, errors.New("name a program to run"))
		}
		if a.json && !request.Detach {
			return fault.New("run passes output on as it comes, and has no --json").Hint("use exec --json")
		}
		request.Command = api.NewCommand(nil, args)
		ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
		defer stop()
		if hasTerminal() {
			request.Terminal, request.Term = terminalSize(), os.Getenv("TERM")
		}
		switch {
		case request.Detach:
			return a.detach(ctx, c, request)
		case !hasTerminal():
			return a.execute(ctx, c, request)
		}
		request.Prompt = true
		return onTerminal(ctx, a, c, "/v1/exec", request)
	})
	return cmd
}

func hasTerminal() bool { return cli.IsTerminal(os.Stdin) && cli.IsTerminal(os.Stdout) }

// detach starts a program that needs no client, and prints its id.
func (a *app) detach(ctx context.Context, c *client.Client, request api.ExecRequest) error {
	handlers := client.Handlers{Notice: warn}
	if asker := cli.FindPerson(false); asker != nil {
		request.Prompt, handlers.Approve = true, asker.Approve
	}
	result, err := client.Stream[core.Result](ctx, c, "/v1/exec", request, handlers)
	switch {
	case err != nil:
		return err
	case a.json:
		err = printJSON(result)
	case result.Status == core.StatusDetached:
		_, err = fmt.Println(result.ID)
	default:
		cli.ReportResult(result)
	}
	return cmp.Or[error](err, cli.ExitError(result.ExitCode))
}

// onTerminal gives this terminal to a process's own, until that ends or is detached.
func onTerminal[In any](ctx context.Context, a *app, c *client.Client, path string, request In) error {
	asker := cli.FindPerson(false)
	terminal := newRelay(ctx, asker)
	handlers := client.Handlers{Stdin: terminal, Stdout: terminal, Resize: terminal.sizes, Notice: warn}
	if a.local == nil {
		handlers.Stdin = &detachKeys{from: terminal}
	}
	settle := asker.Share(ctx, &handlers)
	result, err := client.Stream[core.Result](ctx, c, path, request, handlers)
	if err = errors.Join(err, settle(), terminal.close()); err != nil {
		return err
	}
	cli.ReportResult(result)
	return cli.ExitError(result.ExitCode)
}
