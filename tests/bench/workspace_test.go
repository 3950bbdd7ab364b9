//go:build bench

package bench

import (
	"fmt"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func staged(t *testing.T) *harness.Install {
	in := harness.New(t)
	in.Configure("require = [\"landlock\", \"cgroup\"]\n" + harness.DefaultAgent + "access = \"staged\"\nlimits = { timeout = \"5m\" }\n")
	return in
}

func TestBuild(t *testing.T) {
	in, outside := staged(t), harness.New(t)
	for _, project := range []*harness.Install{in, outside} {
		project.Write("workspace/Makefile", "CFLAGS = -O2\nlib.a: $(patsubst %.c,%.o,$(wildcard *.c))\n\tar rc $@ $^\n")
		for i := range 20 {
			source := "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\n"
			for j := range 10 {
				source += fmt.Sprintf("int f%d_%d(char *s) { int n = 0; while (*s) n = n * %[2]d + printf(\"%%zu\", strlen(s++)); return n; }\n", i, j)
			}
			project.Write(fmt.Sprintf("workspace/%d.c", i), source)
		}
	}
	in.Serve()
	build := timed(t, "a C build of 20 files in a staged workspace", process(in, in.Binary, "exec", "-c", "make -B"))
	peer := timed(t, "the same build outside", process(outside, harness.NeedProgram(t, "make"), "-B"))
	race(10, build, peer)
	wantRatio(build, peer, 1.10)
}

func TestDiff(t *testing.T) {
	diff := func(files, changed int) *contender {
		in := staged(t)
		for i := range files {
			in.Write(fmt.Sprintf("workspace/%d/%d", i/100, i), "old\n")
		}
		in.Serve()
		in.Exec("--", "sh", "-c", fmt.Sprintf("for i in $(seq %d); do echo new >>$((i / 100))/$i; done", changed)).Want(t, "")
		if out := in.Run("workspace", "diff").Stdout; !strings.Contains(out, fmt.Sprint(changed, " changed")) {
			t.Fatal(out)
		}
		return timed(t, fmt.Sprintf("`workspace diff` of %d files among %d", changed, files), process(in, in.Binary, "workspace", "diff"))
	}
	small, large, more := diff(100, 10), diff(scaled(100_000), 10), diff(scaled(100_000), 1000)
	race(50, small, large, more)
	wantRatio(large, small, 1.5)
}

func TestCheckpoint(t *testing.T) {
	checkpoint := func(files int) *contender {
		in := staged(t)
		for i := range files {
			in.Write(fmt.Sprintf("workspace/%d/%d", i/100, i), "old\n")
		}
		in.Serve()
		in.Exec("--", "sh", "-c", "for i in $(seq 0 99); do echo new >>0/$i; done").Want(t, "")
		taken := 0
		return timed(t, fmt.Sprintf("`workspace checkpoint` of 100 files among %d", files), func() error {
			taken++
			return process(in, in.Binary, "workspace", "checkpoint", fmt.Sprint(taken))()
		})
	}
	small, large := checkpoint(100), checkpoint(scaled(100_000))
	race(50, small, large)
	wantRatio(large, small, 1.5)
}
