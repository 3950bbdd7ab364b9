package main

import (
	"errors"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/monitor"
	"agent-supervisor/internal/monitor/privsep"
)

func init() { verbs = append(verbs, newServeCommand) }

func newServeCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "serve",
		Short: "Run the service",
		Long: `Serve the API on the unix socket and on the configured channels. The other verbs
use the service while it runs.

SIGHUP reloads the configuration. SIGTERM lets running commands finish, and stops.`,
		Example: "  supervisor serve --config ./supervisor.toml",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			process, err := privsep.Start()
			if err != nil {
				return err
			}
			var apart *runner.Remote
			if process != nil {
				apart = process.Remote
				defer func() { err = errors.Join(err, process.Close()) }()
			}
			cfg, err := a.loadConfig()
			if err != nil {
				return err
			}
			slog.SetDefault(slog.New(slog.NewTextHandler(os.Stderr, nil)))
			return monitor.Serve(cmd.Context(), cfg, version, gatewayRoles(), apart)
		},
	}
}
