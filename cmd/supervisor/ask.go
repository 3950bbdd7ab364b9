package main

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

func init() { verbs = append(verbs, newAskCommand) }

// errDeclined is the exit code with which exec reports the same thing.
const errDeclined cli.ExitError = 126

func newAskCommand(a *app) *cobra.Command {
	var request api.AskRequest
	cmd := &cobra.Command{
		Use:   "ask [flags] [TASK]",
		Short: "Give the agent a task, or chat with it",
		Long: `Give the agent a task. Each command that its model proposes is checked, approved,
recorded and run as by exec. The answer goes to standard output, and the steps
to standard error.

With no task it is a chat, one message a line: /new starts afresh, and /exit or
Ctrl-D ends it. Name a session to continue a conversation later.

The exit code is 0 after an answer, 126 if a command was declined, and 1 after
a failure. With --json it prints one object for each task: answer, and
declined if that is true.`,
		Example: `  supervisor ask "Show the free disk space"
  supervisor ask --yes --json "How many notes mention Lisbon?"
  supervisor ask --session archive`,
	}
	addCommandTargetFlags(cmd, &request.Target)
	addYesFlag(cmd, &request.Target)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		talk := conversation{client: c, request: request, person: cli.FindPerson(false), json: a.json}
		if len(args) == 0 {
			return talk.chat(cmd.Context())
		}
		return talk.task(cmd.Context(), strings.Join(args, " "))
	})
	return cmd
}

// A conversation sends tasks to one agent and session.
type conversation struct {
	client  *client.Client
	request api.AskRequest
	person  *cli.Person // nil with no terminal
	json    bool
}

func (c conversation) task(ctx context.Context, text string) error {
	view := &taskView{hideText: c.json}
	handlers := client.Handlers{Event: view.event, Notice: view.notice}
	if c.person != nil {
		c.request.Prompt, handlers.Approve = true, c.person.Approve
	}
	c.request.Text = text
	response, err := client.Stream[api.Answer](ctx, c.client, "/v1/ask", c.request, handlers)
	view.settle()
	if err == nil && c.json {
		err = printJSON(response)
	}
	if err == nil && response.Declined {
		warn(response.Answer)
		return errDeclined
	}
	return err
}

// chat takes a task from each line. At a terminal it outlives a task that
// fails. From a file it stops there, as later lines may build on that task.
func (c conversation) chat(ctx context.Context) error {
	c.request.Scratch = scratchSession("chat")
	defer dropScratch(ctx, c.client, c.request.Target, c.request.Scratch)
	input := c.person
	if input == nil {
		input = cli.Script(os.Stdin)
	}
	for {
		line, err := input.Ask(ctx, "> ")
		line = strings.TrimPrefix(line, "\ufeff")
		switch {
		case errors.Is(err, io.EOF), line == "/exit", line == "/quit":
			return nil
		case err != nil:
			return err
		case line == "/new":
			err = c.reset(ctx)
		case line != "":
			err = c.task(ctx, line)
		}
		if err != nil && (c.person == nil || ctx.Err() != nil) {
			return err
		}
		if err != nil && !errors.Is(err, errDeclined) {
			warn(err.Error())
		}
	}
}

func (c conversation) reset(ctx context.Context) error {
	_, err := client.Post[operator.Settled](ctx, c.client, resetPath, operator.ResetRequest{
		Agent: c.request.Agent, Session: c.request.Session, Scratch: c.request.Scratch, Here: c.request.Here,
	})
	return err
}
