package main

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
	"agent-supervisor/policy"
)

func init() { verbs = append(verbs, newPolicyCommand) }

func newPolicyCommand(a *app) *cobra.Command {
	return group("policy", "See what a policy decides, check it, and review changes",
		newExplainCommand(a), newCheckCommand(a), newShowCommand(a), newReviewCommand(a), newSuggestCommand(a), newImportCommand(a),
		newPolicyHistoryCommand(a), newProposalsCommand(a), newSettleProposalCommand(a, "accept", "Put the change that waits in force"),
		newSettleProposalCommand(a, "reject", "Turn down the change that waits"))
}

// readingOnly is withClient for a verb that changes no state.
func (a *app) readingOnly(run func(*cobra.Command, *client.Client, []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		a.readOnly = true
		return a.withClient(run)(cmd, args)
	}
}

func newExplainCommand(a *app) *cobra.Command {
	var request operator.ExplainRequest
	cmd := &cobra.Command{
		Use:   "explain [flags] (-c LINE | -- ARGV...)",
		Short: "Show the decision on a command without running it",
		Long: `Show what the policy in force decides about a command, and by which rule. Nothing
is run or recorded, and the exit code is 0 whatever the decision.

With --json it prints one object: decision, stages, rule, reason and programs.
For a line that needs a shell, steps has the decision on each of stages.`,
		Example: `  supervisor policy explain -c 'tail -f log'
  supervisor policy explain --json --agent builder -- make test`,
	}
	addCommandTargetFlags(cmd, &request.Target)
	command := addCommandFlag(cmd)
	cmd.RunE = a.withClient(func(cmd *cobra.Command, c *client.Client, args []string) (err error) {
		if request.Command, err = command(args); err != nil {
			return err
		}
		explanation, err := client.Post[operator.Explanation](cmd.Context(), c, "/v1/policy/explain", request)
		if err != nil {
			return err
		}
		defer warnWaiting(explanation.Waiting)
		if a.json {
			return printJSON(explanation)
		}
		return printExplanation(explanation)
	})
	return cmd
}

func printExplanation(e operator.Explanation) error {
	var text strings.Builder
	line := func(label, escaped string) {
		if escaped != "" {
			fmt.Fprintf(&text, "%-10s%s\n", label, escaped)
		}
	}
	line("decision", e.Decision.String())
	for i, argv := range e.Stages {
		line("command", escape.Shell(argv))
		if i < len(e.Steps) {
			line("", escape.Line(describeStep(e.Steps[i])))
		} else if e.Decision != policy.Deny {
			line("program", escape.Line(cmp.Or(e.Programs[i], "not installed")))
		}
	}
	line("rule", escape.Line(e.Rule))
	line("reason", escape.Text(e.Reason))
	_, err := fmt.Print(text.String())
	return err
}

func describeStep(step policy.Step) string {
	switch {
	case step.Decision != policy.Deny && step.Rule == "":
		return step.Reason
	case step.Rule == "":
		return "deny: " + step.Reason
	case step.Open && step.Decision != policy.Deny:
		return fmt.Sprintf("%v by rule %s, and checked again when its words are known", step.Decision, step.Rule)
	}
	return fmt.Sprintf("%v by rule %s", step.Decision, step.Rule)
}

func warnWaiting(waiting *api.Waiting) {
	if waiting != nil {
		warn(fault.Join(waiting.Summary, "read it with: supervisor policy proposals; then: "+waiting.Command))
	}
}

func newShowCommand(a *app) *cobra.Command {
	var agent string
	cmd := &cobra.Command{
		Use:     "show [HASH]",
		Example: "  supervisor policy show\n  supervisor policy show fea5a8295f53",
		Short:   "List the rules in force, or print those that a record names",
		Long: `List an agent's settings and rules. With --json it prints one rule a line.

With the HASH of a record's policy, or six or more of its first digits, print the text
of the rules as they were then. With --json that is one object: id and text.`,
		Args: cobra.MaximumNArgs(1),
		RunE: a.readingOnly(func(cmd *cobra.Command, c *client.Client, args []string) error {
			if len(args) > 0 {
				return a.showPastPolicy(cmd, c, args[0])
			}
			p, err := client.Get[operator.PolicyInForce](cmd.Context(), c, "/v1/policy?agent="+url.QueryEscape(agent))
			if err != nil {
				return err
			}
			defer warnWaiting(p.Waiting)
			if a.json {
				return printEach(p.Rules)
			}
			if p.UnlistedChildren != "" {
				p.Children += fmt.Sprintf(", unlisted_children = %s, shell = %v", p.UnlistedChildren, p.Shell)
			}
			fmt.Printf("agent %s, policy %s: pipelines = %v, globs = %v, children = %s, write = %v\n\n",
				escape.Line(p.Agent), escape.Line(p.Policy), p.Pipelines, p.Globs, escape.Line(p.Children), p.Write)
			rows := [][]string{{"RULE", "DECISION", "COMMAND"}}
			for _, rule := range p.Rules {
				rows = append(rows, []string{rule.ID, rule.Decision.String(), synopsis(rule)})
			}
			if err := printTable(rows); err != nil {
				return err
			}
			_, err = fmt.Println("\nThe strictest rule that matches wins. Any other command is denied.")
			return err
		}),
	}
	addAgentFlag(cmd, &agent)
	return cmd
}

func addAgentFlag(cmd *cobra.Command, agent *string) {
	cmd.Flags().StringVar(agent, "agent", "", "the agent's `NAME` (default \"default\")")
}

func printEach[T any](items []T) error {
	for _, item := range items {
		if err := printJSON(item); err != nil {
			return err
		}
	}
	return nil
}

func synopsis(rule policy.Rule) string {
	words := []string{rule.Program}
	for _, alternatives := range rule.Args {
		words = append(words, strings.Join(alternatives, "|"))
	}
	if !rule.Exact && len(rule.Options) == 0 {
		words = append(words, "…")
	}
	if len(rule.Options) > 0 {
		words = append(words, "with", strings.Join(rule.Options, "|"))
	}
	if len(rule.DenyOptions) > 0 {
		words = append(words, "never with", strings.Join(rule.DenyOptions, "|"))
	}
	for _, args := range rule.Except {
		words = append(words, "(except "+strings.Join(slices.Concat(words[:1], args), " ")+")")
	}
	return strings.Join(words, " ")
}
