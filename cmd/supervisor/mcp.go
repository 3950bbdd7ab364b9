package main

import (
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/gateway/mcp"
	"agent-supervisor/internal/operator/client"
)

func init() { verbs = append(verbs, newMCPCommand) }

func newMCPCommand(a *app) *cobra.Command {
	var target api.Target
	cmd := &cobra.Command{
		Use:   "mcp",
		Short: "Serve an agent's tools to an MCP client, on standard input and output",
		Long: `Serve an agent's tools over the Model Context Protocol. Each call is checked,
approved, recorded and confined as by exec.

An approval goes to the client's user if the client supports elicitation, and
otherwise waits in "supervisor approvals" of a running service.`,
		Example: `  {"mcpServers": {"supervisor": {"command": "supervisor", "args": ["mcp", "--agent", "builder"]}}}`,
		Args:    cobra.NoArgs,
	}
	addCommandTargetFlags(cmd, &target)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, _ []string) error {
		server := &mcp.Server{
			Client: c, Version: version, Agent: target.Agent, Session: target.Session, Here: target.Here,
			Scratch: scratchSession("mcp"), Notice: warn,
		}
		defer dropScratch(cmd.Context(), c, target, server.Scratch)
		return server.Serve(cmd.Context(), &sdk.StdioTransport{})
	})
	return cmd
}
