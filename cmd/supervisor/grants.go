package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/operator/client"
	"agent-supervisor/internal/store"
)

func init() { verbs = append(verbs, newGrantsCommand) }

func newGrantsCommand(a *app) *cobra.Command {
	list := &cobra.Command{
		Use:   "list",
		Short: "Show the hosts that an answer has opened",
		Long: `Show the hosts that an answer has opened. With --json each has its id, host, port,
agent, channel, sender, scope (command, session or time), approver and expires, and
under [people] person and approved_by.`,
		Example: "  supervisor grants list",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			none := !a.json
			for grant, err := range client.List[store.Grant](cmd.Context(), c, "/v1/grants") {
				if err == nil {
					none, err = false, printGrant(a, grant)
				}
				if err != nil {
					return err
				}
			}
			if none {
				fmt.Println("nothing is granted")
			}
			return nil
		}),
	}
	return group("grants", "Show and end the answers that keep a host open", list,
		settleCommand(a, "/v1/grants", "revoke", "End a grant, and the connections that it opened"))
}

func printGrant(a *app, g store.Grant) error {
	if a.json {
		return printJSON(g)
	}
	lasts := "until " + g.Expires.Local().Format(time.DateTime)
	switch g.Scope {
	case store.ScopeCommand:
		lasts = "for the command " + g.Command
	case store.ScopeSession:
		lasts = fmt.Sprintf("for the session %q", g.Session)
	}
	address := approval.Connection{Host: g.Host, Port: g.Port}.Address()
	_, err := fmt.Println(escape.Line(fmt.Sprintf("%s  %s  agent %s, from %s, %s, approved by %s",
		g.ID, address, g.Agent, insight.Named(g.Person, g.From()), lasts, insight.Named(g.ApprovedBy, g.Approver))))
	return err
}
