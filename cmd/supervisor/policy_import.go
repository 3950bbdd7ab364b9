package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/openshell"
	"agent-supervisor/internal/stricttoml"
)

func newImportCommand(a *app) *cobra.Command {
	var from string
	cmd := &cobra.Command{
		Use:   "import --from openshell FILE",
		Short: "Print a configuration made from another tool's policy",
		Long: `Print a configuration that admits no more than an OpenShell sandbox policy does.
Its first lines list what could not be carried over. Nothing is changed.

With --json it prints one object: config, rules, and left_out, which has a where
and a what for each omission.`,
		Example: "  supervisor policy import --from openshell policy.yaml > supervisor.toml",
		Args:    cobra.ExactArgs(1),
	}
	cmd.Flags().StringVar(&from, "from", "", "the tool that the file is for: openshell")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		if from != "openshell" {
			return fault.New("--from must name a tool whose files can be imported").Hint("use --from openshell")
		}
		data, err := stricttoml.ReadFile(args[0])
		if err != nil {
			return err
		}
		imported, err := openshell.Import(data)
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		if a.json {
			return printJSON(imported)
		}
		if _, err = fmt.Print(imported.Config); len(imported.LeftOut) > 0 {
			warn(fmt.Sprintf("not carried over: %d, which the configuration's first lines list", len(imported.LeftOut)))
		}
		return err
	}
	return cmd
}
