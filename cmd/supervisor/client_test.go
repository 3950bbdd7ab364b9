package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"agent-supervisor/internal/cli"
)

// Whatever the small client understands, the full parser must read in the same way.
func FuzzClientArguments(f *testing.F) {
	for line, understood := range map[string]bool{
		"exec -c a":                           true,
		"exec -c -- -c --here":                true,
		"--config exec --json exec exec":      true,
		"--config= exec --agent exec -- -- a": true,
		"exec --session=a=b -y -i ls -i":      true,
		"exec --yes --stdin --command=":       true,
		"exec --here --preset --json  a":      true,
		"exec --preset a b":                   false,
		"exec --yes=false a":                  false,
		"exec -c=a":                           false,
		"exec -c a b":                         false,
		"exec -c":                             false,
		"exec --":                             false,
		"exec -h a":                           false,
		"-- exec a":                           false,
		"-y exec a":                           false,
		"--config exec":                       false,
	} {
		if _, ok := cli.ParseExec(strings.Split(line, " ")); ok != understood {
			f.Errorf("%q: understood is %v", line, ok)
		}
		f.Add(line)
	}
	f.Fuzz(func(t *testing.T, line string) {
		args := strings.Split(line, " ")
		got, ok := cli.ParseExec(args)
		if !ok {
			return
		}
		cmd, rest, err := newRootCommand(&app{}).Find(args)
		if err == nil {
			err = cmd.ParseFlags(rest)
		}
		if err != nil || cmd.Name() != "exec" {
			t.Fatalf("the full parser finds %s: %v", cmd.Name(), err)
		}
		values := map[string]string{
			"config": got.Config, "agent": got.Agent, "session": got.Session, "preset": got.Preset,
			"json": fmt.Sprint(got.JSON), "here": fmt.Sprint(got.Here), "yes": fmt.Sprint(got.Yes), "stdin": fmt.Sprint(got.Stdin),
		}
		if got.Line != nil {
			values["command"] = *got.Line
		}
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if values[flag.Name] != flag.Value.String() {
				t.Errorf("--%s is %q, and %q in the client", flag.Name, flag.Value, values[flag.Name])
			}
		})
		if cmd.Flags().Changed("command") != (got.Line != nil) || !slices.Equal(cmd.Flags().Args(), got.Argv) {
			t.Errorf("the words are %q, and in the client %+v", cmd.Flags().Args(), got)
		}
	})
}
