package toolchain

import (
	"os"
	"path/filepath"
	"slices"

	"agent-supervisor/internal/links"
)

var (
	// systemFolders are in every sandbox, so a link in them needs nothing more.
	systemFolders = []string{"/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/etc"}
	// ownFolders are those that a sandbox makes for itself.
	ownFolders = []string{"/proc", "/sys", "/dev", "/run", "/workspace", "/home/kept"}
	// secretNames mark a folder as more than a toolchain.
	secretNames = []string{
		".aws", ".condarc", ".env", ".git-credentials", ".gnupg", ".mambarc", ".netrc", ".npmrc", ".pypirc", ".ssh",
		"condarc", "credentials", "credentials.toml", "etc/npmrc", "gradle.properties", "pip.conf", "settings.xml",
	}
)

// privacy lists what is never shown, whatever points to it.
type privacy struct {
	mixed  []string // neither these nor their ancestors, though a folder inside may be
	sealed []string // nothing in these either
}

func (f *finder) privacy() privacy {
	config := f.folder("XDG_CONFIG_HOME", f.home, ".config")
	data := f.folder("XDG_DATA_HOME", f.home, ".local/share")
	state := f.folder("XDG_STATE_HOME", f.home, ".local/state")
	p := privacy{
		mixed: []string{
			f.home, f.project, config, data, state, f.folder("XDG_CACHE_HOME", f.home, ".cache"), f.cargoHome(),
			"/home", "/root", "/opt", "/mnt", "/media", "/srv", "/tmp", "/var/tmp", "/var/lib",
		},
		sealed: []string{
			filepath.Join(data, "keyrings"), filepath.Join(state, "agent-supervisor"), filepath.Join(config, "agent-supervisor"),
			"/var/lib/agent-supervisor",
		},
	}
	for _, name := range []string{".local/share", ".m2", ".gradle", "Desktop", "Documents", "Downloads"} {
		p.mixed = append(p.mixed, filepath.Join(f.home, name))
	}
	for _, name := range []string{".ssh", ".gnupg", ".aws", ".azure", ".kube", ".docker", ".password-store"} {
		p.sealed = append(p.sealed, filepath.Join(f.home, name))
	}
	for _, folders := range [][]string{p.mixed, p.sealed} {
		for i, folder := range folders {
			folders[i] = realOr(folder)
		}
	}
	return p
}

func (p privacy) forbids(folder string) bool {
	holds := func(other string) bool { return within(other, folder) }
	return slices.ContainsFunc(p.mixed, holds) || slices.ContainsFunc(p.sealed, holds) ||
		withinAny(folder, p.sealed) || withinAny(folder, ownFolders) ||
		slices.ContainsFunc(secretNames, func(name string) bool { return exists(folder, name) })
}

// show adds a folder if it is safe to, and reports whether it will be visible.
// Every folder that is found goes through here.
func (f *finder) show(name, folder string) bool {
	r, ok := f.trusted(folder)
	if !ok {
		return false
	}
	if f.visible(r.Real) {
		return true
	}
	if info, err := os.Lstat(r.Real); err != nil || !info.IsDir() || f.private.forbids(r.Real) {
		return false
	}
	f.Toolchains = slices.DeleteFunc(f.Toolchains, func(t Toolchain) bool { return within(t.Folder, r.Real) })
	if len(f.Toolchains) == maxFolders {
		return false
	}
	f.Toolchains = append(f.Toolchains, Toolchain{name, r.Real})
	return true
}

// showAround shows a folder, or if some of secrets lie in it, those of its
// subfolders that hold none.
func (f *finder) showAround(name, folder string, secrets []string) {
	if !slices.ContainsFunc(secrets, func(secret string) bool { return within(secret, folder) }) {
		f.show(name, folder)
		return
	}
	for _, entry := range list(folder) {
		if entry.IsDir() && entry.Name()[0] != '.' {
			f.showAround(name, filepath.Join(folder, entry.Name()), secrets)
		}
	}
}

// trusted follows a path, unless the project has a say in where it leads.
func (f *finder) trusted(path string) (links.Route, bool) {
	r, ok := links.Follow(path)
	return r, ok && !r.Planted(f.project)
}

// visible reports whether the sandbox will have a real path.
func (f *finder) visible(path string) bool {
	return within(path, f.project) || withinAny(path, systemFolders) ||
		slices.ContainsFunc(f.Toolchains, func(t Toolchain) bool { return within(path, t.Folder) })
}

// inside returns a path that leads in the sandbox to where path does on the
// host: itself if every link on the way is visible, and else its real path.
func (f *finder) inside(path string) (string, bool) {
	r, ok := links.Follow(path)
	switch {
	case !ok:
		// A build may yet make it, as npm does node_modules/.bin.
		return filepath.Clean(path), filepath.IsAbs(path) && within(filepath.Clean(path), f.project)
	case !f.visible(r.Real):
		return "", false
	case slices.ContainsFunc(r.Links, func(link string) bool { return !f.visible(link) }):
		return r.Real, true
	}
	return filepath.Clean(path), true
}
