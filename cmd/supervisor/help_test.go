package main

import (
	"strings"
	"testing"

	"github.com/google/shlex"
	"github.com/spf13/cobra"
)

func TestEachVerbHasAJobAndAnExample(t *testing.T) {
	for _, verb := range newRootCommand(&app{}).Commands() {
		if !verb.Hidden && (verb.GroupID == "" || verb.Example == "") {
			t.Errorf("%s has the job %q and the example %q", verb.Name(), verb.GroupID, verb.Example)
		}
		for _, child := range verb.Commands() {
			if child.Example == "" {
				t.Errorf("%s has no example", child.CommandPath())
			}
		}
	}
}

func TestExamplesUseRealVerbsAndFlags(t *testing.T) {
	var lines []string
	var collect func(*cobra.Command)
	collect = func(cmd *cobra.Command) {
		lines = append(lines, strings.Split(cmd.Example, "\n")...)
		for _, child := range cmd.Commands() {
			collect(child)
		}
	}
	collect(newRootCommand(&app{}))
	checked := 0
	for _, line := range lines {
		line, ours := strings.CutPrefix(line, "  supervisor ")
		if !ours {
			continue
		}
		line, _, _ = strings.Cut(line, " >")
		line, _, _ = strings.Cut(line, " | ")
		words, err := shlex.Split(line)
		if err != nil {
			t.Fatal(line, err)
		}
		verb, rest, err := newRootCommand(&app{}).Find(words)
		if err == nil {
			err = verb.ParseFlags(rest)
		}
		if err == nil {
			err = verb.ValidateArgs(verb.Flags().Args())
		}
		if checked++; err != nil || verb.HasSubCommands() {
			t.Errorf("%s: %v", line, err)
		}
	}
	if checked == 0 {
		t.Error("no example was found")
	}
}
