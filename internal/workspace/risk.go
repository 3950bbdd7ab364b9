package workspace

import (
	"path"
	"strings"
	"sync"
)

const (
	gitHook   = "a git hook, which git runs"
	gitConfig = "git's configuration, which can name programs to run"
)

// riskyNames lists what a host runs or obeys without being asked to build or
// test anything. A name counts at any depth, with all beneath it.
var riskyNames = []struct{ risk, names string }{
	{gitHook, ".githooks .husky .pre-commit-config.yaml lefthook.yml .lefthook.yml .lefthook"},
	{gitConfig, ".gitconfig .gitmodules .gitattributes .lfsconfig .config/git"},
	{"a version control system's configuration", ".hg/hgrc .hgrc .jj/repo/config.toml .config/jj"},
	{"a shell start-up file", ".profile .bashrc .bashrc.d .bash_profile .bash_login .bash_logout .bash_aliases .bash_completion " +
		".zshrc .zshenv .zprofile .zlogin .zlogout .kshrc .cshrc .tcshrc .login .inputrc .config/fish .tmux.conf"},
	{"loaded on entering the folder", ".envrc .env .direnv .mise.toml mise.toml .config/mise .config/direnv"},
	{"an editor's tasks or settings", ".vscode *.code-workspace .idea .run .zed .helix .devcontainer .devcontainer.json *.sublime-project " +
		".vimrc .exrc .nvimrc .nvim.lua .lazy.lua .vim .config/nvim .emacs .emacs.d .dir-locals.el .dir-locals-2.el"},
	{"an AI tool's hooks or servers", ".mcp.json .claude .cursor .codex .gemini"},
	{"a CI workflow, which runs with the repository's secrets", ".github/workflows .github/actions .gitlab-ci.yml .circleci"},
	{"a tool's configuration, which can name programs to run", ".npmrc .yarnrc .yarnrc.yml .pnpmfile.cjs .cargo/config .cargo/config.toml " +
		".gdbinit .lldbinit .pdbrc .rprofile sitecustomize.py usercustomize.py site-packages/*.pth"},
	{"used at login", ".ssh .xinitrc .xprofile .xsession .xsessionrc .pam_environment .config/autostart .config/systemd " +
		".config/environment.d .local/bin .local/share/applications .local/share/systemd"},
	{"the supervisor's configuration", "supervisor.toml .config/agent-supervisor"},
}

type riskyName struct {
	risk    string
	pattern []string
}

// riskyIndex finds the patterns that a name may end, since a build makes many names.
type riskyIndex struct {
	all []riskyName
	// byEnd has them by their last name, or by its extension if it is a glob.
	byEnd map[string][]riskyName
}

var riskyPatterns = sync.OnceValue(func() riskyIndex {
	index := riskyIndex{byEnd: map[string][]riskyName{}}
	for _, group := range riskyNames {
		for name := range strings.FieldsSeq(group.names) {
			risky, end := riskyName{group.risk, strings.Split(name, "/")}, strings.TrimPrefix(path.Base(name), "*")
			index.all, index.byEnd[end] = append(index.all, risky), append(index.byEnd[end], risky)
		}
	}
	return index
})

// markRisks sets the Risk and GitData of each change.
func (all parts) markRisks(changes []Change) {
	git := gitFolders{all, map[Path]bool{}}
	worktrees, ties := all.newWorktrees(changes)
	hooks := all.liveHooks(append(worktrees, top))
	for i := range changes {
		c := &changes[i]
		folders := git.around(c.Path)
		if c.GitData = len(folders) > 0 && folders[0] != c.Path; c.GitData {
			c.git = folders[len(folders)-1]
		}
		if c.Action != Changed && c.Action != Mode && (c.from.Type == Folder || c.to.Type == Folder) {
			continue // a folder that comes or goes is judged by what it holds
		}
		if len(folders) > 0 {
			c.Risk = gitRisk(c, folders)
		} else {
			c.Risk = riskOf(all[0].Workspace.name(), c.Path, c.to.Type == Link)
		}
		switch {
		case ties[c.Path]:
			c.Risk = ""
		case c.Risk != "":
		case git.configures(c.Path):
			c.Risk = gitConfig
		case hooks.has(c.Path):
			c.Risk = gitHook
		case all.pointsIntoGit(c):
			c.Risk = "a link into git's data, which a diff does not show"
		}
		c.GitData = c.GitData && c.Risk == "" && (c.Action != Deleted || c.from.Type == Folder)
	}
}

// riskOf judges a path in a workspace of the given name. A link is also risky
// where it could stand for a folder that leads to something risky.
func riskOf(workspace string, p Path, link bool) string {
	// Some file systems ignore case.
	names := strings.Split(strings.ToLower(workspace+"/"+string(p)), "/")
	index := riskyPatterns()
	// The workspace may itself be .config, but being inside .vscode or .claude by
	// the operator's choice does not make all of it risky.
	for end := 2; end <= len(names); end++ {
		for _, key := range []string{names[end-1], path.Ext(names[end-1])} {
			for _, risky := range index.byEnd[key] {
				if endsIn(names[:end], risky.pattern) {
					return risky.risk
				}
			}
		}
	}
	for _, risky := range index.all {
		for end := 1; link && end < len(risky.pattern); end++ {
			if endsIn(names, risky.pattern[:end]) {
				return risky.risk
			}
		}
	}
	return ""
}
