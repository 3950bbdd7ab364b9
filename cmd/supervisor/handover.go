package main

import (
	"os"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/monitor/privsep"
)

func init() { verbs = append(verbs, newHandOverCommand) }

// The system unit runs this as root before each start.
func newHandOverCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use: "hand-over USER", Short: "Give the service's state, keys and policies to its monitor's user", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			cfg, err := a.loadConfig()
			if err != nil {
				return err
			}
			return privsep.HandOver(cfg, args[0], os.Stderr)
		},
	}
}
