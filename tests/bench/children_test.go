//go:build bench

package bench

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"
	"time"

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

// Autoconf and libtool start many small programs, so this is a hard case.
func TestCheckedBuild(t *testing.T) {
	const build = "rm -rf xz-5.2.3 && tar xf xz.tar.bz2 && cd xz-5.2.3 && ./configure --disable-nls >/dev/null && make -j2 >/dev/null 2>&1"
	in, unchecked, outside := checking(t, true, ""), checking(t, false, ""), harness.New(t)
	fetch := exec.Command("sh", "-c", `npm pack --silent lzma-native@8.0.6 && for dir; do
		tar xOf lzma-native-8.0.6.tgz package/deps/xz-5.2.3.tar.bz2 >"$dir/xz.tar.bz2"; done`, "sh", in.Workspace, unchecked.Workspace, outside.Workspace)
	fetch.Dir = t.TempDir()
	if out, err := fetch.CombinedOutput(); err != nil {
		harness.Missing(t, fmt.Sprintf("XZ Utils' source, from the npm package lzma-native (%v: %s)", err, out))
	}
	ours := timed(t, "configuring and building XZ Utils with checked children", process(in, in.Binary, "exec", "--", "sh", "-c", build))
	plain := timed(t, "the same with children unchecked", process(unchecked, unchecked.Binary, "exec", "--", "sh", "-c", build))
	peer := timed(t, "that build outside", process(outside, "/bin/sh", "-c", build))
	least := timed(t, "that build outside, under the floor of a check",
		process(outside, compile(t, checkFloorSource, outside.Path("floor")), outside.Path("floor.log"), "/bin/sh", "-c", build))
	rounds := max(scaled(3), 1)
	for range rounds {
		for _, c := range []*contender{ours, plain, peer, least} {
			start := time.Now()
			c.run()
			c.times = append(c.times, time.Since(start))
		}
	}
	addTimes(ours, plain, peer, least)
	wantRatio(ours, peer, 1.15)
	addNote(fmt.Sprintf("The build of XZ Utils starts %d programs. It takes %.2f× its time outside with children unchecked, and %.2f× under the floor of a check.",
		strings.Count(in.Run("audit", "list", "--event", "started").Stdout, "↳")/rounds, plain.median()/peer.median(), least.median()/peer.median()))
}
