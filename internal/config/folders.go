package config

import (
	"fmt"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/links"
	"agent-supervisor/internal/system"
)

// Inside reports whether a clean absolute path is folder or lies beneath it.
func Inside(path, folder string) bool {
	return path == folder || strings.HasPrefix(path, strings.TrimSuffix(folder, "/")+"/")
}

// CheckFolders runs CheckSystemFolders, and CheckAgentFolders for every agent.
func (c *Config) CheckFolders() error {
	if err := c.CheckSystemFolders(); err != nil {
		return err
	}
	for _, name := range c.AgentNames() {
		if err := c.CheckAgentFolders(c.Agents[name]); err != nil {
			return err
		}
	}
	return nil
}

// CheckSystemFolders checks that the state, socket and secrets lie in none of
// the folders that every sandbox sees.
func (c *Config) CheckSystemFolders() error {
	shown := append(system.Folders(), system.Files()...)
	for _, path := range append(c.SecretFiles(), c.StateDir, c.Channels.Socket.Path) {
		resolved := realPath(path)
		for _, folder := range shown {
			if Inside(resolved, folder) {
				return fault.Errorf("%s lies in %s, which every sandbox can read", path, folder).Hintf("move it, and correct the path in %s", c.Path)
			}
		}
	}
	return nil
}

// CheckAgentFolders checks that an agent's workspace and mounts exist now, and
// that none would show it the supervisor's state, socket or secrets.
func (c *Config) CheckAgentFolders(a *Agent) error {
	if a.Workspace != "" {
		if err := c.checkShown(a.Workspace, true); err != nil {
			return fmt.Errorf("agent %q: the workspace %w", a.Name, err)
		}
	}
	for _, m := range a.Mounts {
		if err := c.checkShown(m.Source, false); err != nil {
			return fmt.Errorf("agent %q: the mount %w", a.Name, err)
		}
	}
	for _, path := range a.Etc {
		if err := c.checkShown(path, false); err != nil {
			return fmt.Errorf("agent %q: etc: %w", a.Name, err)
		}
	}
	return nil
}

func (c *Config) checkShown(path string, wantFolder bool) error {
	mode, err := links.Mode(path)
	if err != nil {
		return fault.Errorf("cannot be used: %w", err).Hintf("create it, let the supervisor's user enter it, or correct the path in %s", c.Path)
	}
	if !mode.IsDir() && (wantFolder || !mode.IsRegular()) {
		return fault.Errorf("%s is not a folder", path).Hintf("correct the path in %s", c.Path)
	}
	shown, state := realPath(path), realPath(c.StateDir)
	if Inside(state, shown) {
		return fault.Errorf("%s contains the state folder %s", path, c.StateDir).Hint("choose a narrower folder, or move state_dir out of it")
	}
	if Inside(shown, state) && !Inside(shown, filepath.Join(state, "workspaces")) {
		return fault.Errorf("%s lies in the state folder", path).Hintf("move it out of %s, or into workspaces/ there", c.StateDir)
	}
	if socket := c.Channels.Socket.Path; Inside(realPath(socket), shown) {
		return fault.Errorf("%s contains the socket %s", path, socket).Hint("choose a narrower folder, or move channels.socket.path out of it")
	}
	for _, secret := range c.SecretFiles() {
		if Inside(realPath(secret), shown) {
			return fault.Errorf("%s contains the token or key %s", path, secret).Hint("choose a narrower folder, or move that file out of it")
		}
	}
	return nil
}

// realPath resolves the links in as much of path as exists yet.
func realPath(path string) string {
	if resolved, err := links.Real(path); err == nil {
		return resolved
	}
	if parent := filepath.Dir(path); parent != path {
		return filepath.Join(realPath(parent), filepath.Base(path))
	}
	return path
}
