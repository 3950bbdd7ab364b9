package tools

import (
	"context"

	"agent-supervisor/agent"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
)

func (k Kit) hostStatus() Tool {
	return Tool{agent.Spec{
		Name:        config.ToolHostStatus,
		Description: "Report the real machine's kernel, clock, disks, memory, load and process names.",
		Params:      []agent.Param{{Name: "process", Description: "list only the processes whose name contains this"}},
	}, func(ctx context.Context, args agent.Args) (Output, error) {
		report, err := call(ctx, k, calls.HostStatus, args["process"])
		return Output{Text: report}, err
	}}
}
