package tests

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/tests/internal/harness"
	"agent-supervisor/tests/internal/isolation"
)

const checkedPolicy = `version = 1
children = "checked"
rule = [
	{ program = "sh", decision = "allow" }, { program = "env", decision = "allow" }, { program = "xargs", decision = "allow" },
	{ program = "find", decision = "allow" }, { program = "ln", decision = "allow" }, { program = "cp", decision = "allow" },
	{ program = "chmod", decision = "allow" }, { program = "./*", decision = "allow" },
	{ id = "echo", program = "echo", decision = "allow" },
	{ id = "push", program = "echo", args = ["push"], decision = "ask" },
	{ id = "no-uname", program = "uname", decision = "deny", reason = "it tells too much" },
]
`

func checkChildren(in *harness.Install, policy string, timeout time.Duration) {
	in.Write("checked.toml", policy)
	in.Configure(strings.Replace(harness.DefaultAgent, "allow-all", "checked", 1) + fmt.Sprintf("limits = { timeout = %q }\n", harness.Scale(timeout)))
}

func TestIsolationRacedExecs(t *testing.T) {
	count := isolation.PerRace(t, 40)
	harness.Everywhere(t, func(t *testing.T, in *harness.Install) {
		for _, how := range isolation.Races {
			r := isolation.Race(t, in, how, count)
			if t.Logf("%s: %+v", how, r); r.Through > 0 {
				t.Errorf("%s: a denied program ran", how)
			}
		}
	})
}

func TestIsolationCheckedChildren(t *testing.T) {
	harness.Everywhere(t, func(t *testing.T, in *harness.Install) {
		checkChildren(in, checkedPolicy, time.Minute)
		for _, way := range []string{
			"/usr/bin/%s", "env %s", "echo | xargs %s", `find /tmp -maxdepth 0 -exec %s ';'`, "ln -s /usr/bin/%s /tmp/ls; /tmp/ls",
			"set -- /lib*/ld-linux-[xa]*.so.*; $1 /usr/bin/%s", "set -- /lib*/ld-linux-[xa]*.so.*; ln -s /usr/bin/%s /tmp/a; $1 /tmp/a",
		} {
			if r := shell(in, fmt.Sprintf(way, "uname")); r.Stdout != "" || !strings.Contains(r.Stderr, "it tells too much [checked/no-uname]") {
				t.Errorf("%s: %+v", way, r)
			}
			if !strings.Contains(way, "/tmp/ls") && !strings.Contains(way, "/tmp/a") {
				shell(in, fmt.Sprintf(way, "echo")).Want(t, "\n")
			}
		}
		if r := shell(in, "cp /usr/bin/id /tmp/echo; /tmp/echo"); r.ExitCode != 126 || r.Stdout != "" {
			t.Errorf("a file that only has an allowed name: %+v", r)
		}
	})
}

func TestAFirstProgramIsDecidedByWhatItLeadsTo(t *testing.T) {
	in := harness.New(t)
	checkChildren(in, checkedPolicy, time.Minute)
	for name, interpreter := range map[string]string{"good": "echo", "bad": "uname"} {
		harness.Check(t, os.Chmod(in.Write("workspace/"+name, "#!/usr/bin/"+interpreter+"\n"), 0o755))
	}
	in.Exec("--", "./good").Want(t, "/workspace/good\n")
	if r := in.Exec("--", "./bad"); r.Status != "denied" || !strings.Contains(r.Reason, "it tells too much") {
		t.Errorf("%+v", r)
	}
}

