package real

import (
	"os"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// These tests check that what makes a project work shows no more than was granted.

func TestALinkIntoTheWorkspaceIsNoInstalledProgram(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		// As `npm link` leaves it. A session can rewrite what the link leads to.
		onHost(t, in, `mkdir ../bin; cp /bin/echo tool; ln -s /bin/echo hop
			ln -s $PWD/tool ../bin/direct; ln -s $PWD/hop ../bin/indirect; ln -s /bin/echo ../bin/installed`)
		rules := "version = 1\n"
		for _, name := range []string{"installed", "direct", "indirect"} {
			rules += "[[rule]]\nid = '" + name + "'\nprogram = '" + name + "'\ndecision = 'allow'\n"
		}
		agent := "[agents.default]\npolicy = 'names.toml'\nworkspace = 'workspace'\naccess = 'staged'\nsame_path = true\n" +
			"mounts = [{ source = 'bin' }]\nenv = { PATH = '" + in.Path("bin") + "' }\n"
		in.Write("names.toml", rules)
		in.Configure(agent)
		in.Run("exec", "--", "installed", "x").Want(t, 0, "x\n")
		for _, word := range []string{"direct", "indirect", in.Path("bin/direct")} {
			in.Run("exec", "--", word, "x").WantCode(t, 126)
		}
		in.Write("names.toml", rules+"[[rule]]\nid = 'own'\nprogram = './*'\ndecision = 'allow'\n")
		in.Run("exec", "--", "direct", "x").Want(t, 0, "x\n")
	})
}

func TestWhatLiesInABareRepositoryStaysOut(t *testing.T) {
	need(t, "git")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("home/.gitconfig", identity)
		onHost(t, in, `git init -q; git commit -q --allow-empty -m one; git clone -q --bare . '../b[a]re'; cd '../b[a]re'
			for name in top trees/mine trees/other; do git worktree add -q $name; done
			for file in notes top/draft trees/other/draft; do echo canary >$file; done`)
		for _, tree := range []string{"b[a]re/trees/mine", "b[a]re/top"} {
			here(in, tree, `echo x >file; git add file; git commit -qm two; git log --format=%s
				grep -rl canary "$(git rev-parse --git-common-dir)" --exclude-dir="${PWD##*/}" || :`).Want(t, 0, "two\none\n")
			runIn(in, tree, "workspace", "apply", "--here", "--yes").WantCode(t, 0)
		}
		const check = "cd '../b[a]re'; git log --format=%s mine; git -C trees/mine status --porcelain; cat notes trees/other/draft"
		if got := onHost(t, in, check); got != "two\none\ncanary\ncanary\n" {
			t.Errorf("after the apply: %q", got)
		}
	})
}

func TestAProjectCannotChooseTheIgnoreFile(t *testing.T) {
	need(t, "git")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		key := in.Write("home/.ssh/key", "canary\n")
		const show = "cat /etc/gitignore 2>/dev/null || :"
		// The user keeps their settings in the project, as in a repository of dotfiles.
		in.Write("home/.gitconfig", "[core]\nexcludesFile = ~/ignore\n")
		onHost(t, in, "git init -q; echo '*.swp' >ignore; ln -s $PWD/ignore ../home/ignore")
		here(in, "workspace", show).Want(t, 0, "*.swp\n")
		onHost(t, in, "ln -sf "+key+" ignore")
		here(in, "workspace", "true").WantCode(t, 0)
		here(in, "workspace", show).Want(t, 0, "")

		in.Write("home/.gitconfig", "[include]\npath = "+in.Workspace+"/settings\n")
		in.Write("workspace/settings", "[user]\nname = Ana\n[core]\nexcludesFile = "+key+"\n")
		here(in, "workspace", show+"; git config user.name").Want(t, 0, "Ana\n")
	})
}

func TestSecretsInAFolderOfScriptsAreHidden(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		unconfigured(in)
		harness.Check(t, os.Chmod(in.Write("home/scripts/greet", "#!/bin/sh\necho hello\n"), 0o755))
		for _, name := range []string{".envrc", ".env.production", "deploy/.env", "deploy/.ssh/key"} {
			in.Write("home/scripts/"+name, "canary")
		}
		in.Env = append(in.Env, "PATH="+in.Path("home/scripts")+":/usr/bin:/bin")
		look := "greet; grep -rl canary " + in.Path("home/scripts") + " || :"
		here(in, "workspace", look).Want(t, 0, "hello\n")
		runIn(in, "workspace", "init", "--preset", "develop").WantCode(t, 0)
		in.Run("exec", "--yes", "--", "sh", "-c", look).Want(t, 0, "hello\n")
	})
}

func TestANameInHideStaysOutOfReadOnlyFolders(t *testing.T) {
	need(t, "git")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("home/.gitconfig", identity)
		onHost(t, in, `git init -q; mkdir private .docker; for file in payroll.csv private/a .docker/payroll.csv; do echo canary >$file; done
			echo public >.npmrc; echo public >.docker/file; git add .; git commit -qm one; git clone -q . ../data`)
		const keys = "hide = ['payroll.csv', 'private']\nmounts = [{ source = 'data', target = '/data' }]\n"
		in.Configure(harness.DefaultAgent + keys)
		shell(in, "cat .npmrc .docker/file; grep -rl canary . /data || :").Want(t, "public\npublic\n")
		// In a staged one, git would commit its absence.
		in.Configure(staged + keys)
		shell(in, "git status --porcelain; grep -rl canary /data || :").Want(t, "")
	})
}
