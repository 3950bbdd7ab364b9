package config

import (
	"path"
	"slices"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/system"
)

// Where a sandbox sees its workspace and a kept home.
const (
	WorkspacePath = "/workspace"
	HomePath      = "/home/kept"
)

// Workdir returns the folder in which the agent's commands start.
func (a *Agent) Workdir() string {
	if a.SamePath {
		return realPath(a.Workspace)
	} else if a.User != "" {
		return "/home/" + a.User
	}
	return WorkspacePath
}

// takenPaths lists what a sandbox has of its own.
func (a *Agent) takenPaths() []string {
	taken := []string{WorkspacePath, "/inbox", "/proc", "/sys", "/dev", "/etc", "/usr/bin", "/usr/sbin", "/bin", "/sbin"}
	if a.Home == KeptHome {
		taken = append(taken, HomePath)
	}
	return taken
}

func overlap(a, b string) bool { return Inside(a, b) || Inside(b, a) }

func (a *Agent) checkSamePath() error {
	if !a.SamePath {
		return nil
	}
	if a.Workspace == "" {
		return fault.New("same_path is set but there is no folder to show").Hint("set workspace")
	}
	dir := a.Workdir()
	// Programs and libraries are trusted by their paths, so no session may change them.
	installed := slices.ContainsFunc(system.Folders(), func(folder string) bool { return Inside(dir, folder) }) &&
		!Inside(dir, "/usr/src") && !Inside(dir, "/usr/local/src")
	taken := slices.ContainsFunc(a.takenPaths(), func(other string) bool { return overlap(dir, other) })
	if dir != WorkspacePath && (installed || taken || dir == "/tmp") {
		return fault.Errorf("%s cannot be shown at its own path, where a sandbox has something else", dir).
			Hint("work in another folder, or give it an agent without same_path")
	}
	return nil
}

func (a *Agent) resolveMounts(l *loader) error {
	for i := range a.Mounts {
		m := &a.Mounts[i]
		if l.absolute(&m.Source); m.Target == "" {
			m.Target = m.Source
		}
		if m.Source == "" || !path.IsAbs(m.Target) {
			return fault.Errorf("mount %d needs a source, and its target must be absolute", i+1).
				Hint("write { source = \"~/documents\", target = \"/documents\" }, or leave the target out")
		}
		m.Target = path.Clean(m.Target)
		taken := a.takenPaths()
		if m.Target != m.Source || m.Target == "/tmp" {
			taken = append(taken, "/tmp")
		}
		if Inside(m.Target, a.Workdir()) {
			taken = append(taken, a.Workdir())
		}
		for _, earlier := range a.Mounts[:i] {
			taken = append(taken, earlier.Target)
		}
		for _, other := range taken {
			if overlap(m.Target, other) {
				return fault.Errorf("the mount target %s overlaps %s", m.Target, other).
					Hintf("choose a target of its own, such as /mnt/%s", path.Base(m.Source))
			}
		}
	}
	return nil
}

func (a *Agent) checkEtc() error {
	for i, name := range a.Etc {
		if a.Etc[i] = path.Clean(name); system.Withheld(a.Etc[i]) {
			return fault.Errorf("etc cannot hold %q", name).
				Hint("name a file or folder under /etc, such as \"/etc/R\"; the host's accounts, names and keys stay out")
		}
	}
	return nil
}
