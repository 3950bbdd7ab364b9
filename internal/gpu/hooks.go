package gpu

import (
	"debug/elf"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"tags.cncf.io/container-device-interface/specs-go"

	"agent-supervisor/internal/config"
)

// hookValues returns the values of one option of a hook's subcommand.
func hookValues(hooks []*specs.Hook, subcommand, option string) (values []string) {
	for _, hook := range hooks {
		if !slices.Contains(hook.Args, subcommand) {
			continue
		}
		for i, arg := range hook.Args[1:] {
			if value, joined := strings.CutPrefix(arg, option+"="); joined || hook.Args[i] == option {
				values = append(values, value)
			}
		}
	}
	return values
}

// sources holds host paths by their place in the sandbox.
type sources map[string]string

// sonameLinks returns the links that ldconfig would make in some folders, as TARGET::LINK.
// Older specs leave libcuda.so.1 to it, and then link to that.
func (s sources) sonameLinks(folders []string) (links []string) {
	for _, target := range slices.Sorted(maps.Keys(s)) {
		dir := path.Dir(target)
		if !slices.ContainsFunc(folders, func(folder string) bool { return path.Clean(folder) == dir }) {
			continue
		}
		if name := soname(s[target]); name != "" {
			links = append(links, target+"::"+path.Join(dir, name))
		}
	}
	return links
}

// soname returns the name by which programs ask for a library, or "" for any other file.
func soname(file string) string {
	library, err := elf.Open(file)
	if err != nil {
		return ""
	}
	defer library.Close()
	names, _ := library.DynString(elf.DT_SONAME)
	if len(names) != 1 || !strings.Contains(names[0], ".so") || strings.ContainsAny(names[0], "/:") {
		return ""
	}
	return names[0]
}

// addLinks shows a file a second time in place of each link to it, given as
// TARGET::LINK. A link may lead to another that is listed after it, or to a file of
// the host's that is there in any case.
func (s sources) addLinks(links []string, there func(file string) bool) {
	for known := -1; known < len(s); {
		known = len(s)
		for _, pair := range links {
			target, link, _ := strings.Cut(pair, "::")
			if link = path.Clean(link); !path.IsAbs(target) {
				target = path.Join(path.Dir(link), target)
			}
			source := s[path.Clean(target)]
			if source == "" && there(target) {
				source = target
			}
			// A mount would follow the host's own link, and cover what that leads to:
			// Mesa's libGLX_indirect.so.0 is one.
			if source != "" && s[link] == "" && path.IsAbs(link) && (!there(link) || !there(source)) {
				s[link] = source
			}
		}
	}
}

// searchPath returns the folders with a library that the loader may not find by itself.
// One that it searches anyway must stay out of LD_LIBRARY_PATH, or the system's
// libraries would come before those that a program brings.
func (s sources) searchPath(folders []string) (needed []string) {
	targets := slices.Collect(maps.Keys(s))
	for _, folder := range folders {
		folder = path.Clean(folder)
		multiarch, _ := path.Match("/lib/*-linux-gnu", strings.TrimPrefix(folder, "/usr"))
		if !multiarch && !slices.Contains(needed, folder) && slices.ContainsFunc(targets, func(target string) bool { return path.Dir(target) == folder }) {
			needed = append(needed, folder)
		}
	}
	return needed
}

// list returns, in order, all that a sandbox does not show anyway.
func (s sources) list() (mounts []config.Mount) {
	for _, target := range slices.Sorted(maps.Keys(s)) {
		if !shownAnyway(s[target], target) {
			mounts = append(mounts, config.Mount{Source: s[target], Target: target})
		}
	}
	return mounts
}

func inSystemFolder(file string) bool {
	return slices.ContainsFunc([]string{"/usr", "/lib", "/lib64", "/bin", "/sbin"}, func(dir string) bool { return config.Inside(file, dir) })
}

// systemFile reports whether every sandbox has a file of the host's.
func systemFile(file string) bool {
	real, err := filepath.EvalSymlinks(file)
	if err != nil || !inSystemFolder(path.Clean(file)) || !inSystemFolder(real) {
		return false
	}
	info, err := os.Stat(real)
	return err == nil && info.Mode().IsRegular()
}

// shownAnyway is true of a driver that is installed in the system folders.
func shownAnyway(source, target string) bool {
	want, wantErr := os.Stat(source)
	have, haveErr := os.Stat(target)
	return inSystemFolder(target) && wantErr == nil && haveErr == nil && os.SameFile(want, have)
}
