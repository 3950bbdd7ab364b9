package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/broker"
	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/locate"
	"agent-supervisor/internal/who"
)

func init() { verbs = append(verbs, newInitCommand) }

func newInitCommand(a *app) *cobra.Command {
	var workspace, preset string
	var e2b bool
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Write a short starter configuration",
		Long: `Write a short commented configuration to the file named by --config, or else to
agent-supervisor/supervisor.toml in your configuration folder. An existing file
is never replaced. With a workspace, the toolchains that your PATH and the project
point to become read-only mounts.`,
		Example: `  supervisor init --workspace ~/notes
  supervisor init --preset develop --workspace ~/src/project
  supervisor init --e2b`,
		Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			path, err := locate.UserConfig()
			if named := cmp.Or(a.configFlag, os.Getenv("SUPERVISOR_CONFIG")); named != "" {
				path, err = filepath.Abs(named)
			}
			wanted, found := who.Here{Preset: preset}, ""
			if preset != "inspect" {
				workspace = cmp.Or(workspace, ".")
			}
			if err == nil && workspace != "" {
				if wanted.Folder, err = filepath.Abs(workspace); err == nil {
					found = cli.FindToolchains(&wanted)
				}
			}
			if err == nil {
				err = config.WriteStarter(path, wanted, e2b)
			}
			next := "supervisor doctor"
			if err == nil && e2b {
				next, err = makeE2BKey(path)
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
			_, err = fmt.Printf("wrote %s\n%snext: %s\n", escape.Line(path), found, next)
			return err
		},
	}
	cmd.Flags().StringVar(&workspace, "workspace", "", "the `DIR` that the agent sees (default: an empty one with inspect, else the current one)")
	cmd.Flags().StringVar(&preset, "preset", "inspect", "`NAME`: inspect (read-only), develop (staged changes, which ask) or coding-agent (staged changes, and a shell)")
	cmd.Flags().BoolVar(&e2b, "e2b", false, "also serve the E2B SDKs, with an agent and a key of their own")
	return cmd
}

// makeE2BKey returns what to do next.
func makeE2BKey(path string) (string, error) {
	cfg, err := config.Load(path)
	if err != nil {
		return "", err
	}
	table := cfg.Channels.E2B
	slog.SetLogLoggerLevel(slog.LevelWarn) // the lines below name the new key
	_, err = broker.E2BKeys(table)
	return fmt.Sprintf("supervisor serve, and where the SDK runs:\n  export E2B_API_URL=http://%[1]s E2B_SANDBOX_URL=http://%[1]s E2B_API_KEY=\"$(cat %s)\"",
		table.Listen, escape.Shell([]string{table.TokenFile})), err
}
