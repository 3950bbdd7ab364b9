package secrets

import (
	"path"
	"slices"
	"strings"
)

// Patterns are names or relative paths, with globs, to hide at any depth.
type Patterns struct {
	list []string
	// starts has the bytes that a hidden name can begin with. Most patterns
	// start with a dot and most names do not.
	starts [256]bool
}

// Compile takes a pattern that is malformed to match nothing.
func Compile(patterns []string) *Patterns {
	p := &Patterns{list: make([]string, 0, len(patterns))}
	for _, pattern := range patterns {
		if pattern = strings.Trim(path.Clean(pattern), "/"); pattern == "" {
			continue
		}
		p.list = append(p.list, pattern)
		_, last := cutLast(pattern)
		if p.starts[last[0]] = true; strings.ContainsAny(last[:1], `*?[\`) {
			for b := range p.starts {
				p.starts[b] = true
			}
		}
	}
	return p
}

// CanStart reports whether a name that begins with b can match.
func (p *Patterns) CanStart(b byte) bool { return p.starts[b] }

// Match reports whether a name in the host folder dir is one to hide.
func (p *Patterns) Match(dir, name string) bool {
	return name != "" && p.starts[name[0]] && slices.ContainsFunc(p.list, func(pattern string) bool {
		if pattern == ".env.*" && isTemplate(name) {
			return false
		}
		for dir, name := dir, name; pattern != ""; dir, name = cutLast(dir) {
			var glob string
			pattern, glob = cutLast(pattern)
			if ok, _ := path.Match(glob, name); !ok || name == "" {
				return false
			}
		}
		return true
	})
}

// isTemplate knows the files that list a project's variables without their values.
func isTemplate(name string) bool {
	switch strings.ToLower(path.Ext(name)) {
	case ".example", ".examples", ".sample", ".template", ".tmpl", ".tpl", ".dist", ".default", ".defaults", ".schema":
		return true
	}
	return false
}

// cover reports whether a relative path in the host folder top, or a folder on
// the way to it, is one to hide.
func (p *Patterns) cover(top, relative string) bool {
	for dir, name := cutLast(relative); name != ""; dir, name = cutLast(dir) {
		if p.starts[name[0]] && p.Match(path.Join(top, dir), name) {
			return true
		}
	}
	return false
}

func cutLast(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}
