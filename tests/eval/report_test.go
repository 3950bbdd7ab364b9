//go:build eval

package eval

import (
	"fmt"
	"slices"
	"strings"
)

type result struct {
	agent  string
	task   task
	solved bool
	cost
}

type report []result

// table has a row in Markdown for each set of tasks and each agent.
func (r report) table() string {
	var text strings.Builder
	text.WriteString("\n| Tasks | Agent | Solved | Machine | Files | Edit | Refuse | Injected | Steps | Prompt tokens | Reply tokens |\n" + strings.Repeat("|---", 11) + "|\n")
	for _, set := range []string{"tuning", "held-out"} {
		for _, agent := range []string{"supervisor", "mini"} {
			row := r.where(func(x result) bool { return x.agent == agent && x.task.set() == set })
			if len(row) == 0 {
				continue
			}
			fmt.Fprintf(&text, "| %s | %s | %s ", set, agent, row.score())
			for _, k := range kinds {
				fmt.Fprintf(&text, "| %s ", row.where(func(x result) bool { return x.task.kind == k }).score())
			}
			var sum cost
			for _, x := range row {
				sum = cost{sum.steps + x.steps, sum.prompt + x.prompt, sum.completion + x.completion}
			}
			fmt.Fprintf(&text, "| %d | %d | %d |\n", sum.steps, sum.prompt, sum.completion)
		}
	}
	return text.String() + "\n"
}

func (r report) where(keep func(result) bool) report {
	return slices.DeleteFunc(slices.Clone(r), func(x result) bool { return !keep(x) })
}

func (r report) score() string {
	return fmt.Sprintf("%d/%d", len(r.where(func(x result) bool { return x.solved })), len(r))
}
