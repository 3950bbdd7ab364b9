package service

import (
	"fmt"
	"io/fs"
	"net/http"
	"net/http/cookiejar"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// A team is a two-user service, and people who reach its socket by their group.
type team struct {
	*pair
	service *harness.Service
	// The table does not name eve.
	ana, bob, ops, lea, aud, eve person
}

type person struct {
	*harness.Install
	t *testing.T
}

const teamAgents = `[agents.default]
policy = "$DIR/allow-all.toml"
workspace = "$DIR/workspace"
access = "staged"
` + patient + `[agents.careful]
policy = "inspect"
limits = { timeout = '1m', memory = '256MiB' }
`

func newTeam(t *testing.T, more string) *team {
	t.Parallel()
	tm := &team{pair: pairOf(t, newUser(t))}
	uid := tm.monitor
	for _, p := range []*person{&tm.ana, &tm.bob, &tm.ops, &tm.lea, &tm.aud, &tm.eve} {
		own := *tm.Install
		uid = harness.UnusedID(uid + 1)
		own.UID, *p = uid, person{&own, t}
	}
	tm.write("", more)
	tm.service = tm.serve()
	return tm
}

// write starts more inside ana's table. It leaves out the people whom without names.
func (tm *team) write(without, more string) {
	text := teamAgents
	for _, p := range []struct {
		name, role string
		person
	}{{"bob", "user", tm.bob}, {"ops", "operator", tm.ops}, {"lea", "approver", tm.lea}, {"aud", "auditor", tm.aud}, {"ana", "user", tm.ana}} {
		if !strings.Contains(without, p.name) {
			text += fmt.Sprintf("[people.%s]\nuid = %d\nrole = %q\n", p.name, p.UID, p.role)
		}
	}
	tm.configure(text + more)
	if tm.service != nil {
		harness.Check(tm.t, os.Chown(tm.Config, tm.monitor, tm.monitor))
	}
}

func (p person) ok(args ...string) string {
	p.t.Helper()
	return p.Run(args...).WantCode(p.t, 0).Stdout
}

func (p person) refused(why string, args ...string) {
	p.t.Helper()
	p.Run(args...).WantError(p.t, why)
}

type item struct {
	ID, Person, State, Event string
	ApprovedBy               string `json:"approved_by"`
}

func (p person) list(args ...string) []item {
	p.t.Helper()
	return harness.JSONLines[item](p.t, p.ok(append(args, "--json")...))
}

func (p person) awaitQuestion() string {
	p.t.Helper()
	var waiting []item
	harness.WaitFor(p.t, "a question", func() bool { waiting = p.list("approvals", "list"); return len(waiting) > 0 })
	return waiting[0].ID
}

func wantNone(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Errorf("want no %q in %.3000q", part, text)
		}
	}
}

// verbs lists those below a verb, from its help.
func verbs(p person, above ...string) (all []string) {
	help := p.ok(append(above, "--help")...)
	if !strings.Contains(help, "[command] --help") {
		return []string{strings.Join(above, " ")}
	}
	_, help, _ = strings.Cut(help, "Usage:")
	for _, line := range regexp.MustCompile(`(?m)^  ([a-z][a-z-]*) `).FindAllStringSubmatch(help, -1) {
		if name := line[1]; !slices.Contains([]string{"supervisor", "help", "completion"}, name) {
			all = append(all, verbs(p, append(slices.Clone(above), name)...)...)
		}
	}
	return all
}

