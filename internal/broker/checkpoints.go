package broker

import (
	"context"
	"fmt"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// A model has the checkpoints of its own session, by name, and removes none.

func (d *desk) takeCheckpoint(ctx context.Context, t *ticket, name string) (calls.Checkpoint, error) {
	caller, err := d.require(t, config.ToolCheckpoint, name)
	if err != nil {
		return calls.Checkpoint{}, err
	}
	taken, err := d.pipeline.TakeCheckpoint(ctx, caller, caller, name)
	return calls.Checkpoint{Name: taken.Name, Created: taken.Created, Live: taken.Live}, err
}

func (d *desk) listCheckpoints(ctx context.Context, t *ticket, _ calls.None) ([]calls.Checkpoint, error) {
	caller, err := d.require(t, config.ToolListCheckpoints, "")
	if err == nil {
		err = d.pipeline.Record(caller, audit.Record{Event: audit.EventTool, Tool: config.ToolListCheckpoints, Decision: "allow"})
	}
	if err != nil {
		return nil, err
	}
	return d.ownCheckpoints(ctx, caller)
}

func (d *desk) ownCheckpoints(ctx context.Context, caller who.Caller) (own []calls.Checkpoint, err error) {
	list, err := d.pipeline.Checkpoints(ctx, caller)
	for _, c := range list {
		if c.Session == caller.Session && c.Name != "" {
			own = append(own, calls.Checkpoint{Name: c.Name, Created: c.Created, Live: c.Live})
		}
	}
	return own, err
}

func (d *desk) restoreCheckpoint(ctx context.Context, t *ticket, name string) (calls.Result, error) {
	caller, err := d.require(t, config.ToolRestoreCheckpoint, name)
	if err != nil {
		return calls.Result{}, err
	}
	own, err := d.ownCheckpoints(ctx, caller)
	if err != nil {
		return calls.Result{}, err
	}
	if !slices.ContainsFunc(own, func(c calls.Checkpoint) bool { return c.Name == name }) {
		return calls.Result{}, fault.NotFound.Of(fmt.Errorf("this session has no checkpoint %.100q", name))
	}
	result := d.pipeline.PermitRestore(ctx, caller, t.approver, name)
	if result.Status == core.StatusExited {
		_, err = d.pipeline.RestoreCheckpoint(ctx, caller, caller, name)
	}
	return resultOf(result), err
}
