package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/toolchain"
	"agent-supervisor/internal/who"
)

// addTargetFlags adds the flags that pick a session.
func addTargetFlags(cmd *cobra.Command, target *api.Target) {
	cmd.Flags().StringVar(&target.Agent, "agent", "", "the agent's `NAME` (default \"default\")")
	cmd.Flags().StringVar(&target.Session, "session", "", "the `NAME` of the session")
	here := cmd.Flags().Bool("here", false, "work on the current folder: staged, at its own path, with your toolchains and a kept home")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !*here {
			return nil
		}
		folder, err := realFolder(".")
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
			if found := findToolchains(target.Here); found != "" {
				warn(found)
			}
		case *preset != "":
			return usageError(cmd, errors.New("--preset needs --here; a configured agent has its policy key"))
		}
		return nil
	}
}

func realFolder(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", fault.Errorf("the folder cannot be used: %w", err).Hint("create it, or choose another")
	}
	return path, nil
}

// findToolchains adds the user's toolchains to here, and says in a line which
// they are, if there are any.
func findToolchains(here *who.Here) string {
	found := toolchain.Find(here.Folder, os.Getenv)
	var names []string
	folders := map[string][]string{}
	for _, t := range found.Toolchains {
		if !slices.Contains(names, t.Name) {
			names = append(names, t.Name)
		}
		here.Toolchains, folders[t.Name] = append(here.Toolchains, t.Folder), append(folders[t.Name], t.Folder)
	}
	if here.Env, here.Loose = found.Env, found.Loose; len(names) == 0 {
		return ""
	}
	for i, name := range names {
		names[i] += " (" + strings.Join(folders[name], ", ") + ")"
	}
	return "showing read-only: " + strings.Join(names, "; ")
}
