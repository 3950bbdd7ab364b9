package main

import (
	"errors"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/cli"
	"agent-supervisor/internal/who"
)

// addTargetFlags adds the flags that pick a session.
func addTargetFlags(cmd *cobra.Command, target *api.Target) {
	cmd.Flags().StringVar(&target.Agent, "agent", "", "the agent's `NAME` (default \"default\")")
	cmd.Flags().StringVar(&target.Session, "session", "", "the `NAME` of the session")
	here := cmd.Flags().Bool("here", false, "work on the current folder: staged, at its own path, with your toolchains and a kept home")
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		cli.Chosen = cli.Session{Config: cmd.Flag("config").Value.String(), Here: *here, Agent: target.Agent, Name: target.Session}
		if !*here {
			return nil
		}
		folder, err := cli.RealFolder(".")
		target.Here = &who.Here{Folder: folder}
		return err
	}
}

// addCommandTargetFlags is addTargetFlags for a verb that decides or runs commands.
func addCommandTargetFlags(cmd *cobra.Command, target *api.Target) {
	addTargetFlags(cmd, target)
	preset, pickSession := cmd.Flags().String("preset", "", "with --here, the `NAME` of the policy"), cmd.PreRunE
	cmd.PreRunE = func(cmd *cobra.Command, args []string) error {
		switch err := pickSession(cmd, args); {
		case err != nil:
			return err
		case target.Here != nil:
			target.Here.Preset = *preset
			if found := cli.FindToolchains(target.Here); found != "" {
				warn(found)
			}
		case *preset != "":
			return usageError(cmd, errors.New("--preset needs --here; a configured agent has its policy key"))
		}
		return nil
	}
}
