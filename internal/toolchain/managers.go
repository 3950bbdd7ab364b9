package toolchain

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// manager is a version manager's folder. It is shown whole, since its shims and
// links choose among the versions in it.
type manager struct {
	name, root string
	variable   string   // tells it where root is, now that HOME is another
	version    string   // the variable that overrides its choice of version
	secrets    []string // patterns of the files in it that may hold credentials
}

func (f *finder) knownManagers() []manager {
	data := f.folder("XDG_DATA_HOME", f.home, ".local/share")
	python := func(version string) []string {
		return []string{version + "/pip.conf", version + "/.condarc", version + "/envs/*/pip.conf", version + "/envs/*/.condarc"}
	}
	managers := []manager{
		{"pyenv", f.folder("PYENV_ROOT", f.home, ".pyenv"), "PYENV_ROOT", "PYENV_VERSION", python("versions/*")},
		{"rbenv", f.folder("RBENV_ROOT", f.home, ".rbenv"), "RBENV_ROOT", "RBENV_VERSION", []string{"versions/*/etc/gemrc"}},
		{"nodenv", f.folder("NODENV_ROOT", f.home, ".nodenv"), "NODENV_ROOT", "NODENV_VERSION", []string{"versions/*/etc/npmrc"}},
		{"asdf", f.folder("ASDF_DATA_DIR", f.home, ".asdf"), "ASDF_DATA_DIR", "", append(python("installs/python/*"), "installs/nodejs/*/etc/npmrc")},
		{"volta", f.folder("VOLTA_HOME", f.home, ".volta"), "VOLTA_HOME", "", []string{"tools/image/node/*/etc/npmrc"}},
		{"uv", f.folder("UV_PYTHON_INSTALL_DIR", data, "uv/python"), "UV_PYTHON_INSTALL_DIR", "", nil},
		{"sdkman", filepath.Join(f.folder("SDKMAN_DIR", f.home, ".sdkman"), "candidates"), "", "", nil},
		{"rustup", f.folder("RUSTUP_HOME", f.home, ".rustup"), "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", nil},
		{"nix", "/nix/store", "", "", nil},
	}
	var present []manager
	for _, m := range managers {
		if r, ok := f.trusted(m.root); ok {
			m.root = r.Real
			present = append(present, m)
		}
	}
	return present
}

// managed shows the manager that a real path belongs to, if there is one.
func (f *finder) managed(path string) bool {
	i := slices.IndexFunc(f.managers, func(m manager) bool { return within(path, m.root) })
	if i < 0 {
		return false
	}
	m := f.managers[i]
	if _, done := f.Env[m.variable]; !done {
		f.showManager(m)
	}
	return f.visible(path)
}

func (f *finder) showManager(m manager) {
	var secrets []string
	for _, pattern := range m.secrets {
		matches, _ := fs.Glob(os.DirFS(m.root), pattern) // fails only for a malformed pattern
		for _, match := range matches {
			secrets = append(secrets, filepath.Join(m.root, match))
		}
	}
	f.showAround(m.name, m.root, secrets)
	whole := f.visible(m.root)
	if !whole && len(secrets) == 0 {
		return
	}
	if m.variable != "" {
		f.Env[m.variable] = m.root
	}
	if m.version == "" {
		return
	}
	version := f.getenv(m.version)
	// The file that names the default version is not among the subfolders.
	local := "." + map[string]string{"pyenv": "python", "rbenv": "ruby", "nodenv": "node"}[m.name] + "-version"
	if version == "" && !whole && !exists(f.project, local) {
		version = strings.Join(strings.Fields(readSmall(filepath.Join(m.root, "version"))), ":")
	}
	if version != "" {
		f.Env[m.version] = version
	}
}

// managersOnPath shows the toolchains of the two managers whose programs lie elsewhere:
// rustup's are in cargo's folder or the system's, and uv is anywhere.
func (f *finder) managersOnPath(path []string) {
	for _, m := range f.managers {
		onPath := func(entry string) bool { return exists(entry, m.name) }
		if (m.name == "rustup" || m.name == "uv") && slices.ContainsFunc(path, onPath) {
			f.managed(m.root)
		}
	}
}
