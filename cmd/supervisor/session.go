package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

func init() { verbs = append(verbs, newSessionCommand) }

const resetPath = "/v1/sessions/reset"

func newSessionCommand(a *app) *cobra.Command {
	list := &cobra.Command{
		Use:   "list",
		Short: "Show the sessions that have a conversation or a sandbox",
		Long: `Show the named sessions of every channel. With --json each line has id, name,
agent, channel, sender, trust, turns, open and last_used.`,
		Example: "  supervisor session list",
		Args:    cobra.NoArgs,
		RunE: a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
			heading := []string{"ID", "NAME", "AGENT", "FROM", "TRUST", "TURNS", "LAST USED"}
			return printList(a, client.List[operator.Session](cmd.Context(), c, "/v1/sessions"), "there are no sessions", heading, func(s operator.Session) []string {
				used := "now"
				if s.LastUsed.IsZero() && !s.Open {
					used = "-"
				} else if !s.LastUsed.IsZero() {
					used = s.LastUsed.Local().Format(time.DateTime)
				}
				return []string{s.ID, s.Name, s.Agent, s.Channel + " " + s.Sender, s.Trust.String(), strconv.Itoa(s.Turns), used}
			})
		}),
	}
	return group("session", "List sessions, or start one afresh", list, newSessionResetCommand(a))
}

func newSessionResetCommand(a *app) *cobra.Command {
	var target api.Target
	var home bool
	cmd := &cobra.Command{
		Use:   "reset [flags] [ID | NAME]",
		Short: "Forget a session's conversation and end its sandbox",
		Long: `Stop what runs in a session, forget its conversation, and end its sandbox, standing
approvals and attachments. A scratch folder is removed; staged changes and memories
stay. A name means one of your own
sessions; an id, from "session list", can mean that of any channel.`,
		Example: "  supervisor session reset archive\n  supervisor session reset --agent builder --session main\n  supervisor session reset --here --home",
		Args:    cobra.MaximumNArgs(1),
	}
	addTargetFlags(cmd, &target)
	cmd.Flags().BoolVar(&home, "home", false, "also empty the kept home, which the agent's other sessions share")
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) error {
		if len(args) > 0 && target.Session != "" {
			return usageError(cmd, errors.New("the session is named twice"))
		}
		request := operator.ResetRequest{Agent: target.Agent, Session: target.Session + strings.Join(args, ""), Here: target.Here, Home: home}
		settled, err := client.Post[operator.Settled](cmd.Context(), c, resetPath, request)
		switch {
		case err != nil:
			return err
		case a.json:
			return printJSON(settled)
		}
		_, err = fmt.Println(escape.Line(settled.State + " " + settled.ID))
		return err
	})
	return cmd
}

// scratchSession names a session that lasts as long as this process.
func scratchSession(verb string) string { return verb + "-" + strings.ToLower(rand.Text()[:10]) }

// dropScratch removes a scratch session, even after a signal. It does its best:
// one that is left shows in the list.
func dropScratch(ctx context.Context, c *client.Client, target api.Target, name string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	_, _ = client.Post[operator.Settled](ctx, c, resetPath, operator.ResetRequest{Agent: target.Agent, Session: name, Here: target.Here})
}
