package chat

import (
	"context"

	"agent-supervisor/agent"
	"agent-supervisor/internal/gateway/tools"
)

// complete answers a plain task. With no instructions to leak, it needs no guard.
func (req request) complete(ctx context.Context) (agent.Result, error) {
	kit := tools.Kit{Monitor: req.monitor, Pass: req.pass, Agent: req.brief.Agent, Notify: func(string) {}}
	loop := req.newAgent(kit)
	loop.Tools, loop.Instructions = nil, ""
	return loop.Run(ctx, agent.Task{
		Text: req.Text, History: clientHistory(req.History), OnText: req.say, OnModelCall: req.report(ctx),
		OnUnknownTool: func(call agent.Call) error { return kit.RecordUnknown(ctx, call.Name, call.Arguments) },
	})
}
