package toolchain

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"agent-supervisor/internal/links"
)

// realOr resolves a path, or cleans it if it leads nowhere.
func realOr(path string) string {
	if r, ok := links.Follow(path); ok {
		return r.Real
	}
	return filepath.Clean(path)
}

// within reports whether path is folder or lies below it.
func within(path, folder string) bool {
	rest, ok := strings.CutPrefix(path, folder)
	return ok && (rest == "" || rest[0] == '/' || folder == "/")
}

func withinAny(path string, folders []string) bool {
	return slices.ContainsFunc(folders, func(folder string) bool { return within(path, folder) })
}

func exists(parts ...string) bool {
	_, err := os.Lstat(filepath.Join(parts...))
	return err == nil
}

// list returns a folder's first entries, by name.
func list(folder string) []os.DirEntry {
	dir, err := os.OpenFile(folder, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return nil
	}
	defer dir.Close()
	entries, _ := dir.ReadDir(maxEntries) // what was read before an error is of use too
	slices.SortFunc(entries, func(a, b os.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries
}

// readSmall returns the start of a regular file, and "" for anything else, such
// as a pipe or a device.
func readSmall(path string) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return ""
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, maxFileSize)) // as in list
	return strings.TrimPrefix(string(data), "\ufeff")
}

// setting returns the value of a "key = value" line of a file.
func setting(path, key string) string {
	for line := range strings.Lines(readSmall(path)) {
		if name, value, _ := strings.Cut(line, "="); strings.TrimSpace(name) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
