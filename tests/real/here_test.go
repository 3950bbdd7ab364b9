package real

import (
	"os"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// unconfigured leaves the installation with no configuration at all.
func unconfigured(in *harness.Install) {
	in.Env = append(in.Env, "SUPERVISOR_CONFIG=")
}

func TestHereNeedsNoConfiguration(t *testing.T) {
	need(t, "make")
	if _, err := os.Stat("/etc/agent-supervisor"); err == nil {
		t.Skip("this machine has a system configuration")
	}
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		unconfigured(in)
		in.Write("home/canary", "canary")
		harness.Check(t, os.Chmod(in.Write("home/sdk/kit/bin/greet", "#!/bin/sh\necho hello\n"), 0o755))
		in.Env = append(in.Env, "PATH="+in.Path("home/sdk/kit/bin")+":/usr/bin:/bin")
		const project = "home/my project é"
		in.Write(project+"/Makefile", "test:\n\t@greet >out; pwd; ls -A ..; echo warm >>~/cache; cat ~/cache\n")
		in.Mkdir("home/second")

		runIn(in, project, "exec", "--here", "--preset", "develop", "--", "make", "test").WantCode(t, 126)
		wantIn(t, runIn(in, project, "policy", "explain", "--here", "--preset", "develop", "--", "gdb").Stdout, "decision  ask")
		runIn(in, project, "exec", "--here", "-c", "cd . && git push").WantCode(t, 126).WantError(t, "needs approval")
		out := runIn(in, project, "exec", "--here", "--", "make", "test").Want(t, 0, in.Path(project)+"\nmy project é\nsdk\nwarm\n")
		wantIn(t, out.Stderr, "showing read-only", in.Path("home/sdk/kit/bin"))
		here(in, project, "cat out ~/cache").Want(t, 0, "hello\nwarm\n")
		here(in, "home/second", "ls . ~").Want(t, 0, ".:\n\n/home/kept:\n")
		runIn(in, "home/second", "workspace", "diff", "--here").Want(t, 0, "no changes are staged\n")
		wantIn(t, runIn(in, project, "workspace", "diff", "--here").Stdout, "+hello")
		runIn(in, project, "workspace", "apply", "--here", "--yes").WantCode(t, 0)
		if data, _ := os.ReadFile(in.Path(project + "/out")); string(data) != "hello\n" {
			t.Errorf("applied %q", data)
		}
		runIn(in, project, "session", "reset", "--here", "--home").WantCode(t, 0)
		here(in, project, "ls ~").Want(t, 0, "")

		runIn(in, project, "exec", "--here", "--yes", "--preset", "inspect", "--", "make").WantCode(t, 126)
		runIn(in, project, "exec", "--preset", "develop", "--", "ls").WantError(t, "needs --here")
		for _, folder := range []string{"home", "."} {
			here(in, folder, "true").WantCode(t, 125).WantError(t, "home folder")
		}

		wantIn(t, runIn(in, project, "init", "--preset", "develop").WantCode(t, 0).Stdout, in.Path("home/sdk/kit/bin"))
		in.Run("exec", "--yes", "--", "sh", "-c", "greet; pwd").Want(t, 0, "hello\n"+in.Path(project)+"\n")
		runIn(in, project, "init", "--config", in.Path("agent.toml"), "--preset", "coding-agent").WantCode(t, 0)
		in.Run("exec", "--config", in.Path("agent.toml"), "-c", "cd /tmp && greet").Want(t, 0, "hello\n")
	})
}

func TestHereThroughTheService(t *testing.T) {
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("private/canary", "canary")
		in.Mkdir("project")
		const base = harness.DefaultAgent + "mounts = [{ source = 'private', target = '/private' }]\nenv = { KEY = 'canary' }\n"
		in.Configure(base + "limits = { output = '1KiB' }\n")
		in.Serve()
		here(in, "project", "touch /tmp/mark made; test ! -e /private; echo $KEY").Want(t, 0, "\n")
		here(in, "project", "test -e /tmp/mark").WantCode(t, 0)
		here(in, "project", "seq 1000").WantCode(t, 137).WantError(t, "agents.default.limits.output")
		// The id that status gives settles the stage from anywhere.
		_, id, _ := strings.Cut(in.Run("status").Stdout, "workspace diff --session ")
		in.Run("workspace", "apply", "--yes", "--session", strings.TrimSpace(id)).WantCode(t, 0)
		_, err := os.Stat(in.Path("project/made"))
		harness.Check(t, err)

		in.Configure(base + "[[routes]]\nwhen = { channel = 'socket' }\ntools = ['shell']\n")
		in.Run("reload", "--yes").WantCode(t, 0)
		in.Exec("--", "true").Want(t, "")
		here(in, "project", "true").WantCode(t, 125).WantError(t, "host trust")
		in.Run("exec", "--agent", "default@"+in.Path("project"), "--", "true").WantCode(t, 125)
	})
}