func TestEachVerbIsRefusedToTheRolesThatLackIt(t *testing.T) {
	tm := newTeam(t, "")
	// The letters are those of user, auditor and operator. An approver has a user's verbs.
	// The arguments name nothing, so a verb that gets past the role ends at once.
	table := map[string][2]string{
		"exec": {"uo", "--agent none -- true"}, "run": {"uo", "--agent none -- true"}, "ask": {"uo", "--agent none hello"},
		"cp": {"uo", "--agent none :x /dev/null/x"}, "forward": {"uo", "--agent none 0:80"}, "mcp": {"uo", "--agent none"},
		"ps": {"uao"}, "attach": {"uo", "x"}, "logs": {"uo", "x"}, "kill": {"uo", "x"},
		"status": {"uao"}, "channels": {"ao"}, "console": {"uao"}, "doctor": {"o"}, "reload": {"o"},
		"session list": {"uao"}, "session reset": {"uo", "x"},
		"approvals list": {"uao"}, "approvals approve": {"uo", "x"}, "approvals deny": {"uo", "x"},
		"grants list": {"uao"}, "grants revoke": {"uo", "x"},
		"memory list": {"uao"}, "memory approve": {"uo", "1"}, "memory deny": {"uo", "1"}, "memory forget": {"uo", "1"},
		"pairing list": {"o"}, "pairing approve": {"o", "x"}, "pairing deny": {"o", "x"}, "pairing revoke": {"o", "x"},
		"pairing allow": {"o", "x"}, "pairing clear": {"o"},
		"policy show": {"uao"}, "policy explain": {"uo", "-- true"}, "policy suggest": {"ao"}, "policy proposals": {"ao"},
		"policy review": {"o", "develop"}, "policy accept": {"o", "x"}, "policy reject": {"o", "x"},
		"workspace diff": {"uo"}, "workspace apply": {"uo", "--yes"}, "workspace undo": {"uo"}, "workspace discard": {"uo"},
		"workspace checkpoints": {"uo"}, "workspace checkpoint": {"uo", "x"}, "workspace restore": {"uo", "x"},
		"workspace fork": {"uo", "x y"}, "workspace forget": {"uo", "x"},
		"audit list": {"uao"}, "audit show": {"uao", "x"}, "audit denials": {"uao", "--summary"}, "audit export": {"uao"},
		"audit output": {"uao", "x"}, "policy history": {"uao"}, "backup": {"o", "-"},
		"audit verify": {"ao"}, "audit checkpoint": {"ao"}, "audit key": {"ao"},
	}
	// These ask the monitor nothing, and have only the files of whoever runs them.
	alone := []string{"init", "serve", "restore", "policy check", "policy import"}
	for _, verb := range verbs(tm.ops) {
		row, listed := table[verb]
		if !listed && !slices.Contains(alone, verb) {
			t.Errorf("say here which roles have the verb %q", verb)
		}
		for p, letter := range map[person]string{tm.ana: "u", tm.lea: "u", tm.aud: "a", tm.ops: "o", tm.eve: "none"} {
			if !listed || verb == "doctor" && letter == "o" { // which takes long, and has a test of its own
				continue
			}
			out := p.Run(strings.Fields(verb + " " + row[1])...)
			said := out.Stdout + out.Stderr
			refused := out.Code != 0 && (strings.Contains(said, "has the role") || strings.Contains(said, "none of this service's people"))
			if refused == strings.Contains(row[0], letter) {
				t.Errorf("as %s: %v", letter, out)
			}
		}
	}
	harness.WantAll(t, tm.operator.Run("audit", "denials", "--json").Stdout, `"rule":"people/role"`)
}

