package main

import (
	"context"
	"regexp"
	"slices"

	"github.com/spf13/cobra"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

// inSameSession adds the flags by which a workspace verb chose its session to
// each such verb in its remedy. Typed without them, a suggested discard would
// drop another stage.
func inSameSession(cmd *cobra.Command, message string) string {
	cause, remedy := fault.Split(message)
	if remedy == "" || !cmd.HasParent() || cmd.Parent().Name() != "workspace" {
		return message
	}
	given := func(name string) string {
		switch flag := cmd.Flags().Lookup(name); {
		case flag == nil || flag.Value.String() == flag.DefValue:
			return ""
		case flag.NoOptDefVal != "":
			return " --" + name
		default:
			return " " + escape.Shell([]string{"--" + name, flag.Value.String()})
		}
	}
	verb := regexp.MustCompile(`(supervisor workspace [a-z]+)( --session)?`)
	return fault.Join(cause, verb.ReplaceAllStringFunc(remedy, func(found string) string {
		parts := verb.FindStringSubmatch(found)
		if parts[2] == "" {
			parts[2] = given("session")
		}
		return parts[1] + given("here") + given("agent") + parts[2]
	}))
}

// pointToOtherStages follows an empty diff for which no session was chosen, as
// when --here is forgotten.
func pointToOtherStages(ctx context.Context, c *client.Client, request operator.WorkspaceRequest) {
	if request.Here != nil || request.Agent != "" || request.Session != "" || len(request.Paths) > 0 {
		return
	}
	status, err := client.Get[operator.Status](ctx, c, "/v1/status")
	if err == nil && slices.ContainsFunc(status.Waiting, func(w api.Waiting) bool { return w.Kind == "workspace" }) {
		warn(fault.Join("other sessions have staged changes", "add --here for the current folder's, or list them all with: supervisor status"))
	}
}