func TestChildrenAreInTheRecord(t *testing.T) {
	harness.EachWay(t, func(t *testing.T, start func(*harness.Install)) {
		in := harness.New(t)
		checkChildren(in, checkedPolicy, time.Minute)
		start(in)
		r := shell(in, `PATH=/none:$PATH; x=$(env sh -c 'uname; /usr/bin/echo "$0"; exit 3' "$(printf '\033[2J')" &); absent; nproc; nproc; exit 4`)
		tree := in.Run("audit", "show", r.ID).WantCode(t, 0).Stdout
		tree = regexp.MustCompile(r.ID+`(\S*) +| in [\d.]+ ms| \[\S+\]|'PATH.*'|nproc is.*`).ReplaceAllString(tree, "$1")
		const known = `(exit %d|ended)`
		want := fmt.Sprintf(`^sh -c   → allowed, exit 4
\.2├─ env sh -c .*  → allowed, replaced
\.3│  └─ sh -c .*  → allowed, `+known+`
\.4│     ├─ uname  → denied: .*it tells too much
\.5│     └─ /usr/bin/echo \S+  → allowed, `+known+`
\.6├─ nproc  → denied: .*
\.7└─ nproc  → denied: .*
$`, 3, 0)
		if !regexp.MustCompile(want).MatchString(tree) || strings.Contains(tree, "\x1b") {
			t.Errorf("got\n%s", tree)
		}
		below := harness.JSONLines[audit.Record](t, in.Run("audit", "show", "--json", r.ID+".3").Stdout)
		if len(below) != 5 || below[0].Parent != r.ID+".2" || below[1].Parent != r.ID+".3" || below[1].Decision != "deny" || below[1].Rule != "checked/no-uname" {
			t.Errorf("%+v", below)
		}
		harness.WantAll(t, in.Run("audit", "show", fmt.Sprint(below[1].Seq)).Stdout, r.ID+".4", "uname")
		in.Run("audit", "show", "none").WantError(t, "no record")
		if denials := harness.JSONLines[audit.Record](t, in.Run("audit", "denials", "--json").Stdout); len(denials) != 3 {
			t.Errorf("%+v", denials)
		}
		harness.WantAll(t, in.Run("audit", "export", "--id", r.ID+".4").Stdout, `"class_uid":1007`, `"parent_process":{"uid":"`+r.ID+`.3"}`, `"action_id":2`)
		harness.WantAll(t, in.Run("policy", "suggest", "--min", "2").Stdout, `program = "nproc"`)
		next := in.Write("next.toml", strings.Replace(checkedPolicy, `"deny"`, `"allow"`, 1))
		if review := in.Run("policy", "review", next).Stdout; !regexp.MustCompile(`deny.*allow.*uname`).MatchString(review) {
			t.Errorf("review: %s", review)
		}
		in.Run("audit", "verify").WantCode(t, 0)
	})
}

func TestAChildWaitsForAPerson(t *testing.T) {
	in := harness.New(t)
	const timeout = 3 * time.Second
	checkChildren(in, checkedPolicy, timeout)
	if r := shell(in, "env echo push"); r.ExitCode != 126 || r.Stdout != "" || !strings.Contains(r.Stderr, "approval") {
		t.Errorf("with nobody to ask: %+v", r)
	}
	s := in.Serve()
	request := harness.Request{Argv: []string{"sh", "-c", "env echo push; echo $?"}}
	answer := func(verb string, meanwhile func()) harness.Result {
		done := post(t.Context(), s, request)
		id := waitingApprovals(t, in, 1)[0].ID
		meanwhile()
		in.Run("approvals", verb, id).WantCode(t, 0)
		return <-done
	}
	answer("approve", func() { time.Sleep(harness.Scale(timeout)) }).Want(t, "push\n0\n")
	wantStory(t, in, "echo push", "declined declined", "approval waiting", "approval approved socket", "started", "result "+lastStatus(t, in, "echo push"))
	answer("deny", func() {}).Want(t, "126\n")
	answer("approve", func() {
		in.Write("checked.toml", strings.Replace(checkedPolicy, `"ask"`, `"deny"`, 1))
		in.Run("reload").WantCode(t, 0)
	}).Want(t, "126\n")
}

// lastStatus is "exited", or "ended" where the kernel does not keep a child's exit code.
func lastStatus(t *testing.T, in *harness.Install, command string) (status string) {
	t.Helper()
	for _, r := range harness.JSONLines[audit.Record](t, in.Run("audit", "list", "--json").Stdout) {
		if r.Command == command && (r.Status == "exited" || r.Status == "ended") {
			status = r.Status
		}
	}
	return status
}
