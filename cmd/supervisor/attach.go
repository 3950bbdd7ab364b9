package main

import (
	"cmp"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
	"agent-supervisor/internal/wire/stream"
)

func init() { verbs = append(verbs, newAttachCommand) }

func newAttachCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "attach ID",
		Short: "Join a long-lived process's input and output",
		Long: `Show what is kept of a process's output, and all that follows, and pass it your
input. When it ends, the exit code is its own.

Ctrl-P then Ctrl-Q leaves a process that has a terminal, and Ctrl-C one that has
none. Closing your terminal leaves it too. It goes on running.`,
		Example:     "  supervisor attach 5kq2m7xw3hbzr4tc",
		Args:        cobra.ExactArgs(1),
		Annotations: map[string]string{passesExitCode: ""},
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if a.json {
				return fault.New("attach passes output on as it comes, and has no --json").Hint("ps --json has the process's state")
			}
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
			defer stop()
			path := processPath(args[0], "attach")
			for p, err := range client.List[core.ProcessInfo](ctx, c, processesPath) {
				if err != nil {
					return err
				}
				if p.ID == args[0] && p.Terminal && hasTerminal() {
					return onTerminal(ctx, a, c, path, operator.AttachRequest{Terminal: terminalSize()})
				}
			}
			stdout, flushStdout := cli.AsText(os.Stdout)
			stderr, flushStderr := cli.AsText(os.Stderr)
			result, err := client.Stream[core.Result](ctx, c, path, operator.AttachRequest{},
				client.Handlers{Stdin: os.Stdin, Stdout: stdout, Stderr: stderr, Notice: warn})
			if err = cmp.Or(err, flushStdout(), flushStderr()); err != nil {
				return err
			}
			cli.ReportResult(result)
			return cli.ExitError(result.ExitCode)
		}),
	}
}

// detachKeys ends its input with stream.ErrDetach at Ctrl-P, Ctrl-Q. A Ctrl-P is passed on
// at once: holding it back would make a shell's history lag by a key.
type detachKeys struct {
	from         io.Reader
	armed, found bool
}

func (k *detachKeys) Read(p []byte) (int, error) {
	const ctrlP, ctrlQ = 0x10, 0x11
	if k.found {
		return 0, stream.ErrDetach
	}
	n, err := k.from.Read(p)
	for i, key := range p[:n] {
		if k.armed && key == ctrlQ {
			k.found = true
			return max(i-1, 0), nil
		}
		k.armed = key == ctrlP
	}
	return n, err
}
