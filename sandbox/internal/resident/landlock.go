package resident

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/landlock"
	"agent-supervisor/sandbox/internal/wire"
)

// restrictPaths confines the calling thread, and so its children, to c's paths.
func restrictPaths(c *wire.Confinement) error {
	return landlock.Restrict(map[landlock.Access][]string{
		landlock.List:  {"/"},
		landlock.Read:  c.Read,
		landlock.Use:   c.Use,
		landlock.Write: c.Write,
		landlock.Exec:  WithInterpreters(c.Exec, wire.Strings(c.Env)),
	})
}

// WithInterpreters adds what the kernel executes in order to start programs:
// the ELF loader, and the interpreter of each one that is a script.
func WithInterpreters(programs, env []string) []string {
	all := append(slices.Clone(programs),
		"/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1",
		"/lib/ld-musl-x86_64.so.1", "/lib/ld-musl-aarch64.so.1")
	for _, program := range programs {
		words := shebang(program)
		if len(words) == 0 {
			continue
		}
		all = append(all, words[0])
		if filepath.Base(words[0]) == "env" && len(words) > 1 {
			all = append(all, onPath(words[1], env)...)
		}
	}
	return all
}

// shebang returns the words after a script's "#!".
func shebang(path string) []string {
	file, err := openPlain(path, os.O_RDONLY)
	if err != nil {
		return nil
	}
	defer func() { _ = file.Close() }()
	head := make([]byte, 256)
	n, _ := file.Read(head) // what cannot be read is no script
	line, _, _ := bytes.Cut(head[:n], []byte("\n"))
	if rest, ok := bytes.CutPrefix(line, []byte("#!")); ok {
		return strings.Fields(string(rest))
	}
	return nil
}

// onPath returns the places where env's PATH would look for name.
func onPath(name string, env []string) (paths []string) {
	for _, pair := range env {
		if list, ok := strings.CutPrefix(pair, "PATH="); ok {
			for _, dir := range filepath.SplitList(list) {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	return paths
}
