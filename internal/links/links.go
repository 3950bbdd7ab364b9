// Package links tells whether a project has a say in where a host path leads.
package links

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxLinks is the kernel's limit on the links in one path.
const maxLinks = 40

// Route is where a path leads, and the links that it goes through.
type Route struct {
	Real  string
	Links []string
}

// Follow is filepath.EvalSymlinks, but also tells where each link is: a link
// works in the sandbox only if its own folder is shown, and one that lies in
// the project may have been planted.
func Follow(path string) (Route, bool) {
	if !filepath.IsAbs(path) {
		return Route{}, false
	}
	r := Route{Real: "/"}
	for rest := strings.Split(path, "/"); len(rest) > 0; {
		next := filepath.Join(r.Real, rest[0])
		rest = rest[1:]
		if next == r.Real {
			continue
		}
		info, err := os.Lstat(next)
		if err != nil {
			return Route{}, false
		}
		if info.Mode()&os.ModeSymlink == 0 {
			r.Real = next
			continue
		}
		target, err := os.Readlink(next)
		if r.Links = append(r.Links, next); err != nil || len(r.Links) > maxLinks {
			return Route{}, false
		}
		if filepath.IsAbs(target) {
			r.Real = "/"
		}
		rest = append(strings.Split(target, "/"), rest...)
	}
	return r, true
}

// Planted reports whether one of the links lies in a folder, given by its real path.
func (r Route) Planted(folder string) bool { return len(Route{Links: r.Links}.In(folder)) > 0 }

// In returns the links, and then the end, that lie beneath a folder.
func (r Route) In(folder string) []string {
	return slices.DeleteFunc(append(slices.Clone(r.Links), r.Real), func(step string) bool {
		return !strings.HasPrefix(step, strings.TrimSuffix(folder, "/")+"/")
	})
}
