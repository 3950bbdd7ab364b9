package toolchain

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"
)

// caches shows the downloaded dependencies of the project's languages.
func (f *finder) caches() {
	parts := f.parts()
	uses := func(name string) bool {
		return slices.ContainsFunc(parts, func(part string) bool { return exists(part, name) })
	}
	if uses("go.mod") || uses("go.work") {
		f.goModules()
	}
	if uses("Cargo.toml") {
		f.crates()
	}
	if uses("pom.xml") {
		f.mavenRepository()
	}
	f.userSite()
}

func (f *finder) goModules() {
	// `go env -w` writes to this file.
	file := f.folder("GOENV", f.folder("XDG_CONFIG_HOME", f.home, ".config"), "go/env")
	get := func(name string) string { return cmp.Or(f.getenv(name), setting(file, name)) }
	gopath, _, _ := strings.Cut(get("GOPATH"), ":")
	cache := cmp.Or(get("GOMODCACHE"), filepath.Join(cmp.Or(gopath, filepath.Join(f.home, "go")), "pkg/mod"))
	if f.show("Go modules", cache) {
		f.Env["GOMODCACHE"] = realOr(cache)
	}
}

func (f *finder) cargoHome() string { return f.folder("CARGO_HOME", f.home, ".cargo") }

func (f *finder) crates() {
	for _, part := range []string{"registry", "git"} {
		if f.show("cargo", filepath.Join(f.cargoHome(), part)) {
			f.setPrefix("CARGO_HOME", f.cargoHome(), part)
		}
	}
}

func (f *finder) mavenRepository() {
	m2 := filepath.Join(f.home, ".m2")
	// mvn splits MAVEN_OPTS at white space, and knows no quoting.
	if repository := realOr(filepath.Join(m2, "repository")); !strings.ContainsAny(repository, " \t\n") && f.show("Maven", filepath.Join(m2, "repository")) {
		// Maven notes which mirror each file came from, and without the
		// settings.xml that names the mirror would fetch them all again.
		f.Env["MAVEN_OPTS"] = "-Dmaven.repo.local=" + repository + " -Daether.enhancedLocalRepository.trackingFilename=_untracked"
	}
	if f.show("Maven", filepath.Join(m2, "wrapper")) {
		f.setPrefix("MAVEN_USER_HOME", m2, "wrapper")
	}
}

// userSite shows what `pip install --user` installed. Any project may need it,
// since the scripts in ~/.local/bin do.
func (f *finder) userSite() {
	base := f.folder("PYTHONUSERBASE", f.home, ".local")
	for _, entry := range list(filepath.Join(base, "lib")) {
		site := filepath.Join("lib", entry.Name(), "site-packages")
		if strings.HasPrefix(entry.Name(), "python") && f.show("Python packages", filepath.Join(base, site)) {
			f.setPrefix("PYTHONUSERBASE", base, site)
		}
	}
}
