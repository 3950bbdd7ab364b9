package toolchain

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"agent-supervisor/internal/links"
)

// maxSubfolders bounds the search for the parts of a project.
const maxSubfolders = 64

// parts returns the project and the folders directly in it, where a repository
// of several languages keeps each one's files.
func (f *finder) parts() []string {
	parts := []string{f.project}
	for _, entry := range list(f.project) {
		if entry.IsDir() && len(parts) <= maxSubfolders {
			parts = append(parts, filepath.Join(f.project, entry.Name()))
		}
	}
	return parts
}

// projectInterpreters shows what the project's virtual environments were made from.
func (f *finder) projectInterpreters() {
	for _, part := range append(f.parts(), f.getenv("VIRTUAL_ENV")) {
		if !within(part, f.project) {
			continue
		}
		for _, venv := range []string{part, filepath.Join(part, ".venv"), filepath.Join(part, "venv")} {
			if exists(venv, "pyvenv.cfg") {
				f.baseInterpreter(venv)
			}
		}
	}
}

// baseInterpreter shows the Python behind a virtual environment. What that says
// is not trusted, so only an installation of Python is shown, and only its code.
func (f *finder) baseInterpreter(venv string) {
	python := realOr(filepath.Join(venv, "bin/python"))
	for _, bin := range []string{filepath.Dir(python), setting(filepath.Join(venv, "pyvenv.cfg"), "home")} {
		r, ok := links.Follow(bin)
		root := filepath.Dir(r.Real)
		switch {
		case !ok || f.visible(r.Real) || within(f.home, root) || !isPython(root) || f.managed(root):
		case exists(root, "conda-meta"):
			f.conda(root)
		default:
			f.prefix("Python", root)
		}
	}
}

// isPython looks for an interpreter, and for the landmark by which it finds its
// own standard library.
func isPython(root string) bool {
	return slices.ContainsFunc(list(filepath.Join(root, "lib")), func(entry os.DirEntry) bool {
		name := entry.Name()
		return (strings.HasPrefix(name, "python") || strings.HasPrefix(name, "pypy")) &&
			exists(root, "lib", name, "os.py") && exists(root, "bin", name)
	})
}
