package tests

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

// The tutorial's commands run in one shell. Each must succeed, and print the lines that follow it.
func TestTutorial(t *testing.T) {
	page, err := os.ReadFile("../docs/tutorial.md")
	harness.Check(t, err)
	const mark = "=== next\n"
	var steps [][]string
	script := "exec 2>&1; set -e; supervisor() { \"$0\" \"$@\"; }\n"
	for _, block := range regexp.MustCompile("(?s)```console(\n.*?)\n```").FindAllStringSubmatch(string(page), -1) {
		for _, step := range strings.Split(block[1], "\n$ ")[1:] {
			lines := strings.Split(step, "\n")
			steps = append(steps, lines)
			script += fmt.Sprintf("%s\nprintf %q\n", lines[0], mark)
		}
	}
	if len(steps) == 0 {
		t.Fatal("the tutorial has no commands")
	}
	harness.EachUser(t, func(t *testing.T, in *harness.Install) {
		cmd := in.Command()
		cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-c", script, in.Binary}
		cmd.Env = slices.DeleteFunc(slices.Clone(in.Env), func(pair string) bool { return strings.HasPrefix(pair, "SUPERVISOR_CONFIG=") })
		outputs := strings.Split(in.StartCommand(cmd).Wait().WantCode(t, 0).Stdout, mark)
		for i, step := range steps {
			harness.WantAll(t, outputs[i], step[1:]...)
		}
	})
}
