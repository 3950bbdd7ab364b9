package core

import (
	"cmp"
	"context"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/who"
	"agent-supervisor/policy"
)

// PermitRestore holds a model's restore, which rewrites files, to the policy's write key.
// The Result is StatusExited if it may go ahead, and either answer is recorded.
func (p *Pipeline) PermitRestore(ctx context.Context, c who.Caller, approver approval.Approver, name string) Result {
	a := &attempt{p: p, approver: approver, decide: func(agent *config.Agent) (policy.Verdict, error) {
		verdict := policy.Verdict{Decision: agent.Policy.Write(), Rule: agent.Policy.Name() + "/write", Reason: "drops what the session has changed since that checkpoint"}
		if verdict.Decision == policy.Deny {
			verdict.Reason = "the policy's write key denies writing files"
		}
		return verdict, nil
	}}
	a.record = audit.Record{ID: newID(), Tool: config.ToolRestoreCheckpoint, Command: escape.Shell([]string{config.ToolRestoreCheckpoint, name})}
	var err error
	if a.session, a.caller, err = p.enter(c); err != nil {
		return a.fail(ctx, err)
	}
	defer p.leave(a.session)
	gen := p.current.Load()
	agent, verdict, err := a.verdict(gen)
	if result, refused := a.refusal(ctx, verdict, err); refused {
		return result
	}
	if verdict.Decision == policy.Ask {
		answer, err := a.approve(ctx, gen, agent)
		if a.record.Approver = answer.By; err != nil {
			return a.result(StatusError, err.Error())
		} else if answer.Choice == approval.No {
			result := a.refuse(StatusDeclined, audit.LayerApproval, cmp.Or(answer.Reason, "a person said no"))
			result.ByPerson = answer.By != ""
			return result
		}
		_, verdict, err = a.verdict(p.current.Load()) // it may have changed meanwhile
		if result, refused := a.refusal(ctx, verdict, err); refused {
			return result
		}
	}
	a.record.Event = audit.EventTool
	if err := p.Record(a.caller, a.record); err != nil {
		return a.result(StatusError, err.Error())
	}
	return a.result(StatusExited, "")
}
