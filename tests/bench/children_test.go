//go:build bench

package bench

import (
	"fmt"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// checking makes a served installation whose policy checks children, or not.
func checking(t *testing.T, checked bool, keys string) *harness.Install {
	in := harness.New(t)
	agent := harness.DefaultAgent
	if checked {
		agent = strings.Replace(agent, "$DIR/allow-all.toml", "coding-agent", 1)
	}
	in.Configure(keys + "require = [\"landlock\", \"cgroup\"]\n" + agent + "access = \"staged\"\nlimits = { timeout = \"20m\", memory = \"2GiB\" }\n")
	in.Serve()
	return in
}

func TestCheck(t *testing.T) {
	const execs = 200
	script := fmt.Sprintf("i=0; while [ $((i += 1)) -le %d ]; do /usr/bin/true || exit; done", execs)
	loop := func(name string, in *harness.Install) *contender {
		return timed(t, fmt.Sprintf("%d children of a shell, %s", execs, name), process(in, in.Binary, "exec", "--", "sh", "-c", script))
	}
	checked, unchecked := loop("checked", checking(t, true, "")), loop("unchecked", checking(t, false, ""))
	noDisk := loop("checked with the log in memory", checking(t, true, fmt.Sprintf("state_dir = %q\n", inMemory(t))))
	in := harness.New(t)
	bare := timed(t, "the same outside", process(in, "/bin/sh", "-c", script))
	least := timed(t, "the same outside, under the floor of a check",
		process(in, compile(t, checkFloorSource, in.Path("floor")), in.Path("floor.log"), "/bin/sh", "-c", script))
	race(30, checked, unchecked, noDisk, bare, least)
	cost := (checked.median() - unchecked.median()) / execs
	addTarget("checking a child, with its record", "≤ 0.5 ms", fmt.Sprintf("%.2f ms", cost), cost <= 0.5)
	addNote(fmt.Sprintf("With the log in memory, checking a child costs %.2f ms. The floor of a check, with its sync, is %.2f ms.",
		(noDisk.median()-unchecked.median())/execs, (least.median()-bare.median())/execs))
}
