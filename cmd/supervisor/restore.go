package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/backup"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/monitor"
	"agent-supervisor/internal/operator/socket"
)

func init() { verbs = append(verbs, newRestoreCommand) }

func newRestoreCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "restore FILE",
		Short: "Fill an empty state folder from a backup",
		Long: `Fill the configuration's state folder, which must be empty or missing, from what
"supervisor backup" wrote. The service must be stopped. FILE may be - for standard
input. A damaged archive changes nothing.

To go back to a session's checkpoint, see "supervisor workspace restore".`,
		Example: `  supervisor restore monday.tar.gz
  age -d -i key.txt monday.tar.gz.age | supervisor restore -`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, err := a.loadConfig()
			if err != nil {
				return err
			}
			restored, err := restoreFrom(cmd.Context(), cfg, args[0])
			if err != nil {
				return fmt.Errorf("cannot restore %s: %w", args[0], err)
			}
			if problem := restored.Log.Problem; problem != nil {
				warn("the log was damaged before it was backed up: " + problem.Error())
			}
			if a.json {
				return printJSON(restored)
			}
			_, err = fmt.Printf("restored the backup of %s to %s, with %d records\n",
				restored.Created.Local().Format(time.DateTime), escape.Line(restored.StateDir), restored.Log.Records)
			return err
		},
	}
}

func restoreFrom(ctx context.Context, cfg *config.Config, name string) (none backup.Restored, _ error) {
	conn, err := socket.Dial(cfg.Channels.Socket.Path)
	if err == nil {
		_ = conn.Close()
		return none, fault.New("the service is running").Hint("stop it, and move its state folder aside")
	} else if !errors.Is(err, socket.ErrNoService) {
		return none, err
	}
	if os.Getuid() != 0 && monitor.CheckOwner(cfg.StateDir) != nil {
		return none, fault.Errorf("the state folder %s belongs to another user", cfg.StateDir).Hint("restore as that user, or as root")
	}
	file := os.Stdin
	if name != "-" {
		if file, err = os.Open(name); err != nil {
			return none, fault.Wrap(errors.Unwrap(err)).Hint("give a file that `supervisor backup` wrote")
		}
		defer file.Close()
	}
	return backup.Restore(ctx, file, cfg.StateDir)
}
