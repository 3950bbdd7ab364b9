package policy

import (
	"path/filepath"
	"slices"
	"sync"
	"time"
)

// Environment is what a decision needs to know about the sandbox.
type Environment struct {
	// LookPath gives the absolute path, as the sandbox sees it, of the program
	// with a bare name. Nil looks in this machine's system folders.
	LookPath func(name string) (path string, ok bool)
	// Follow gives the file that a path in a system folder or a mount leads to,
	// as the sandbox sees both. Nil follows this machine's links.
	Follow func(path string) (file string, ok bool)
	// Glob lists the paths that match a pattern in the syntax of
	// filepath.Match. Nil leaves patterns as they are.
	Glob func(pattern string) ([]string, error)
	// Workspace is the folder that commands start in, if /workspace is only a
	// link to it. Rules mean the same files under either name.
	Workspace string
	// Dir is the folder that this command starts in, if that is another.
	Dir string
	// Mounts lists read-only folders. The name of a program in one counts even
	// if the folder lies in /tmp.
	Mounts []string
}

// Cached returns an environment that remembers for a few seconds where names
// and links lead. It is safe for concurrent use if env is.
func (env Environment) Cached() Environment {
	env.LookPath, env.Follow = remember(env.lookPath), remember(env.followLinks)
	return env
}

func remember(look func(string) (string, bool)) func(string) (string, bool) {
	const life, maxEntries = 5 * time.Second, 4096
	var mu sync.Mutex
	var known map[string]string
	var since time.Time
	return func(key string) (string, bool) {
		mu.Lock()
		defer mu.Unlock()
		if known == nil || len(known) >= maxEntries || time.Since(since) > life {
			known, since = map[string]string{}, time.Now()
		}
		file, seen := known[key]
		if !seen {
			if found, ok := look(key); ok {
				file = found
			}
			known[key] = file
		}
		return file, file != ""
	}
}

func (env Environment) lookPath(name string) (string, bool) {
	if env.LookPath == nil {
		return lookInSystemFolders(name)
	}
	return env.LookPath(name)
}

func (env Environment) followLinks(file string) (string, bool) {
	if env.Follow != nil {
		return env.Follow(file)
	}
	file, err := filepath.EvalSymlinks(file)
	return file, err == nil
}

func (env Environment) mounted(file string) bool {
	return slices.ContainsFunc(env.Mounts, func(dir string) bool { return file == dir || beneath(file, dir) })
}

// fixed reports whether nothing in the sandbox can change what is at a path.
func (env Environment) fixed(file string) bool {
	file = program{workspace: env.Workspace}.logical(file)
	return beneath(file, "/usr") || beneath(file, "/lib") || beneath(file, "/lib64") || env.mounted(file)
}

// follow returns the file that a path leads to, or "" unless both are fixed.
func (env Environment) follow(file string) string {
	if !env.fixed(file) {
		return ""
	}
	if file, ok := env.followLinks(file); ok && env.fixed(file) {
		return file
	}
	return ""
}

// installed returns the file that a bare name stands for, or "".
func (env Environment) installed(name string) string {
	if name == "" || name == "." || name == ".." || isPath(name) {
		return ""
	}
	if found, ok := env.lookPath(name); ok {
		return env.follow(found)
	}
	return ""
}
