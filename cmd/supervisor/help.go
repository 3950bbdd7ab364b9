package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// jobs are the headings of the main help.
var jobs = []struct {
	title string
	verbs []string
}{
	{"Run things", []string{"ask", "exec", "run", "mcp"}},
	{"Look after what runs", []string{"ps", "attach", "logs", "kill", "forward", "cp", "session", "workspace"}},
	{"Decide what may happen", []string{"approvals", "grants", "policy", "pairing", "memory"}},
	{"Find out what happened", []string{"audit", "console", "status", "channels"}},
	{"Set up and maintain", []string{"init", "doctor", "serve", "reload", "backup", "restore"}},
}

func groupByJob(root *cobra.Command) {
	for _, job := range jobs {
		root.AddGroup(&cobra.Group{ID: job.title, Title: job.title + ":"})
		for _, verb := range root.Commands() {
			if slices.Contains(job.verbs, verb.Name()) {
				verb.GroupID = job.title
			}
		}
	}
}

// firstExamples takes a line from each verb that has any.
func firstExamples(verbs []*cobra.Command) string {
	var lines []string
	for _, verb := range verbs {
		if line, _, _ := strings.Cut(verb.Example, "\n"); line != "" {
			lines = append(lines, line)
		}
	}
	return strings.Join(lines, "\n")
}
