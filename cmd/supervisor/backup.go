package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"agent-supervisor/internal/backup"
	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/monitor"
	"agent-supervisor/internal/operator/client"
	"agent-supervisor/internal/operator/socket"
)

func init() { verbs = append(verbs, newBackupCommand) }

func newBackupCommand(a *app) *cobra.Command {
	return &cobra.Command{
		Use:   "backup FILE",
		Short: "Save the state folder in one archive",
		Long: `Save the log, the database, the accepted configuration, stages, checkpoints and
kept homes. The service may run meanwhile. FILE must be new, or - for standard output.

The archive holds the log's signing key and the state folder's tokens, so keep it
as you would keep those.`,
		Example: `  supervisor backup monday.tar.gz
  supervisor backup - | age -r "$RECIPIENT" > monday.tar.gz.age`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			var written backup.Written
			write := func(to io.Writer) (err error) {
				written, err = a.backUp(cmd.Context(), to)
				return err
			}
			switch {
			case args[0] != "-":
				err = writeNewFile(args[0], write)
			case cli.IsTerminal(os.Stdout) || a.json:
				err = fault.New("with -, standard output is the archive").Hint("send it to a file or a pipe, and leave --json out")
			default:
				err = write(os.Stdout)
			}
			if err != nil {
				return err
			}
			return a.printBackup(args[0], written)
		},
	}
}

func (a *app) backUp(ctx context.Context, to io.Writer) (backup.Written, error) {
	if cfg, err := a.loadConfig(); err == nil && os.Getuid() == 0 && monitor.CheckOwner(cfg.StateDir) != nil {
		conn, err := socket.Dial(cfg.Channels.Socket.Path)
		if errors.Is(err, socket.ErrNoService) {
			// Root reads the folder of a service that is stopped, and leaves nothing of its own there.
			pipeline := core.New(cfg, core.Options{})
			defer pipeline.Close()
			return backup.Write(ctx, to, backup.Source{StateDir: cfg.StateDir, Runner: pipeline, Version: version})
		} else if err == nil {
			a.client = socketClient(cfg.Channels.Socket.Path, conn)
		}
	}
	c, err := a.connect()
	if err != nil {
		return backup.Written{}, err
	}
	return client.Stream[backup.Written](ctx, c, "/v1/backup", client.Empty{}, client.Handlers{Stdout: to})
}

// writeNewFile leaves a whole file of mode 0600 or none, and replaces nothing.
func writeNewFile(path string, write func(io.Writer) error) error {
	taken := fault.Errorf("%s exists", path).Hint("give a new name, or remove it")
	if _, err := os.Lstat(path); err == nil {
		return taken
	}
	file, err := os.CreateTemp(filepath.Dir(path), backup.TemporaryPrefix)
	if err != nil {
		return fault.Errorf("cannot write %s: %w", path, errors.Unwrap(err)).Hint("name a file in a folder that you can write")
	}
	defer func() { _ = os.Remove(file.Name()) }()
	if err = write(file); err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	switch err = os.Link(file.Name(), path); {
	case errors.Is(err, fs.ErrExist):
		return taken
	case err != nil: // a file system with no links
		if err := os.Rename(file.Name(), path); err != nil {
			return err
		}
	}
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_ = dir.Sync() // not every file system can
		_ = dir.Close()
	}
	return nil
}

func (a *app) printBackup(file string, written backup.Written) error {
	for _, stage := range written.Live {
		warn(fmt.Sprintf("a process ran in the stage %v, so its files were copied one after another", stage))
	}
	for _, skipped := range written.LeftOut {
		warn(fmt.Sprintf("left out %v: %s", skipped.Path, escape.Line(skipped.Reason)))
	}
	if more := written.Missing - len(written.LeftOut); more > 0 {
		warn(fmt.Sprintf("left out %d more", more))
	}
	switch {
	case a.json:
		return printJSON(written)
	case file == "-":
		return nil
	}
	_, err := fmt.Printf("wrote %s (%s); it holds the log's signing key\n", escape.Line(file), units.BytesSize(float64(written.Bytes)))
	return err
}
