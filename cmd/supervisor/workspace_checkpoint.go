package main

import (
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
	"agent-supervisor/internal/workspace"
)

func checkpointCommands(a *app) []*cobra.Command {
	var target api.Target
	var all bool
	change := func(cmd *cobra.Command) *cobra.Command {
		addTargetFlags(cmd, &target)
		cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
			body := operator.CheckpointRequest{Agent: target.Agent, Session: target.Session, Here: target.Here, Name: args[0]}
			if len(args) > 1 {
				body.NewSession = args[1]
			}
			done, err := client.Post[operator.CheckpointOutcome](cmd.Context(), c, workspacePath+cmd.Name(), body)
			switch {
			case err != nil:
				return err
			case a.json:
				return printJSON(done)
			case done.NewSession != "":
				done.Name += " into the session " + done.NewSession
			case done.Live && done.State == "checkpointed":
				warn("processes were running, so its files may be from different moments")
			}
			_, err = fmt.Println(escape.Line(done.State + " " + done.Name))
			return err
		})
		return cmd
	}

	list := &cobra.Command{
		Use: "checkpoints", Short: "List a session's checkpoints", Args: cobra.NoArgs,
		Long: `List a session's checkpoints, oldest first. With --json each line has id, name,
session, created, size, live, scratch, workspace and repository.`,
		Example: "  supervisor workspace checkpoints --all",
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			query := url.Values{"agent": {target.Agent}, "session": {target.Session}, "all": {strconv.FormatBool(all)}}
			if target.Here != nil {
				query.Set("folder", target.Here.Folder)
			}
			found := client.List[workspace.Checkpoint](cmd.Context(), c, workspacePath+"checkpoints?"+query.Encode())
			return printList(a, found, "there are no checkpoints", []string{"NAME", "SESSION", "TAKEN", "SIZE", "ID"}, func(c workspace.Checkpoint) []string {
				if c.Name == "" {
					return []string{"(unreadable)", "", "", "", c.ID}
				}
				return []string{c.Name, c.Session, c.Created.Local().Format(time.DateTime), config.Size((c.Size + 1023) &^ 1023).String(), c.ID}
			})
		}),
	}
	addTargetFlags(list, &target)
	list.Flags().BoolVar(&all, "all", false, "those of all your sessions with this agent")

	return []*cobra.Command{
		change(&cobra.Command{
			Use: "checkpoint [flags] NAME", Short: "Keep a copy of a session's changes", Args: cobra.ExactArgs(1),
			Long: `Keep a copy of a session's staged changes or scratch folder, to restore or fork
later. Its sandbox and processes go on. /tmp and a kept home are not in it.`,
			Example: "  supervisor workspace checkpoint before-refactor",
		}),
		list,
		change(&cobra.Command{
			Use: "restore [flags] NAME", Short: "Put a session's changes back as a checkpoint has them", Args: cobra.ExactArgs(1),
			Long: `Replace a session's changes with a checkpoint's, and end its sandbox. What it has
changed since is lost, unless another checkpoint has it. The real folder is not
touched. NAME may be the id of a checkpoint of another of your sessions.`,
			Example: "  supervisor workspace restore before-refactor",
		}),
		change(&cobra.Command{
			Use: "fork [flags] NAME NEW_SESSION", Short: "Start another session from a checkpoint", Args: cobra.ExactArgs(2),
			Example: "  supervisor workspace fork before-refactor plan-b\n  supervisor ask --session plan-b \"Try it with a queue\"",
		}),
		change(&cobra.Command{
			Use: "forget [flags] NAME", Short: "Remove a checkpoint", Args: cobra.ExactArgs(1),
			Example: "  supervisor workspace forget before-refactor",
		}),
	}
}
