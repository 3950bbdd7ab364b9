package broker

import (
	"context"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
)

func (d *desk) editFile(ctx context.Context, t *ticket, edit core.Edit) (calls.Result, error) {
	caller, err := d.require(t, config.ToolEditFile, edit.Path)
	if err != nil {
		return calls.Result{}, err
	}
	return resultOf(d.pipeline.EditFile(ctx, caller, t.approver, edit)), nil
}

func (d *desk) searchFiles(ctx context.Context, t *ticket, search core.Search) (calls.Found, error) {
	caller, err := d.require(t, config.ToolSearchFiles, search.Path)
	if err != nil {
		return calls.Found{}, err
	}
	found, result := d.pipeline.SearchFiles(ctx, caller, search)
	return calls.Found{Result: resultOf(result), Found: found}, nil
}
