package workspace

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
)

var (
	// gitData matches what ordinary work writes in a git folder and git only reads
	// as data. All else there is risky: commondir moves the configuration, and a
	// rebase's list of steps holds commands.
	gitData = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`^(objects/([0-9a-f]{2}|pack|info/commit-graphs)/[^/]+|objects/info/(packs|commit-graph)|(refs|logs|reftable|rr-cache|lfs)/.+|` +
			`index|sharedindex\.\w+|(\w+_)?head|\w+_(editmsg|msg|mode|rr)|auto_merge|packed-refs|shallow|locked|description|info/(exclude|refs)|hooks/[^/]+\.sample)$`)
	})
	gitObject = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^objects/([0-9a-f]{2}|pack)/`) })
	gitPaths  = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?im)^\s*(hooksPath|path)\s*=\s*"?([^"\r\n]+)`) })
)

// gitFolders knows where git keeps its data, on the host or in the stage.
type gitFolders struct {
	parts
	present map[Path]bool
}

func (g gitFolders) exists(p Path) bool {
	is, known := g.present[p]
	if !known {
		is = side(g.staged).find(p).Type != absent || side(g.real).find(p).Type != absent
		g.present[p] = is
	}
	return is
}

// around returns the git folders that are or hold p, outermost first: a .git or
// the linked repository, and then those of its submodules and worktrees. The name
// of a submodule may have slashes, so only its content tells where it ends.
func (g gitFolders) around(p Path) (found []Path) {
	dir := top
	if in, inside := g.of(p); in != g.parts[0] {
		dir, p, found = in.root, inside, []Path{in.root}
	} else if strings.EqualFold(in.Workspace.name(), ".git") {
		found = []Path{top}
	} else if !strings.Contains(strings.ToLower(string(p)), ".git") {
		return nil
	}
	for name := range strings.SplitSeq(string(p), "/") {
		// Some file systems ignore case.
		if dir = dir.join(name); found == nil && strings.EqualFold(name, ".git") || found != nil && g.isNested(dir) {
			found = append(found, dir)
		}
	}
	return found
}

func (g gitFolders) isNested(dir Path) bool {
	return g.exists(dir.join("HEAD")) && (g.exists(dir.join("objects")) || g.exists(dir.join("commondir")))
}

// gitRisk judges a change within the given git folders. Each of them has a say, so
// that one made up for the purpose excuses nothing.
func gitRisk(c *Change, folders []Path) string {
	var inside string
	for i, dir := range folders {
		p, _ := c.Path.beneath(dir)
		inside = strings.ToLower(string(p))
		switch {
		case i < len(folders)-1 && (strings.HasPrefix(inside, "modules/") || strings.HasPrefix(inside, "worktrees/")):
		case c.to.Type != Link && gitData().MatchString(inside):
		case strings.HasPrefix(inside, "hooks"):
			return gitHook
		default:
			return gitConfig
		}
	}
	if c.from.Type == File && c.Action != Mode && gitObject().MatchString(inside) {
		return "it removes some of git's history, unless git has only repacked it"
	}
	return ""
}

// configures reports whether p is or lies in the configuration or hooks of a folder
// with a HEAD, which git takes for a repository whatever its name.
func (g gitFolders) configures(p Path) bool {
	if strings.HasSuffix(string(p), ".sample") {
		return false
	}
	for ; p != top; p = p.parent() {
		if slices.Contains([]string{"config", "config.worktree", "commondir", "hooks"}, p.name()) && g.exists(p.parent().join("HEAD")) {
			return true
		}
	}
	return false
}

// own returns the git folder that the workspace's hooks and configuration are in.
func (all parts) own() Path {
	if len(all) > 1 {
		return all[1].root
	}
	return ".git"
}

// newWorktrees finds what `git worktree add` made of the workspace's repository: a
// new folder in the workspace, and three new files that tie the two together and
// say nothing else. Those bring no configuration but the repository's own.
func (all parts) newWorktrees(changes []Change) (folders []Path, ties map[Path]bool) {
	ties = map[Path]bool{}
	s := all[0]
	text := func(p Path) string {
		if side(all.real).find(p).Type != absent {
			return ""
		}
		data, _ := side(all.staged).read(p, maxPath)
		return strings.TrimSuffix(string(data), "\n")
	}
	for _, c := range changes {
		data := c.Path.parent()
		if c.Path.name() != "gitdir" || data.parent() != all.own().join("worktrees") {
			continue
		}
		// Git would follow a link before a "..", which cleaning the path does not.
		leadsTo := func(from Path, given string, to Path) bool {
			return path.Clean(given) == given && s.relative(s.absolute(from, given)) == to
		}
		link := s.relative(s.absolute(data, text(c.Path)))
		back, ok := strings.CutPrefix(text(link), "gitdir: ")
		if ok && link.name() == ".git" && !link.outside() && side(all.real).find(link.parent()).Type == absent &&
			leadsTo(data, text(c.Path), link) && leadsTo(link.parent(), back, data) && text(data.join("commondir")) == "../.." {
			folders = append(folders, link.parent())
			ties[link], ties[c.Path], ties[data.join("commondir")] = true, true, true
		}
	}
	return folders, ties
}

// liveHooks returns the files and folders that the real repository uses as hooks
// or configuration, in any of the given work trees.
func (all parts) liveHooks(worktrees []Path) choice {
	found, git := choice{}, all.own()
	add := func(from Path, p string) { found[all[0].relative(all[0].absolute(from, p))] = true }
	// What cannot be read here is judged by its name alone.
	_ = all.real(git+"/hooks/.", func(hooks *folder, _ string) error {
		names, _ := hooks.names()
		for _, name := range names {
			if target, err := hooks.target(name); err == nil {
				add(git.join("hooks"), target)
			}
		}
		return nil
	})
	_ = all.real(git.join("config"), func(dir *folder, name string) error {
		if target, err := dir.target("hooks"); err == nil {
			add(git, target)
		}
		text, _ := dir.read(name, maxShownFile)
		for _, match := range gitPaths().FindAllStringSubmatch(string(text), -1) {
			starts := worktrees
			if strings.EqualFold(match[1], "path") { // an include, which starts at the configuration
				starts = []Path{git}
			}
			for _, start := range starts {
				add(start, strings.TrimSpace(match[2]))
			}
		}
		return nil
	})
	return found
}

// pointsIntoGit reports whether a change makes a link into git's data.
func (all parts) pointsIntoGit(c *Change) bool {
	if c.to.Type != Link {
		return false
	}
	_, inside := all[0].relative(all[0].absolute(c.Path.parent(), string(c.New.Target))).beneath(all.own())
	return inside || strings.Contains("/"+string(c.New.Target)+"/", "/.git/")
}
