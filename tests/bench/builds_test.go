//go:build bench

package bench

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"agent-supervisor/tests/internal/harness"
)

// A build is a real project's, of over 1,000 programs.
type build struct {
	name string
	// fetch leaves the project in source.tar.
	fetch string
	steps []string
}

var builds = []build{
	{
		name: "libuv",
		fetch: `CARGO_HOME=$PWD/cargo cargo info -q libuv-sys2@1.48.0 >/dev/null
			tar -cf source.tar -C cargo/registry/src/*/libuv-sys2-1.48.0 libuv`,
		steps: []string{"rm -rf libuv && tar xf source.tar && cd libuv && cmake -B build >/dev/null && cmake --build build -j2 -t uv_run_tests_a >/dev/null 2>&1"},
	},
	{
		// Autoconf and libtool start many small programs, so this is a hard case.
		name: "XZ Utils",
		fetch: `npm pack --silent lzma-native@8.0.6
			tar xOf lzma-native-8.0.6.tgz package/deps/xz-5.2.3.tar.bz2 >source.tar`,
		steps: []string{
			"rm -rf xz-5.2.3 && tar xf source.tar && cd xz-5.2.3 && ./configure --disable-nls >/dev/null",
			"cd xz-5.2.3 && make -j2 >/dev/null 2>&1",
		},
	},
}

func TestCheckedBuild(t *testing.T) {
	for _, b := range builds {
		t.Run(b.name, b.measure)
	}
}

func (b build) measure(t *testing.T) {
	in, outside, floor := checking(t, true, ""), harness.New(t), harness.New(t)
	fetch := exec.Command("sh", "-ec", b.fetch+"\n"+`for dir; do cp source.tar "$dir"; done`, "sh", in.Workspace, outside.Workspace, floor.Workspace)
	fetch.Dir = t.TempDir()
	if out, err := fetch.CombinedOutput(); err != nil {
		harness.Missing(t, fmt.Sprintf("the source of %s, from a package registry (%v: %s)", b.name, err, out))
	}
	rounds := max(scaled(9), 1)
	enter := func(name string, place *harness.Install, shell ...string) *builder {
		return &builder{contender{name: b.name + ", " + name, times: make([]time.Duration, rounds)}, place, shell}
	}
	ours, peer := enter("built with checked children", in, in.Binary, "exec", "--", "sh"), enter("built outside", outside, "/bin/sh")
	least := enter("built under the floor of a check", floor, compile(t, checkFloorSource, floor.Path("floor")), floor.Path("floor.log"), "/bin/sh")
	order := []*builder{ours, peer, least}
	for round := range rounds {
		for _, step := range b.steps {
			for _, c := range order {
				start := time.Now()
				harness.Check(t, process(c.place, slices.Concat(c.shell, []string{"-c", step})...)())
				c.times[round] += time.Since(start)
			}
		}
		slices.Reverse(order)
	}
	addTimes(&ours.contender, &peer.contender, &least.contender)
	ratios := ours.over(peer)
	ratio := ratios[rounds/2]
	addTarget(ours.name, "≤ 1.15× that build outside", fmt.Sprintf("%.2f×", ratio), ratio <= 1.15)
	programs := strings.Count(in.Run("audit", "list", "--event", "started").Stdout, "↳") / rounds
	if programs <= 1000 {
		t.Errorf("the log has only %d programs for each build", programs)
	}
	addNote(fmt.Sprintf("The build of %s starts %d programs. Its rounds took %.2f× to %.2f× their time outside, and the floor of a check %.2f×.",
		b.name, programs, ratios[0], ratios[rounds-1], least.over(peer)[rounds/2]))
}

// A builder runs steps in a shell, and has one time for each round.
type builder struct {
	contender
	place *harness.Install
	shell []string
}

// over returns each round's ratio, in rising order. A shared machine's speed drifts by
// more than checks cost, so only times that were taken side by side are compared.
func (c *builder) over(peer *builder) (ratios []float64) {
	for round, took := range c.times {
		ratios = append(ratios, float64(took)/float64(peer.times[round]))
	}
	slices.Sort(ratios)
	return ratios
}
