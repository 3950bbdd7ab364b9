package gitdata

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

const (
	maxPointer = 8192
	maxConfig  = 4 << 20
)

// LinkedRepository returns the real path of the git folder that holds the data
// of a linked worktree or of a submodule's checkout, whose .git is a file.
//
// Whoever can write in folder can write that file. So it counts only if it
// leads out of folder, to a repository of the same owner that points back.
func LinkedRepository(folder string) (commonDir string, ok bool) {
	_, commonDir, ok = LinkedFolders(folder)
	return commonDir, ok
}

// LinkedFolders is LinkedRepository, and also returns the folder of HEAD and
// the index, which is commonDir or lies in it.
func LinkedFolders(folder string) (ownDir, commonDir string, ok bool) {
	folder, err := filepath.Abs(folder)
	if err != nil {
		return "", "", false
	}
	folder = resolve("/", folder)
	own, common := Folders(folder)
	if folder == "" || own == "" || strings.HasPrefix(own+"/", strings.TrimSuffix(folder, "/")+"/") {
		return "", "", false
	}
	if own == common {
		ok = resolve(own, worktreeSetting(own)) == folder
	} else {
		back := pointer(own, "gitdir")
		// Anything else could name any folder as its commondir.
		ok = filepath.Dir(own) == filepath.Join(common, "worktrees") &&
			strings.HasSuffix(back, "/.git") && resolve(own, strings.TrimSuffix(back, ".git")) == folder
	}
	if !ok || !sameOwner(folder, folder+"/.git", own, common, common+"/HEAD", common+"/objects") {
		return "", "", false
	}
	return own, common, true
}

// ownNames is what git keeps at the top of its folder, by gitrepository-layout(5).
const ownNames = `HEAD FETCH_HEAD ORIG_HEAD branches common config config.worktree description hooks index info lfs logs
	modules objects packed-refs refs reftable remotes rr-cache shallow worktrees`

// Neighbours returns what else a repository holds, if the work tree lies in it: a
// bare one is often the home of all its worktrees. Both paths are real.
func Neighbours(commonDir, worktree string) (paths []string, err error) {
	for ; strings.HasPrefix(worktree, commonDir+"/"); worktree = filepath.Dir(worktree) {
		dir := filepath.Dir(worktree)
		entries, err := os.ReadDir(dir)
		if err != nil {
			return nil, err
		}
		for _, entry := range entries {
			name := entry.Name()
			if name != filepath.Base(worktree) && (dir != commonDir || !slices.Contains(strings.Fields(ownNames), name)) {
				paths = append(paths, dir+"/"+name)
			}
		}
	}
	return paths, nil
}

// Folders returns the real paths to which the .git of a work tree leads, or "".
// It does not vouch for them.
func Folders(worktree string) (ownDir, commonDir string) {
	if info, err := os.Lstat(worktree + "/.git"); err == nil && info.IsDir() {
		ownDir = resolve(worktree, ".git")
	} else if path, ok := strings.CutPrefix(pointer(worktree, ".git"), "gitdir: "); ok {
		ownDir = resolve(worktree, path)
	}
	if ownDir == "" {
		return "", ""
	}
	if path := pointer(ownDir, "commondir"); path == "" {
		return ownDir, ownDir
	} else if commonDir = resolve(ownDir, path); commonDir == "" {
		return "", ""
	}
	return ownDir, commonDir
}

// resolve returns a real path, or "". Joining would undo a ".." after a link.
func resolve(from, path string) string {
	if path == "" {
		return ""
	} else if !filepath.IsAbs(path) {
		path = from + "/" + path
	}
	path, _ = filepath.EvalSymlinks(path)
	return path
}

// readText returns "" for a file that cannot be read.
func readText(dir, name string, limit int64) string {
	folder, err := OpenFolder(dir)
	if err != nil {
		return ""
	}
	defer folder.Close()
	data, err := readFile(folder, name, limit)
	if err != nil {
		return ""
	}
	return string(data)
}

func pointer(dir, name string) string {
	return strings.TrimRight(readText(dir, name, maxPointer), "\r\n")
}

// worktreeSetting returns core.worktree, as git itself writes it. A sparse
// checkout moves it to the second file.
func worktreeSetting(dir string) (path string) {
	inCore := false
	for line := range strings.Lines(readText(dir, "config", maxConfig) + "\n" + readText(dir, "config.worktree", maxConfig)) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "[") {
			inCore = strings.EqualFold(line, "[core]")
		} else if key, value, _ := strings.Cut(line, "="); inCore && strings.EqualFold(strings.TrimSpace(key), "worktree") {
			path = strings.NewReplacer(`\\`, `\`, `\"`, `"`, `\t`, "\t", `\n`, "\n", `"`, "").Replace(strings.TrimSpace(value))
		}
	}
	return path
}

func sameOwner(paths ...string) bool {
	owners := map[uint32]bool{}
	for _, path := range paths {
		info, err := os.Lstat(path)
		if err != nil {
			return false
		}
		owners[info.Sys().(*syscall.Stat_t).Uid] = true
	}
	return len(owners) == 1
}
