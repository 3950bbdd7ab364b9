package toolchain

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// prefixParts are the folders of an installation that hold its code. Its top
// and its etc are where conda, npm and others keep credentials.
var prefixParts = []string{"bin", "lib", "lib64", "libexec", "include", "share"}

// programs shows a folder of programs with the installation that it is part of.
// It reports whether the folder is a loose one, such as ~/.local/bin, whose
// links lead to other installations.
func (f *finder) programs(folder string) (loose bool) {
	r, ok := f.trusted(folder)
	if !ok || within(r.Real, f.project) || withinAny(r.Real, systemFolders) {
		return false
	}
	root, base := filepath.Split(r.Real)
	root = filepath.Clean(root)
	if f.managed(r.Real) || (base == "bin" || base == "condabin") && f.installation(root) || f.underOpt(r.Real) {
		return false
	}
	if base == ".bin" && filepath.Base(root) == "node_modules" {
		return f.show("Node.js", root)
	}
	name := f.nameOf(root)
	if base != "bin" && base != "sbin" {
		name = f.nameOf(r.Real)
	}
	if !f.show(name, r.Real) {
		return false
	}
	f.Loose = append(f.Loose, r.Real)
	// The lib beside ~/bin may be anything, and a checkout is not an installation.
	if base == "bin" && !slices.Contains(f.private.mixed, root) && root != filepath.Join(f.home, ".local") && !exists(root, ".git") {
		f.prefix(name, root)
	}
	return true
}

// installation shows root if it is of a known kind.
func (f *finder) installation(root string) bool {
	switch {
	case within(f.home, root) || root == filepath.Join(f.home, ".local"):
		return false
	case exists(root, "pyvenv.cfg"):
		if f.show("virtual environment", root) {
			f.baseInterpreter(root)
		}
	case exists(root, "conda-meta"):
		f.conda(root)
	case exists(root, "bin/go") && exists(root, "src/runtime"):
		f.show("Go", root)
	case exists(root, "bin/java") && exists(root, "release"):
		f.show("Java", root)
	case exists(root, "bin/mvn") && exists(root, "boot"):
		f.show("Maven", root)
	case exists(root, "bin/node"):
		f.prefix("Node.js", root)
	case exists(root, "Cellar"):
		f.prefix("Homebrew", root, "Cellar", "opt", "sbin")
	default:
		return false
	}
	return true
}

// prefix shows the parts of an installation, but none that is a link.
func (f *finder) prefix(name, root string, more ...string) {
	for _, part := range slices.Concat(prefixParts, more) {
		if info, err := os.Lstat(filepath.Join(root, part)); err == nil && info.IsDir() {
			f.show(name, filepath.Join(root, part))
		}
	}
}

// conda leaves out conda-meta too, which has the environment's own variables.
func (f *finder) conda(root string) {
	more := []string{"condabin", "compiler_compat", "ssl", "x86_64-conda-linux-gnu", "aarch64-conda-linux-gnu"}
	f.prefix("conda", root, more...)
}

// underOpt shows the package in /opt that a real path belongs to, if it is open
// to every user of the machine.
func (f *finder) underOpt(path string) bool {
	rest, ok := strings.CutPrefix(path, "/opt/")
	if !ok {
		return false
	}
	name, _, _ := strings.Cut(rest, "/")
	info, err := os.Stat("/opt/" + name)
	return err == nil && info.Mode()&0o005 == 0o005 && f.show(name, "/opt/"+name)
}

// linkedPrograms shows what the links in folders of programs lead to.
func (f *finder) linkedPrograms(folders []string) {
	for _, folder := range append(folders, "/usr/local/bin") {
		for _, entry := range list(folder) {
			if entry.Type()&os.ModeSymlink != 0 {
				f.linkedProgram(filepath.Join(folder, entry.Name()))
			}
		}
	}
	// /usr/bin is too large to search, but these are often alternatives.
	for _, name := range []string{"java", "mvn", "node", "go", "python3"} {
		f.linkedProgram("/usr/bin/" + name)
	}
}

// linkedProgram shows the installations on a link's way. A program that lies
// among other files, as a script in a checkout does, is left out with them.
func (f *finder) linkedProgram(link string) {
	r, ok := f.trusted(link)
	if !ok || len(r.Links) == 0 {
		return
	}
	for _, step := range append(r.Links, r.Real) {
		if f.visible(step) || f.managed(step) {
			continue
		}
		if modules, _, ok := strings.Cut(step, "/node_modules/"); ok {
			f.show("Node.js", modules+"/node_modules")
		} else if folder := filepath.Dir(step); filepath.Base(folder) == "bin" {
			f.programs(folder)
		} else {
			f.underOpt(step)
		}
	}
}

// nameOf names a folder that is of no known kind.
func (f *finder) nameOf(folder string) string {
	switch folder {
	case f.home, filepath.Join(f.home, ".local"):
		return "your programs"
	case realOr(f.cargoHome()):
		return "cargo"
	}
	return strings.TrimPrefix(filepath.Base(folder), ".")
}
