package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/operator/client"
)

func init() { verbs = append(verbs, newApprovalsCommand) }

func newApprovalsCommand(a *app) *cobra.Command {
	list := &cobra.Command{
		Use:     "list",
		Short:   "Show the commands and connections that wait, each in full",
		Example: "  supervisor approvals list",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			none := !a.json
			for request, err := range client.List[approval.Request](cmd.Context(), c, "/v1/approvals") {
				if err == nil {
					none, err = false, printApproval(a, request)
				}
				if err != nil {
					return err
				}
			}
			if none {
				fmt.Println("nothing waits for approval")
			}
			return nil
		}),
	}
	approve := settleCommand(a, "/v1/approvals", "approve", "Let a waiting command run, or a connection be made")
	approve.Long = `Let a waiting command run, once. A yes to a connection opens its host and port until
the command that made it ends. With --for it lasts longer: see supervisor grants.`
	approve.Example = "  supervisor approvals approve ID\n  supervisor approvals approve ID --for 1h"
	approve.Flags().String("for", "", "`session`, or for a connection a time such as 1h")
	return group("approvals", "Answer the commands and connections that wait for a person", list, approve,
		settleCommand(a, "/v1/approvals", "deny", "Decline a waiting command or connection"))
}

func printApproval(a *app, request approval.Request) error {
	if a.json {
		return printJSON(request)
	}
	_, err := fmt.Printf("%s (declined in %v)\n%s\n", escape.Line(request.ID), time.Until(request.Expires).Round(time.Second), request.Describe())
	return err
}
