package tools

import (
	"context"
	"fmt"
	"strings"
	"unicode/utf8"

	"agent-supervisor/agent"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
)

func (k Kit) shell() Tool {
	return Tool{agent.Spec{
		Name:        config.ToolShell,
		Description: "Run a shell command. Use it to find out about the system and its programs, to count or compute, and to run tests.",
		Guide:       k.shellGuide(),
		Params:      []agent.Param{{Name: "command", Description: "the command line", Required: true}},
	}, k.runCommand}
}

func (k Kit) shellGuide() string {
	return "Commands run in a sandbox, where ps shows none of the host's processes, and df shows only what is mounted in it (/usr is on the host's system disk). " +
		"Each may run for " + k.Agent.Timeout + ", with no input.\n" + k.Agent.Policy
}

// Exec runs a command, and returns all that it printed. The monitor bounds that.
func (k Kit) Exec(ctx context.Context, command api.Command) (result calls.Result, stdout, stderr string, err error) {
	var out, errOut strings.Builder
	result, err = calls.Exec.Stream(ctx, k.Monitor, calls.For[api.Command]{Ticket: k.Pass.Ticket, Body: command}, func(piece calls.Output) error {
		if piece.Stderr {
			errOut.Write(piece.Data)
		} else {
			out.Write(piece.Data)
		}
		return nil
	})
	return result, out.String(), errOut.String(), err
}

func (k Kit) runCommand(ctx context.Context, args agent.Args) (Output, error) {
	result, stdout, stderr, err := k.Exec(ctx, api.NewCommand(new(args["command"]), nil))
	if err != nil {
		return Output{}, err
	}
	output, err := k.settle(result, args["command"])
	switch result.Status {
	case core.StatusExited:
		output.Text = fmt.Sprint("exit code: ", result.ExitCode)
	case core.StatusTimeout, core.StatusKilled:
		output.Text += fmt.Sprint("\nexit code: ", result.ExitCode)
	default:
		return output, err
	}
	output.Text += streams(stdout, stderr, k.Agent.MaxToolOutput-len(output.Text))
	return output, err
}

// streams labels a command's output and fits it in room characters. Each stream
// is sure of half, so that a long listing cannot push out an error.
func streams(stdout, stderr string, room int) string {
	const outLabel, errLabel = "\nstdout:\n", "\nstderr:\n"
	stdout, stderr = strings.TrimSuffix(stdout, "\n"), strings.TrimSuffix(stderr, "\n")
	if stdout == "" && stderr == "" {
		return "\n(no output)"
	}
	room -= len(outLabel + errLabel)
	stderr = agent.Shorten(stderr, max(room/2, room-utf8.RuneCountInString(stdout)))
	stdout = agent.Shorten(stdout, room-utf8.RuneCountInString(stderr))
	var text string
	if stdout != "" {
		text += outLabel + stdout
	}
	if stderr != "" {
		text += errLabel + stderr
	}
	return text
}
