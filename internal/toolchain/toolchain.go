// Package toolchain finds the compilers, interpreters and dependency caches
// that a project's build needs from outside the system's folders.
//
// It only looks at files, and runs nothing. The user's variables are trusted.
// The project is not: all it can choose is among installed interpreters, and
// whether its language's cache is shown.
package toolchain

import (
	"path/filepath"
	"slices"
	"strings"
)

// Toolchain is a folder to show read-only at its own path. Several folders may
// have one name.
type Toolchain struct{ Name, Folder string }

// Found is what a sandbox needs to run the user's toolchains.
type Found struct {
	// Toolchains are real directories that overlap neither each other, the
	// project nor the system's folders.
	Toolchains []Toolchain
	// Loose lists the folders of PATH that are of no known kind. One may hold
	// anything beside its programs, so it must be searched for secrets.
	Loose []string
	// Env has PATH, and the variables by which the toolchains find their parts.
	Env map[string]string
}

const (
	maxFolders  = 64
	maxEntries  = 1024 // read from one folder
	maxFileSize = 8 << 10
)

var systemPath = []string{"/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"}

type finder struct {
	project, home string // both real paths
	getenv        func(string) string
	private       privacy
	managers      []manager
	Found
}

// Find returns the toolchains that the variables and the project, an absolute
// path, point to. Past 64 folders it leaves out what comes last in PATH.
func Find(project string, getenv func(string) string) Found {
	f := &finder{project: realOr(project), getenv: getenv, Found: Found{Env: map[string]string{}}}
	path := slices.DeleteFunc(filepath.SplitList(getenv("PATH")), func(entry string) bool {
		return !filepath.IsAbs(entry) || onWindowsDrive(entry)
	})
	// With no home to keep clear of, no folder is known to be safe.
	if home := getenv("HOME"); filepath.IsAbs(home) {
		f.home = realOr(home)
		f.private = f.privacy()
		f.managers = f.knownManagers()
		f.search(path)
	}
	f.setPath(path)
	return f.Found
}

// search goes from what the project surely needs to what it might, since the
// number of folders is limited.
func (f *finder) search(path []string) {
	f.projectInterpreters()
	f.caches()
	homes := []string{"JAVA_HOME", "GOROOT", "VIRTUAL_ENV", "CONDA_PREFIX", "MAVEN_HOME"}
	for _, name := range homes {
		if folder := f.getenv(name); filepath.IsAbs(folder) {
			f.programs(filepath.Join(folder, "bin"))
		}
	}
	var loose []string
	for _, entry := range path {
		if f.programs(entry) {
			loose = append(loose, entry)
		}
	}
	f.managersOnPath(path)
	f.linkedPrograms(loose)
	for _, name := range homes {
		if inside, ok := f.inside(f.getenv(name)); ok {
			f.Env[name] = inside
		} else if name == "CONDA_PREFIX" {
			f.setPrefix(name, f.getenv(name), "bin")
		}
	}
}

// setPath keeps the user's order, and adds the system's folders.
func (f *finder) setPath(path []string) {
	var kept []string
	for _, entry := range path {
		if inside, ok := f.inside(entry); ok && !slices.Contains(kept, inside) && !strings.Contains(inside, ":") {
			kept = append(kept, inside)
		}
	}
	for _, entry := range systemPath {
		if !slices.Contains(kept, entry) {
			kept = append(kept, entry)
		}
	}
	f.Env["PATH"] = strings.Join(kept, ":")
}

// setPrefix names a folder of which only parts are shown, if part is one.
func (f *finder) setPrefix(variable, folder, part string) {
	if folder = realOr(folder); filepath.IsAbs(folder) && f.visible(filepath.Join(folder, part)) {
		f.Env[variable] = folder
	}
}

// folder is the value of a variable, or else a default below another folder.
func (f *finder) folder(variable string, fallback ...string) string {
	if value := f.getenv(variable); filepath.IsAbs(value) {
		return filepath.Clean(value)
	}
	return filepath.Join(fallback...)
}

// onWindowsDrive recognises the dozens of slow entries that WSL adds to PATH.
func onWindowsDrive(path string) bool {
	drive, ok := strings.CutPrefix(path, "/mnt/")
	return ok && strings.IndexByte(drive, '/') == 1
}
