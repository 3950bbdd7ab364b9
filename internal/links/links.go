// Package links tells whether a project has a say in where a host path leads.
package links

import (
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// The kernel's limits on the links in one path, and on the length of each.
const maxLinks, maxTarget = 40, 4096

// Route is where a path leads, and the links that it goes through.
type Route struct {
	Real  string
	Links []string
}

// Follow is filepath.EvalSymlinks, but also tells where each link is: a link
// works in the sandbox only if its own folder is shown, and one that lies in
// the project may have been planted.
func Follow(path string) (Route, bool) {
	r, err := follow(path)
	if err != nil {
		return Route{}, false
	}
	return r, true
}

// Toward is Follow for a path whose end may not exist yet.
func Toward(path string) Route {
	r, _ := follow(path) // it gives the route so far
	return r
}

func follow(path string) (Route, error) {
	if !filepath.IsAbs(path) {
		return Route{}, &fs.PathError{Op: "follow", Path: path, Err: fs.ErrInvalid}
	}
	r := Route{Real: "/"}
	for rest := strings.Split(path, "/"); len(rest) > 0; {
		next := filepath.Join(r.Real, rest[0])
		rest = rest[1:]
		if next == r.Real {
			continue
		}
		entry, err := Look(next)
		if err != nil {
			return Route{filepath.Join(next, filepath.Join(rest...)), r.Links}, err
		}
		if entry.Mode&fs.ModeSymlink == 0 {
			r.Real = next
			continue
		}
		if r.Links = append(r.Links, next); len(r.Links) > maxLinks || len(entry.Target) > maxTarget {
			return Route{}, &fs.PathError{Op: "follow", Path: path, Err: syscall.ELOOP}
		}
		if filepath.IsAbs(entry.Target) {
			r.Real = "/"
		}
		rest = append(strings.Split(entry.Target, "/"), rest...)
	}
	return r, nil
}

// Planted reports whether one of the links lies in a folder, given by its real path.
func (r Route) Planted(folder string) bool { return len(Route{Links: r.Links}.In(folder)) > 0 }

// In returns the links, and then the end, that lie beneath a folder.
func (r Route) In(folder string) []string {
	return slices.DeleteFunc(append(slices.Clone(r.Links), r.Real), func(step string) bool {
		return !strings.HasPrefix(step, strings.TrimSuffix(folder, "/")+"/")
	})
}
