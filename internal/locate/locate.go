// Package locate finds the configuration file, and the state and the socket that
// it names, without loading it.
package locate

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/fault"
)

const (
	folderName = "agent-supervisor"
	fileName   = "supervisor.toml"
)

// UserConfig returns where a person's own configuration file belongs.
func UserConfig() (string, error) {
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", fault.Wrap(err).Hint("set HOME, or name a file with --config")
	}
	return filepath.Join(dir, folderName, fileName), nil
}

// Config returns the configuration file to use: the one named, else the one in
// SUPERVISOR_CONFIG, else the user's, else the system's, else "" for none.
func Config(named string) (string, error) {
	if named = cmp.Or(named, os.Getenv("SUPERVISOR_CONFIG")); named != "" {
		return filepath.Abs(named)
	}
	var candidates []string
	if path, err := UserConfig(); err == nil {
		candidates = append(candidates, path)
	}
	for _, path := range append(candidates, filepath.Join("/etc", folderName, fileName)) {
		// A file that exists but cannot be read is for its reader to report.
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			return path, nil
		}
	}
	return "", nil
}

// Places returns where the state and the socket are, given what the configuration
// at a path says of them, which may be "".
func Places(config, stateDir, socket string) (state, listen string, _ error) {
	if stateDir == "" {
		base := os.Getenv("XDG_STATE_HOME")
		if !filepath.IsAbs(base) {
			base = "~/.local/state"
		}
		stateDir = filepath.Join(base, folderName)
	}
	state, stateErr := Absolute(config, stateDir)
	listen, err := Absolute(config, cmp.Or(socket, filepath.Join(state, "supervisor.sock")))
	return state, listen, cmp.Or(stateErr, err)
}

// Absolute expands ~ and starts a relative path at the configuration file.
func Absolute(config, path string) (string, error) {
	switch {
	case path == "":
		return "", nil
	case path == "~" || strings.HasPrefix(path, "~/"):
		home, err := os.UserHomeDir()
		if err != nil {
			err = fault.Errorf("cannot find %s: %w", path, err).Hint("set HOME, or give absolute paths and a state_dir in the configuration")
		}
		return filepath.Join(home, path[1:]), err
	case filepath.IsAbs(path):
		return filepath.Clean(path), nil
	}
	return filepath.Join(filepath.Dir(config), path), nil
}
