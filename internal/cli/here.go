package cli

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/toolchain"
	"agent-supervisor/internal/who"
)

// RealFolder makes a path absolute, with no links in it.
func RealFolder(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return "", fault.Errorf("the folder cannot be used: %w", err).Hint("create it, or choose another")
	}
	return path, nil
}

// FindToolchains adds the user's toolchains to here, and says in a line which
// they are, if there are any.
func FindToolchains(here *who.Here) string {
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
