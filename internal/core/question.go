package core

import (
	"context"
	"fmt"

	"agent-supervisor/audit"
	"agent-supervisor/internal/core/approval"
)

// ask puts a request to the attempt's approver, between a record of the wait and
// one of its end. Neither has a layer: a no counts once, as the declined record.
func (a *attempt) ask(ctx context.Context, request approval.Request) (approval.Answer, error) {
	if !approval.Waits(a.approver) {
		return a.approver.Approve(ctx, request), nil
	}
	r := a.record
	r.Event, r.Status = audit.EventApproval, "waiting"
	if err := a.p.Record(a.caller, r); err != nil {
		return approval.Answer{}, err
	}
	answer := a.approver.Approve(ctx, request)

	r.Status, r.Approver, r.Reason = answer.Status(), answer.By, answer.Reason
	r.Stages, r.Programs, r.Detail = nil, nil, map[string]string{}
	if answer.Via != "" {
		r.Detail["via"] = string(answer.Via)
	}
	if answer.Choice == approval.Always {
		r.Detail["scope"] = "session"
	}
	// The started or declined record takes this one to the disk with it.
	if err := a.p.options.Log.AppendUnsynced(a.caller.Stamp(r)); err != nil {
		return approval.Answer{}, fmt.Errorf("cannot write the audit log, so nothing was done: %w", err)
	}
	return answer, nil
}
