package openshell

import (
	"net/netip"
	"path"
	"slices"
	"strings"

	"agent-supervisor/internal/pattern"
)

// What is granted is read as narrowly as OpenShell could mean it, and what restricts
// as widely. Its reference lets * cross a slash, for one, and its rules do not.

const (
	// plain is what means itself to both, in a path's segment.
	plain   = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~@:+=$&'()"
	maxPath = 1024
)

// An outline holds all that a glob could match: its ends, with anything between.
type outline struct {
	prefix, suffix string
	exact          bool
}

func outlineOf(glob string) outline {
	special := func(r rune) bool { return r != '/' && !strings.ContainsRune(plain, r) }
	first := strings.IndexFunc(glob, special)
	if first < 0 {
		return outline{glob, glob, true}
	}
	o := outline{prefix: glob[:first]}
	if last := strings.LastIndexFunc(glob, special); strings.ContainsRune("*?]}", rune(glob[last])) {
		o.suffix = glob[last+1:]
	}
	return o
}

func hostOutline(host string) outline {
	if clean, err := pattern.CleanHost(host); err == nil {
		return outlineOf(clean)
	} else if host == "" {
		return outline{}
	}
	return outlineOf(strings.ToLower(strings.TrimSuffix(host, ".")))
}

// pathOutline takes "/a/**" to hold "/a" too, and no path for all.
func pathOutline(glob string) outline {
	if !strings.HasPrefix(glob, "/") {
		return outline{}
	}
	return outlineOf(strings.Replace(glob, "/**", "**", 1))
}

// meets reports whether some text could be in both.
func (o outline) meets(other outline) bool {
	agree := func(has func(s, end string) bool, mine, theirs string) bool {
		return has(mine, theirs) && (!other.exact || mine == theirs) || has(theirs, mine) && !o.exact
	}
	return agree(strings.HasPrefix, o.prefix, other.prefix) && agree(strings.HasSuffix, o.suffix, other.suffix)
}

// narrowPath returns paths of ours that admit no more than a glob, and whether
// they are all that it plainly means.
func narrowPath(glob string) (paths []string, whole bool) {
	if glob == "**" {
		return []string{"/**"}, true
	}
	if len(glob) > maxPath {
		return nil, false
	}
	segments := strings.Split(glob, "/")
	paths, whole = []string{""}, true
	for i, segment := range segments[1:] {
		last := i == len(segments)-2
		stem := strings.TrimSuffix(segment, "*")
		switch {
		case segment == "*", segment == "**" && last:
		case segment == "**" && len(paths) == 1: // as in git's /**/info/refs: a name, or an owner and a name
			paths, whole = []string{paths[0] + "/*", paths[0] + "/*/*"}, false
			continue
		case strings.Trim(stem, plain) != "" || stem != segment && !last:
			return nil, false
		case stem != segment: // refs*
			segment, whole = stem, false
		}
		for j := range paths {
			paths[j] += "/" + segment
		}
	}
	if segments[0] != "" || pattern.CheckPath(paths[0]) != nil {
		return nil, false
	}
	return paths, whole
}

// within returns what of some paths lies in others, and whether that is all that they share.
func within(paths, others []string) (shared []string, whole bool) {
	whole = true
	for _, a := range paths {
		for _, b := range others {
			switch {
			case pattern.PathCovers(b, a):
				shared = append(shared, a)
			case pattern.PathCovers(a, b):
				shared = append(shared, b)
			default:
				whole = false
			}
		}
	}
	return shared, whole
}

// narrowHost returns a host of ours, or why there is none.
func narrowHost(glob string) (host, why string) {
	suffix, anyDepth := strings.CutPrefix(glob, "**.")
	host, err := pattern.CleanHost(suffix)
	address, notAddress := netip.ParseAddr(host)
	private := slices.ContainsFunc([]string{"*.internal", "*.local", "*.localhost"}, func(zone string) bool { return pattern.HostCovers(zone, "."+host) })
	switch {
	case strings.Contains(suffix, "*"):
		return "", "its * stays within one label, and a rule's \"*.\" covers any depth; list the hosts"
	case err != nil || anyDepth && (notAddress == nil || !strings.Contains(host, ".")):
		return "", "it names no host that a rule can have"
	case private || notAddress == nil && (address.IsPrivate() || !address.IsGlobalUnicast()):
		return "", "a private host needs a rule with upstream"
	case anyDepth:
		return "*." + host, ""
	}
	return host, ""
}

// fixedProgram reports whether a path names one program that a command cannot
// replace. OpenShell would notice that by its hash.
func fixedProgram(file string) bool {
	writable := slices.ContainsFunc([]string{"/tmp/", "/workspace/", "/dev/", "/home/kept/", "/inbox/"}, func(dir string) bool { return strings.HasPrefix(file, dir) })
	return path.IsAbs(file) && file == path.Clean(file) && strings.Trim(file, "./") != "" && len(file) <= maxPath && strings.Trim(file, plain+"/ ") == "" && !writable
}
