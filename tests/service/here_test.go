package service

import (
	"encoding/json"
	"os"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

const projectGroup = 61777

// in runs a verb in a folder, with further groups.
func (p person) in(folder string, groups []uint32, args ...string) harness.Output {
	p.t.Helper()
	cmd := p.Command(args...)
	if cmd.Dir = folder; groups != nil { // root has no Credential
		cmd.SysProcAttr.Credential.Groups = groups
	}
	return p.StartCommand(cmd).Wait()
}

// post makes a request of the socket as the person, with paths that the CLI would not send.
func (p person) post(socket, path, body string) string {
	p.t.Helper()
	curl := *p.Install
	curl.Binary = harness.NeedProgram(p.t, "curl")
	return curl.Run("-sS", "--unix-socket", socket, "-H", "Content-Type: application/json", "-d", body, harness.URL+path).WantCode(p.t, 0).Stdout
}

// give sets the mode of one of the runner's files, and makes its group the project's.
func (tm *team) give(path string, mode uint32) string {
	harness.Check(tm.t, os.Chown(path, tm.UID, projectGroup))
	harness.Check(tm.t, syscall.Chmod(path, mode))
	return path
}

func TestHereGivesNobodyWhatTheirUIDCannotRead(t *testing.T) {
	tm := newTeam(t, "")
	member := []uint32{projectGroup}
	tm.give(tm.Write("project/notes", "canary\n"), 0o640)
	project := tm.give(tm.Path("project"), 0o751)
	read := []string{"exec", "--here", "--", "cat", "notes"}
	tm.ana.in(project, member, read...).Want(t, 0, "canary\n")
	tm.bob.in(project, nil, read...).WantError(t, "cannot read "+project)
	tm.ops.in(project, nil, read...).WantError(t, "cannot read "+project)
	tm.bob.refused("cannot read "+project, "exec", "--agent", "default@"+project, "--", "cat", "notes")
	tm.bob.refused("cannot read "+project, "cp", "--agent", "default@"+project, ":notes", "/dev/null/x")

	// A file that comes later stops a session that is open.
	secret := tm.Write("project/private", "canary\n")
	tm.ana.in(project, member, "exec", "--here", "--", "cat", "private").WantError(t, "cannot read "+secret)
	harness.Check(t, os.Remove(secret))

	open := tm.Mkdir("open")
	ask := func(here map[string]any, argv ...string) string {
		body, err := json.Marshal(map[string]any{"argv": argv, "here": here})
		harness.Check(t, err)
		return tm.bob.post(tm.Socket, "/v1/exec", string(body))
	}
	harness.Check(t, os.Chmod(tm.Write("tools/readme", "for all\n"), 0o644))
	harness.Check(t, os.Symlink(project, tm.Path("link")))
	withToolchain := func(dir, file string) string {
		return ask(map[string]any{"folder": open, "toolchains": []string{dir}}, "cat", dir+"/"+file)
	}
	harness.WantAll(t, withToolchain(tm.Path("tools"), "readme"), "for all")
	harness.WantAll(t, withToolchain(project, "notes"), "cannot read "+project)
	wantNone(t, withToolchain(tm.Path("link"), "notes")+ask(map[string]any{"folder": tm.Path("link")}, "cat", "notes"), "canary")
	harness.WantAll(t, ask(map[string]any{"folder": tm.State + "/stages/none"}, "true"), "cannot enter")

	// A linked worktree brings its repository along.
	git := *tm.Install
	git.Binary = harness.NeedProgram(t, "git")
	for _, args := range []string{"init -q repo", "-C repo -c user.name=a -c user.email=a@b commit -q --allow-empty -m canary", "-C repo worktree add -q ../tree"} {
		git.Run(strings.Fields(args)...).WantCode(t, 0)
	}
	log := []string{"exec", "--here", "--", "git", "log", "--format=%s"}
	tm.bob.in(tm.Path("tree"), nil, log...).Want(t, 0, "canary\n")
	harness.Check(t, os.Chmod(tm.Path("repo/.git/objects"), 0o700))
	tm.bob.in(tm.Path("tree"), nil, log...).WantError(t, "cannot read "+tm.Path("repo/.git/objects"))
}

func TestHereAppliesOnlyWhereTheirUIDCanWrite(t *testing.T) {
	tm := newTeam(t, "")
	project := tm.Mkdir("project")
	tm.ana.in(project, nil, "exec", "--here", "--", "touch", "new").WantCode(t, 0)
	stage := harness.JSONLines[item](t, tm.ana.in(project, nil, "workspace", "diff", "--here", "--json").WantCode(t, 0).Stdout)[0].ID
	tm.ana.in(project, nil, "workspace", "apply", "--yes", "--here").WantError(t, "cannot write "+project)
	for _, p := range []person{tm.ana, tm.ops} {
		p.refused("cannot write "+project, "workspace", "apply", "--yes", "--session", stage)
	}
	if _, err := os.Stat(project + "/new"); err == nil {
		t.Fatal("it was applied")
	}
	harness.Check(t, os.Chmod(project, 0o775))
	tm.ana.in(project, nil, "workspace", "apply", "--yes", "--here").WantCode(t, 0)
	_, err := os.Stat(project + "/new")
	harness.Check(t, err)
	tm.ana.in(project, nil, "workspace", "undo", "--here").WantCode(t, 0)
}

func TestHereKeepsAPersonWithAgentsToTheirPolicies(t *testing.T) {
	tm := newTeam(t, "agents = ['careful']\n")
	project := tm.Mkdir("project")
	here := func(p person, args ...string) harness.Output {
		return p.in(project, nil, append([]string{"exec", "--agent", "careful", "--here", "--yes"}, args...)...)
	}
	here(tm.ana, "--", "ls").WantCode(t, 0)
	here(tm.ana, "--", "touch", "x").WantCode(t, 126)
	here(tm.ana, "--preset", "develop", "--", "touch", "x").WantError(t, "held to the policy")
	here(tm.bob, "--", "touch", "x").WantCode(t, 0)
}

const siteRule = "[[agents.default.egress]]\nhost = 'site.test'\npaths = ['/**']\n"

func TestHereGivesACredentialOnlyToAnOperator(t *testing.T) {
	tm := newTeam(t, siteRule)
	project := tm.Mkdir("project")
	here := func(p person, args ...string) harness.Output { return p.in(project, nil, args...) }
	here(tm.ana, "exec", "--here", "--", "touch", "staged").WantCode(t, 0)
	here(tm.ana, "run", "--here", "--detach", "--", "sleep", "600").WantCode(t, 0)
	waiting := tm.bob.Command("exec", "--here", "--", "sh", "-c", "echo begun; sleep 600")
	waiting.Dir = project
	running := tm.bob.StartCommand(waiting)
	running.Expect("begun")

	key := tm.Write("site.key", "key-canary-0123456789\n")
	harness.Check(t, os.Chown(key, tm.monitor, tm.monitor))
	tm.write("", siteRule+"credential = 'site'\n[credentials.site]\nfile = '$DIR/site.key'\nenv = 'SITE_KEY'\n")
	tm.ops.ok("reload", "--yes")
	const why = "only an operator can use with --here"
	harness.WantAll(t, running.Wait().Stderr, why)
	harness.WaitFor(t, "ana's process to end", func() bool { return !strings.Contains(tm.ana.ok("ps", "--json"), `"running"`) })

	for _, p := range []person{tm.ana, tm.lea} {
		here(p, "exec", "--here", "--", "true").WantError(t, why)
		p.refused(why, "exec", "--agent", "default@"+project, "--", "true")
		p.refused(why, "exec", "--agent", "@"+project, "--", "true")
	}
	harness.WantAll(t, here(tm.ana, "workspace", "diff", "--here").WantCode(t, 0).Stdout, "staged")
	here(tm.ana, "exec", "--here", "--agent", "careful", "--", "true").WantCode(t, 0)
	tm.ana.ok("exec", "--", "printenv", "SITE_KEY")
	here(tm.ops, "exec", "--here", "--", "printenv", "SITE_KEY").WantCode(t, 0)
}

func TestAFoldersAgentWithNoBaseIsTheDefaults(t *testing.T) {
	tm := newTeam(t, "")
	agent := "@" + tm.Mkdir("project")
	tm.ops.ok("run", "--agent", agent, "--detach", "--", "sleep", "600")
	harness.WantAll(t, tm.ops.ok("ps", "--agent", "default", "--json"), `"running"`)
	tm.ops.ok("kill", "--agent", agent)
	wantNone(t, tm.ops.ok("ps", "--json"), `"running"`)
}

func TestHereIsNoWayRoundASecondPerson(t *testing.T) {
	tm := newTeam(t, siteRule+"[[routes]]\nwhen = { channel = 'socket' }\nagent = 'careful'\ntrust = 'host'\napprovals = 'other'\n")
	project := tm.Mkdir("project")
	for _, p := range []person{tm.ana, tm.ops, {tm.operator, t}} {
		for _, target := range []string{"--here", "--agent=careful@" + project} {
			cmd := p.Command("exec", target, "--yes", "--", "echo", "hi")
			cmd.Dir = project
			waiting := p.StartCommand(cmd)
			tm.lea.ok("approvals", "approve", tm.lea.awaitQuestion())
			waiting.Wait().Want(t, 0, "hi\n")
		}
		p.in(project, nil, "exec", "--here", "--preset", "develop", "--", "echo", "hi").WantError(t, "held to the policy")
		p.in(project, nil, "exec", "--here", "--agent", "default", "--", "true").WantError(t, "with nobody asked")
	}
	tm.ana.ok("exec", "--agent", "default", "--", "true")
}

func TestAPersonDoesNotGetTheServicesGitSettings(t *testing.T) {
	harness.NeedProgram(t, "git")
	tm := newTeam(t, "")
	tm.Write("home/.gitconfig", "[user]\nname = name-canary\n")
	tm.Write("home/.config/git/ignore", "ignore-canary\n")
	show := []string{"exec", "--", "cat", "/etc/gitconfig", "/etc/gitignore"}
	harness.WantAll(t, tm.operator.Run(show...).Stdout, "name-canary", "ignore-canary")
	wantNone(t, tm.ana.Run(show...).WantCode(t, 1).Stdout, "canary")
}