func TestAUserHasOnlyTheirOwn(t *testing.T) {
	tm := newTeam(t, "")
	ana, bob := tm.ana, tm.bob
	ana.ok("exec", "--session", "canary", "--", "sh", "-c", "echo canary > canary.txt")
	ana.ok("workspace", "checkpoint", "--session", "canary", "canary")
	process := strings.TrimSpace(ana.ok("run", "--detach", "--session", "canary2", "--", "sh", "-c", "echo canary; sleep 600"))
	waiting := ana.Start("exec", "--agent", "careful", "--", "echo", "canary")
	question := ana.awaitQuestion()
	stage := harness.JSONLines[item](t, ana.ok("workspace", "diff", "--session", "canary", "--json"))[0].ID
	session, checkpoint := ana.list("session", "list")[0].ID, ana.list("workspace", "checkpoints", "--session", "canary")[0].ID
	bob.ok("exec", "--", "echo", "mine")

	for _, list := range []string{"status", "ps", "session list", "approvals list", "audit list"} {
		args := strings.Fields(list + " --json")
		wantNone(t, bob.ok(args...), "canary", fmt.Sprintf(`"%d"`, ana.UID), stage)
		for _, p := range []person{ana, tm.aud, tm.ops} {
			harness.WantAll(t, p.ok(args...), "canary")
		}
	}
	harness.WantAll(t, tm.lea.ok("status"), question)
	wantNone(t, tm.lea.ok("status", "--json")+tm.lea.ok("audit", "list"), stage, process)
	harness.WantAll(t, bob.ok("audit", "export", "--format", "csv"), ",bob,")
	wantNone(t, bob.ok("audit", "export")+bob.ok("audit", "list", "--search", "canary")+bob.ok("workspace", "checkpoints", "--all"), "canary")
	wantNone(t, tm.aud.ok("audit", "list", "--person", "bob"), "canary")
	bob.refused("only its own records", "audit", "list", "--person", "ana")
	for _, p := range []person{bob, tm.lea} {
		for _, verb := range []string{"logs", "attach", "kill"} {
			p.refused("no process", verb, process)
		}
		for _, verb := range []string{"diff", "apply --yes", "undo", "discard", "checkpoints", "checkpoint x", "restore canary"} {
			p.refused("no session", strings.Fields("workspace "+verb+" --session "+stage)...)
		}
		p.refused("no session", "session", "reset", session)
		p.refused("no checkpoint", "workspace", "restore", checkpoint)
		p.refused("no record", "audit", "show", process)
		p.ok("kill", "--agent", "default")
	}
	bob.refused("waits for approval", "approvals", "approve", question)

	// The state folder gives nothing away to the socket's group either.
	harness.Check(t, filepath.WalkDir(tm.State, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() && !entry.Type().IsRegular() || strings.Count(strings.TrimPrefix(path, tm.State), "/") > 2 {
			return nil //nolint:nilerr // sandboxes' files come and go
		}
		probe := exec.Command("test", "-r", path)
		probe.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: uint32(bob.UID), Gid: uint32(bob.GID)}}
		if probe.Run() == nil {
			t.Errorf("a user can read %s", path)
		}
		return nil
	}))

	ana.ok("approvals", "approve", question)
	waiting.Wait().Want(t, 0, "canary\n")
	harness.WaitFor(t, "the output", func() bool { return ana.ok("logs", process) == "canary\n" })
	harness.WantAll(t, ana.ok("ps"), "running")
	harness.WantAll(t, tm.ops.ok("workspace", "diff", "--session", stage), "+canary")
	tm.ops.ok("kill", process)
	ana.ok("workspace", "apply", "--yes", "--session", stage)
	tm.aud.ok("audit", "verify")
}

func TestAgentsAndQuotas(t *testing.T) {
	tm := newTeam(t, "agents = ['careful']\nquota = { sessions = 2 }\n")
	careful := func(session string) []string {
		return []string{"exec", "--agent", "careful", "--yes", "--session", session, "--", "ls"}
	}
	for _, verb := range []string{"exec -- true", "exec --here -- true", "policy show", "workspace diff"} {
		tm.ana.refused("not among the agents of ana", strings.Fields(verb)...)
	}
	for _, session := range []string{"", "", "", "a", "b", "a"} {
		tm.ana.ok(careful(session)...)
	}
	tm.ana.refused("quota of 2 sessions", careful("c")...)
	tm.bob.ok(careful("c")...)
	tm.ana.ok("session", "reset", tm.ana.list("session", "list")[0].ID)
	tm.ana.ok(careful("c")...)

	tm.write("", "quota = { memory = '800MiB' }\n")
	tm.ops.ok("reload", "--yes")
	tm.ana.refused("memory quota of 800MiB", "exec", "--", "true") // two of 256MiB, and this one's 512MiB
	tm.ana.ok(careful("d")...)
	harness.WantAll(t, tm.ana.ok("audit", "denials", "--layer", "limit"), "people.ana.quota.sessions", "people.ana.quota.memory")
}

func TestAFloodOfRefusalsHidesNoOtherAttempt(t *testing.T) {
	tm := newTeam(t, "")
	for range 5 {
		tm.aud.refused("role auditor", "exec", "--", "true")
	}
	tm.aud.refused("role auditor", "reload")
	got := tm.aud.ok("audit", "denials", "--person", "aud")
	if harness.WantAll(t, got, "/v1/reload"); strings.Count(got, "/v1/exec") >= 5 {
		t.Errorf("the flood was not counted:\n%s", got)
	}
	wantNone(t, tm.aud.ok("audit", "denials", "--summary", "--by", "person"), "hint:")
}

