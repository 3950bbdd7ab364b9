package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
	"agent-supervisor/internal/workspace"
)

func init() { verbs = append(verbs, newWorkspaceCommand) }

const workspacePath = "/v1/workspace/"

func newWorkspaceCommand(a *app) *cobra.Command {
	var target api.Target
	var options workspace.Options
	var yes bool
	verb := func(cmd *cobra.Command, run func(context.Context, *client.Client, operator.WorkspaceRequest) error) *cobra.Command {
		addTargetFlags(cmd, &target)
		cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, paths []string) error {
			for _, path := range paths {
				options.Paths = append(options.Paths, workspace.Path(path))
			}
			return run(cmd.Context(), c, operator.WorkspaceRequest{Agent: target.Agent, Session: target.Session, Here: target.Here, Options: options})
		})
		return cmd
	}

	diff := verb(&cobra.Command{
		Use:   "diff [flags] [PATH...]",
		Short: "Show what a session has changed",
		Long: `Show the staged changes as a unified diff with a summary. --session takes the name
of one of your own sessions (default "main"), or an id from "supervisor status".

With --json it prints one object: id, agent, channel, sender, trust, session,
workspace, repository, review, summary, changes, skipped and git.`,
		Example: "  supervisor workspace diff --here",
	}, a.showDiff)

	apply := verb(&cobra.Command{
		Use:   "apply [flags] [PATH...]",
		Short: "Write the reviewed changes to the real folder",
		Long: `Show the staged changes and ask, then write them to the real folder: all of them
or none. It refuses what has changed since the last diff, and a file that changed
on the host meanwhile.

A risky change is one that could run code on the host later, such as a git hook.
It stays staged unless it is named as a PATH itself, or --risky is given.`,
		Example: "  supervisor workspace apply\n  supervisor workspace apply --yes src .vscode/tasks.json",
	}, func(ctx context.Context, c *client.Client, request operator.WorkspaceRequest) (err error) {
		if !yes {
			if request.Review, err = confirmApply(ctx, c, request); err != nil {
				return err
			}
		}
		return a.changeStage("apply")(ctx, c, request)
	})
	apply.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	apply.Flags().BoolVar(&options.Risky, "risky", false, "also apply what could run code on the host later")
	apply.Flags().BoolVar(&options.Overwrite, "overwrite", false, "replace files that changed on the host meanwhile")
	apply.Flags().StringVar(&options.Review, "review", "", "apply only if the changes are those of the diff with this `ID`")

	undo := verb(&cobra.Command{
		Use: "undo", Short: "Revert the last apply", Args: cobra.NoArgs,
		Example: "  supervisor workspace undo --here",
	}, a.changeStage("undo"))
	undo.Flags().BoolVar(&options.Overwrite, "overwrite", false, "also revert files that changed since the apply")

	discard := verb(&cobra.Command{
		Use: "discard [flags] [PATH...]", Short: "Drop staged changes",
		Example: "  supervisor workspace discard --here build\n  supervisor workspace discard --here",
	}, a.changeStage("discard"))
	return group("workspace", "Review, apply, undo, drop or checkpoint a staged agent's changes",
		append([]*cobra.Command{diff, apply, undo, discard}, checkpointCommands(a)...)...)
}

func (a *app) showDiff(ctx context.Context, c *client.Client, request operator.WorkspaceRequest) error {
	diff, err := client.Post[workspace.Diff](ctx, c, workspacePath+"diff", request)
	switch {
	case err != nil:
		return err
	case a.json:
		return printJSON(diff)
	case len(diff.Changes) == 0:
		defer pointToOtherStages(ctx, c, request)
	}
	return printDiff(os.Stdout, diff, cli.IsTerminal(os.Stdout))
}

// confirmApply shows a person the changes, and returns the review that they accepted.
func confirmApply(ctx context.Context, c *client.Client, request operator.WorkspaceRequest) (string, error) {
	asker := cli.FindPerson(false)
	if asker == nil {
		return "", fault.New("there is nobody to ask, so nothing was applied").Hint("look at `supervisor workspace diff`, then apply with --yes")
	}
	diff, err := client.Post[workspace.Diff](ctx, c, workspacePath+"diff", request)
	if err != nil || len(diff.Changes) == 0 {
		return diff.Review, err
	}
	if err := printDiff(asker.Screen(), diff, true); err != nil {
		return "", err
	}
	if !asker.Confirm(ctx, fmt.Sprintf("Apply to %v?", diff.Workspace)) {
		return "", errors.New("nothing was applied")
	}
	return diff.Review, nil
}

func (a *app) changeStage(action string) func(context.Context, *client.Client, operator.WorkspaceRequest) error {
	return func(ctx context.Context, c *client.Client, request operator.WorkspaceRequest) error {
		outcome, err := client.Post[workspace.Outcome](ctx, c, workspacePath+action, request)
		switch {
		case err != nil:
			return err
		case a.json:
			return printJSON(outcome)
		}
		return printOutcome(outcome)
	}
}
