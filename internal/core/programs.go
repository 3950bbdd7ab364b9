package core

import (
	"cmp"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/links"
	"agent-supervisor/policy"
)

// Environment resolves program names as the agent's sandbox will see them: in
// the system folders and, where the agent sets PATH, in its entries that lie
// in /usr, a read-only mount or the real workspace's virtual environment. The
// rest of the workspace and /tmp are never searched.
func Environment(agent *config.Agent) policy.Environment {
	var env policy.Environment
	var onHost string // the workspace, if the host has it at the same path
	if agent.SamePath {
		onHost = agent.Workdir()
	}
	if env.Workspace = onHost; agent.User != "" {
		env.Workspace = agent.Workdir()
	}
	for _, m := range agent.Mounts {
		env.Mounts = append(env.Mounts, m.Target)
	}
	env.Follow = func(inside string) (string, bool) { return follow(agent, inside) }
	configured, ok := agent.Env["PATH"]
	if !ok && !agent.SamePath {
		return env
	}
	folders := slices.Concat(filepath.SplitList(configured), []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"})
	leadingIn := sync.OnceValue(func() []string {
		return slices.DeleteFunc(slices.Clone(folders), func(folder string) bool {
			return len(links.Toward(hostPath(agent, "", path.Join(folder, "-"))).In(onHost)) == 0
		})
	})
	env.LookPath = func(name string) (string, bool) {
		for _, folder := range folders {
			inside := path.Join(folder, name)
			file := hostPath(agent, onHost, inside)
			if !isProgram(file) {
				continue
			}
			if !agent.SamePath || config.Inside(inside, env.Workspace) {
				return inside, true
			}
			// A link into the workspace, as `npm link` makes, runs what the session put there.
			route, _ := links.Follow(file)
			steps := route.In(env.Workspace)
			if len(steps) == 0 {
				return inside, true
			} else if i := slices.IndexFunc(steps, isProgram); i >= 0 {
				return steps[i], true
			}
		}
		return unbuilt(agent, onHost, folders, leadingIn, name)
	}
	return env
}

// unbuilt finds a link to a program that the real workspace lacks. The session may
// have made it, so the link's own path must not pass for an installed program.
// leadingIn gives the folders that are themselves links into the workspace.
func unbuilt(agent *config.Agent, workdir string, folders []string, leadingIn func() []string, name string) (string, bool) {
	if !agent.SamePath {
		return "", false
	}
	for _, folder := range folders {
		if file := hostPath(agent, "", path.Join(folder, name)); file != "" && !config.Inside(file, workdir) {
			if _, err := links.Look(file); err != nil && !slices.Contains(leadingIn(), folder) {
				continue
			}
			if steps := links.Toward(file).In(workdir); len(steps) > 0 {
				return steps[len(steps)-1], true
			}
		}
	}
	return "", false
}

// follow resolves the links of a path in a system folder or a mount.
func follow(agent *config.Agent, inside string) (string, bool) {
	file, err := links.Real(cmp.Or(hostPath(agent, "", inside), inside))
	if err != nil {
		return "", false
	}
	for _, m := range agent.Mounts {
		if source, err := links.Real(m.Source); err == nil && config.Inside(inside, m.Target) && config.Inside(file, source) {
			return m.Target + strings.TrimPrefix(file, source), true
		}
	}
	return file, true
}

func isProgram(file string) bool {
	mode, err := links.Mode(file)
	return err == nil && mode.IsRegular() && mode&0o111 != 0
}

// hostPath returns the host file behind a sandbox path that is searched, or "".
func hostPath(agent *config.Agent, workdir, inside string) string {
	if workdir != "" && config.Inside(inside, workdir) {
		// What is found here is judged as any program of the workspace, and not by its name.
		for _, mark := range []string{"../../pyvenv.cfg", "../../conda-meta"} {
			if _, err := links.Mode(path.Join(inside, mark)); err == nil {
				return inside
			}
		}
		return ""
	}
	for _, m := range agent.Mounts {
		if config.Inside(inside, m.Target) {
			return m.Source + strings.TrimPrefix(inside, m.Target)
		}
	}
	if config.Inside(inside, "/usr") || config.Inside(inside, "/bin") || config.Inside(inside, "/sbin") {
		return inside
	}
	return ""
}