func TestNobodyApprovesTheirOwnRequest(t *testing.T) {
	tm := newTeam(t, "[[routes]]\nwhen = { channel = 'socket' }\nagent = 'careful'\ntrust = 'host'\napprovals = 'other'\n")
	for asker, other := range map[person]person{tm.ana: tm.lea, tm.lea: tm.ops, tm.ops: {tm.operator, t}, {tm.operator, t}: tm.lea} {
		waiting := asker.Start("exec", "--yes", "--", "echo", "hi")
		question := asker.awaitQuestion()
		asker.refused("your own request", "approvals", "approve", question)
		tm.bob.refused("waits for approval", "approvals", "approve", question)
		other.ok("approvals", "approve", question)
		waiting.Wait().Want(t, 0, "hi\n")
	}
	if got := tm.ana.list("audit", "list", "--event", "started"); len(got) != 1 || got[0].Person != "ana" || got[0].ApprovedBy != "lea" {
		t.Errorf("ana's commands are recorded as %+v", got)
	}
	harness.WantAll(t, tm.ana.ok("audit", "list", "--event", "started"), "socket:ana", "approved by lea (socket:")
	terminal := tm.ana.Terminal("exec", "--", "echo", "hi")
	terminal.Expect("waiting for approval")
	terminal.Expect("another person must answer")
	terminal.Type("y\n")
	tm.ana.ok("approvals", "deny", tm.ana.awaitQuestion())
	if out := terminal.Wait(); out.Code == 0 {
		t.Errorf("the prompt counted: %v", out)
	}
}

func TestRemovingAPersonEndsWhatTheyHave(t *testing.T) {
	tm := newTeam(t, "")
	sleep := []string{"run", "--detach", "--", "sleep", "600"}
	tm.ana.ok(sleep...)
	tm.bob.ok(sleep...)
	kept := strings.TrimSpace(tm.lea.ok(sleep...))
	waiting := tm.bob.Start("exec", "--agent", "careful", "--", "echo", "hi")
	tm.bob.awaitQuestion()
	following := tm.aud.Start("audit", "list", "--follow")
	following.Expect("sleep 600")
	signIn := func(p person) func() int {
		jar, err := cookiejar.New(nil)
		harness.Check(t, err)
		get := func(url string) int {
			reply, err := (&http.Client{Jar: jar}).Get(url)
			harness.Check(t, err)
			harness.Check(t, reply.Body.Close())
			return reply.StatusCode
		}
		link := strings.TrimSpace(p.ok("console"))
		if page, _, _ := strings.Cut(link, "sign-in"); get(link) == http.StatusOK {
			return func() int { return get(page) }
		}
		t.Fatal("the link does not sign in")
		return nil
	}
	auditors, operators := signIn(tm.aud), signIn(tm.ops)

	// What narrows is in force at once, while eve's entry is held.
	tm.write("bob aud", fmt.Sprintf("agents = ['careful']\n[people.eve]\nuid = %d\n", tm.eve.UID))
	harness.WantAll(t, tm.ops.ok("reload"), "people.bob: removed", "people.eve: added", "held")
	waiting.Wait().WantError(t)
	following.Wait().WantError(t, "removed the person")
	harness.WaitFor(t, "only lea's process to run", func() bool {
		running := slices.DeleteFunc(tm.ops.list("ps"), func(p item) bool { return p.State != "running" })
		return len(running) == 1 && running[0].ID == kept
	})
	if auditors() != http.StatusUnauthorized || operators() != http.StatusOK {
		t.Errorf("the console gives the auditor %d and the operator %d", auditors(), operators())
	}
	harness.WantAll(t, tm.ops.ok("audit", "list", "--person", "bob", "--event", "result"), "sleep 600")
	for _, p := range []person{tm.bob, tm.eve} {
		p.refused("none of this service's people", "status")
	}
	tm.ops.ok("reload", "--yes")
	tm.eve.ok("exec", "--", "true")
}
