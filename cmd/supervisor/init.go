package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/who"
)

func init() { verbs = append(verbs, newInitCommand) }

func newInitCommand(a *app) *cobra.Command {
	var workspace, preset string
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a short starter configuration",
		Long: `Write a short commented configuration to the file named by --config, or else to
agent-supervisor/supervisor.toml in your configuration folder. An existing file
is never replaced. With a workspace, the toolchains that your PATH and the project
point to become read-only mounts.`,
		Example: `  supervisor init --workspace ~/notes
  supervisor init --preset develop --workspace ~/src/project`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			path, err := config.UserPath()
			if named := cmp.Or(a.configFlag, os.Getenv("SUPERVISOR_CONFIG")); named != "" {
				path, err = filepath.Abs(named)
			}
			wanted, found := who.Here{Preset: preset}, ""
			if preset != "inspect" {
				workspace = cmp.Or(workspace, ".")
			}
			if err == nil && workspace != "" {
				if wanted.Folder, err = filepath.Abs(workspace); err == nil {
					found = findToolchains(&wanted)
				}
			}
			if err == nil {
				err = config.WriteStarter(path, wanted)
			}
			switch {
			case err != nil:
				return err
			case a.json:
				return printJSON(map[string]string{"config": path})
			}
			if found != "" {
				found = escape.Line(found) + "\n"
			}
			_, err = fmt.Printf("wrote %s\n%snext: supervisor doctor\n", escape.Line(path), found)
			return err
		},
	}
	cmd.Flags().StringVar(&workspace, "workspace", "", "the `DIR` that the agent sees (default: an empty one with inspect, else the current one)")
	cmd.Flags().StringVar(&preset, "preset", "inspect", "`NAME`: inspect (read-only), develop (staged changes, which ask) or coding-agent (staged changes, and a shell)")
	return cmd
}
