package toolchain

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// maxLinks is the kernel's limit on the links in one path.
const maxLinks = 40

// route is where a path leads, and the links that it goes through.
type route struct {
	real  string
	links []string
}

// follow is filepath.EvalSymlinks, but also tells where each link is: a link
// works in the sandbox only if its own folder is shown, and one that lies in
// the project may have been planted.
func follow(path string) (route, bool) {
	if !filepath.IsAbs(path) {
		return route{}, false
	}
	r := route{real: "/"}
	for rest := strings.Split(path, "/"); len(rest) > 0; {
		next := filepath.Join(r.real, rest[0])
		rest = rest[1:]
		if next == r.real {
			continue
		}
		info, err := os.Lstat(next)
		if err != nil {
			return route{}, false
		}
		if info.Mode()&os.ModeSymlink == 0 {
			r.real = next
			continue
		}
		target, err := os.Readlink(next)
		if r.links = append(r.links, next); err != nil || len(r.links) > maxLinks {
			return route{}, false
		}
		if filepath.IsAbs(target) {
			r.real = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return r, true
}

// realOr resolves a path, or cleans it if it leads nowhere.
func realOr(path string) string {
	if r, ok := follow(path); ok {
		return r.real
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
