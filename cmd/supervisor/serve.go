package main

import (
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/monitor"
)

func init() { verbs = append(verbs, newServeCommand) }

func newServeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "serve",
		Short: "Run the service",
		Long: `Serve the API on the unix socket and on the configured channels. The other verbs
use the service while it runs.

SIGHUP reloads the configuration. SIGTERM lets running commands finish, and stops.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := a.loadConfig()
			if err != nil {
				return err
			}
			slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
			return monitor.Serve(cmd.Context(), cfg, version, gatewayRoles())
		},
	}
}
