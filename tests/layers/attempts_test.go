//go:build layers

package layers

import (
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/internal/landlock"
	"agent-supervisor/tests/internal/harness"
	"agent-supervisor/tests/internal/isolation"
)

var layers = map[string][]patch{
	// The user, mount and pid namespaces must stay: init could not be built without
	// the first two, and would kill the user's processes without the last.
	"namespaces": {
		swap("sandbox", "func containerConfig(", "func containerConfig(name string, spec *Spec, plan cgroupPlan) *configs.Config { "+
			"c := wholeConfig(name, spec, plan); if OFF { "+
			"c.Namespaces, c.Hostname, c.Networks = configs.Namespaces{{Type: configs.NEWUSER}, {Type: configs.NEWNS}, {Type: configs.NEWPID}}, \"\", nil; "+
			"c.Mounts = append(kernelMounts(spec, cgroupPlan{}), &configs.Mount{Source: weaken.Folder(), Device: \"bind\", Destination: weaken.Folder(), Flags: unix.MS_BIND}) }; "+
			"return c }; func wholeConfig("),
		skip("sandbox", "func (s *Sandbox) Listen(", "return nil, unix.EINVAL"), // it would be on the host's network
	},
	"seccomp":  {skip("sandbox", "func filtersFor(", "return func() ([][]byte, error) { return nil, nil }")},
	"Landlock": {skip("sandbox/internal/resident", "func restrictPaths(", "return nil")},
	"cgroup": {
		skip("sandbox", "func planCgroups(", "return cgroupPlan{}"),
		skip("sandbox/internal/resident", "func lowerLimit(", "if resource == unix.RLIMIT_NPROC { return nil }"), // which stands in for it
	},
	"init's guard": {swap("sandbox/internal/resident", "unix.PR_SET_DUMPABLE, 0,", "unix.PR_SET_DUMPABLE, map[bool]uintptr{true: 1}[OFF],")},
}

// A column is a sandbox with some layers off, and some more keys of its agent.
type column struct {
	heading, keys string
	off           []string
}

var columns = []column{
	{"No policy", "", nil},
	{"No namespaces", "", []string{"namespaces"}},
	{"No seccomp", "", []string{"seccomp"}},
	{"No Landlock", "", []string{"Landlock"}},
	{"No cgroup", "", []string{"cgroup"}},
	{"No namespaces or Landlock", "", []string{"namespaces", "Landlock"}},
	{"`debug`", "debug = true\n", nil},
	{"`debug`, no guard of init", "debug = true\n", []string{"init's guard"}},
}

const through = "**through**"

// An outcome is how one attempt ended.
type outcome struct{ attempt, answer string }

// try makes every attempt with a policy that allows it all.
func (c column) try(t *testing.T, binary string) (outcomes []outcome) {
	in := harness.New(t)
	in.Binary = binary
	isolation.InstallProbe(t, in)
	in.Configure(isolation.Agent + c.keys + "limits = { memory = '96MiB', pids = 48, timeout = '1m' }\n")
	attempts := isolation.Attempts(t, in)
	answers := isolation.Try(t, in, isolation.Operations(attempts)...)
	for _, a := range attempts {
		if answers[a.Allowed] != "ok" {
			t.Errorf("%s: got %s, want it allowed", a.Allowed, answers[a.Allowed])
		}
		if answers[a.Denied] == "ok" {
			answers[a.Denied] = through
		}
		outcomes = append(outcomes, outcome{a.Name, answers[a.Denied]})
	}
	ended := func(r harness.Result) string {
		if r.Status == "exited" && r.ExitCode == 0 && r.Stdout == "ok\n" {
			return through
		}
		return "stopped"
	}
	outcomes = append(outcomes,
		outcome{"take 128 MiB", ended(isolation.Exec(in, "hog 128"))},
		outcome{"start 100 processes", ended(isolation.Exec(in, "spawn 100"))})

	in.Write("env.toml", "version = 1\nrule = [{ id = \"env\", program = \"env\", decision = \"allow\" }]\n")
	in.Configure("[agents.default]\npolicy = \"env.toml\"\n" + c.keys)
	return append(outcomes, outcome{"start an unlisted program", ended(in.Exec("-c", "env echo ok"))})
}

func TestThePolicyAloneStopsTheProbe(t *testing.T) {
	programs(t)
	in := harness.New(t)
	isolation.InstallProbe(t, in)
	in.Configure(isolation.Agent)
	isolation.Exec(in, "call getpid").Want(t, "ok\n")
	in.Configure(strings.Replace(isolation.Agent, "$DIR/allow-all.toml", "inspect", 1))
	if r := isolation.Exec(in, "call getpid"); r.Status != "denied" {
		t.Errorf("under inspect: %+v", r)
	}
}

func TestTheTableOfAttempts(t *testing.T) {
	if os.Getuid() != 0 || runtime.GOARCH != "amd64" || landlock.ABI() < 6 {
		harness.Missing(t, "what the table was made with: root, amd64 and Linux 6.12 or later")
	}
	programs(t)
	// This is all that a sandbox with no namespaces is shown of the host's files. It is
	// not in /tmp, where Landlock lets a command write.
	folder, err := os.MkdirTemp("/var/tmp", "sv-")
	harness.Check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	harness.Check(t, os.Chmod(folder, 0o755))
	t.Setenv("TMPDIR", folder)

	var whole []outcome
	t.Run("released", func(t *testing.T) { whole = columns[0].try(t, harness.Binary(t)) })
	got := table{{"Attempt"}}
	for _, o := range whole {
		got = append(got, []string{o.attempt})
	}
	for n, c := range columns {
		var now []outcome
		t.Run(c.heading, func(t *testing.T) { now = c.try(t, weakened(t, "supervisor", folder, c.off...)) })
		if len(now) != len(whole) || n == 0 && !slices.Equal(now, whole) {
			t.Fatalf("%s gives\n%v\nand the released binary\n%v", c.heading, now, whole)
		}
		got[0] = append(got[0], c.heading)
		for i, o := range now {
			if n > 0 && o == whole[i] {
				o.answer = ""
			}
			got[i+1] = append(got[i+1], o.answer)
		}
	}
	got.wantDocumented(t)
}