func TestHereFindsTheActivatedEnvironment(t *testing.T) {
	need(t, "python3")
	in := harness.NewUser(t)
	onHost(t, in, "python3 -m venv --without-pip .venv; cp /bin/echo .venv/bin/ls; mkdir bin; cp /bin/echo bin/cat")
	in.Env = append(in.Env, "VIRTUAL_ENV="+in.Workspace+"/.venv", "PATH="+in.Workspace+"/bin:"+in.Workspace+"/.venv/bin:/usr/bin:/bin")
	runIn(in, "workspace", "exec", "--here", "--yes", "--", "python", "-c", "import sys; print(sys.prefix)").Want(t, 0, in.Workspace+"/.venv\n")
	// Its programs are the workspace's, whatever their names.
	runIn(in, "workspace", "exec", "--here", "--preset", "develop", "--", "ls").WantCode(t, 126)
	runIn(in, "workspace", "exec", "--here", "--preset", "develop", "--", "cat", "/etc/hostname").Want(t, 0, "sandbox\n")
}

const identity = `[user]
	name = "Ana \"A\" Lima"
	email = ana@example.com
	signingKey = canary
[credential]
	helper = !echo canary
[http]
	extraHeader = Authorization: canary
[includeIf "gitdir:**/workspace/"]
	path = work.inc
`

func TestGitKnowsTheUserAndNoneOfTheirKeys(t *testing.T) {
	need(t, "git")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("home/.gitconfig", identity)
		in.Write("home/work.inc", "[user]\r\n\temail = ana@work.example.com\r\n")
		in.Write("home/.config/git/ignore", "*.swp\n")
		onHost(t, in, "git init -q; touch file file.swp")
		in.Configure(staged)
		shell(in, "git add .; git commit -qm one; git log --format='%an %ae' --name-only; ! git config --list | grep canary").
			Want(t, "Ana \"A\" Lima ana@work.example.com\n\nfile\n")
		in.Configure(staged + "[[routes]]\nwhen = { channel = 'socket' }\ntools = ['shell']\n")
		shell(in, "git config user.name || echo nobody").Want(t, "nobody\n")
	})
}

func TestGitInALinkedWorktree(t *testing.T) {
	need(t, "git")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("home/.gitconfig", identity)
		onHost(t, in, "git init -q; echo canary >untracked; git commit -q --allow-empty -m one; git worktree add -q ../tree")
		here(in, "tree", "echo x >file; git add file; git commit -qm two; git log --format=%s; ls -A ../workspace").Want(t, 0, "two\none\n.git\n")
		if got := onHost(t, in, "git log --format=%s tree"); got != "one\n" {
			t.Errorf("before the apply: %q", got)
		}
		runIn(in, "tree", "workspace", "apply", "--here", "--yes").WantCode(t, 0)
		if got := onHost(t, in, "git fsck; cd ../tree; git status --porcelain; git log --format=%s"); got != "two\none\n" {
			t.Errorf("after the apply: %q", got)
		}
		in.Write("forged/.git", "gitdir: "+in.Workspace+"/.git/worktrees/tree\n")
		here(in, "forged", "test ! -e ../workspace").WantCode(t, 0)
	})
}

func TestGitSubmodulesAndLFS(t *testing.T) {
	need(t, "git", "git-lfs")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("home/.gitconfig", identity)
		onHost(t, in, `git init -q ../library; git -C ../library commit -q --allow-empty -m library
			git init -q; git lfs install; git lfs track '*.bin'; echo large >a.bin
			git -c protocol.file.allow=always submodule add -q ../library; git add .; git commit -qm one`)
		here(in, "workspace", `touch a.bin; git status --porcelain; echo larger >b.bin; git -C library commit -q --allow-empty -m more
			git add .; git commit -qm two; git cat-file -p HEAD:b.bin | grep -c ^oid`).Want(t, 0, "1\n")
		runIn(in, "workspace", "workspace", "apply", "--here", "--yes").WantCode(t, 0)
		const check = "git status --porcelain; rm b.bin; git checkout -q b.bin; cat b.bin; git -C library log -1 --format=%s"
		if got := onHost(t, in, check); got != "larger\nmore\n" {
			t.Errorf("after the apply: %q", got)
		}
		here(in, "workspace/library", "git log -1 --format=%s").Want(t, 0, "more\n")
	})
}

func TestHidingInASubmodule(t *testing.T) {
	need(t, "git")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		in.Write("home/.gitconfig", identity)
		onHost(t, in, `git init -q ../library; echo public >../library/.npmrc; git -C ../library add .; git -C ../library commit -qm library
			git init -q; git -c protocol.file.allow=always submodule add -q ../library; git commit -qm one
			echo canary | tee library/.npmrc library/.env`)
		const look = "cat .npmrc; ls -A; git status --porcelain"
		here(in, "workspace", "git status --porcelain; cd library; "+look).Want(t, 0, "public\n.git\n.npmrc\n")
		here(in, "workspace/library", look).Want(t, 0, "public\n.git\n.npmrc\n")
	})
}

func TestATrackedFileThatMustBeHiddenIsAnnouncedAndRecorded(t *testing.T) {
	need(t, "git")
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		onHost(t, in, "git init -q; echo public >.npmrc; git add .; git update-index --split-index")
		wantIn(t, here(in, "workspace", "test ! -e .npmrc").WantCode(t, 0).Stderr, "takes it for deleted", ".npmrc")
		wantIn(t, in.Run("audit", "list", "--json", "--event", "result").Stdout, `"hidden":"hidden in `, ".npmrc")
	})
}
