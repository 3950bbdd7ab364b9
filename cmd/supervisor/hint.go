package main

import (
	"context"
	"slices"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/operator/client"
)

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
