package tools

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"agent-supervisor/agent"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
)

func (k Kit) checkpointTools() []Tool {
	name := []agent.Param{{Name: "name", Description: "the checkpoint's name", Required: true}}
	return []Tool{
		{agent.Spec{
			Name: config.ToolCheckpoint, Params: name,
			Description: "Keep a copy of your working folder's changes under a new name, before you try something that you may want to take back.",
		}, k.takeCheckpoint},
		{agent.Spec{Name: config.ToolListCheckpoints, Description: "List this session's checkpoints, newest first."}, k.listCheckpoints},
		{agent.Spec{
			Name: config.ToolRestoreCheckpoint, Params: name,
			Description: "Put your working folder back as a checkpoint has it. Every later change is lost, and so is /tmp.",
		}, k.restoreCheckpoint},
	}
}

func (k Kit) takeCheckpoint(ctx context.Context, args agent.Args) (Output, error) {
	taken, err := call(ctx, k, calls.TakeCheckpoint, args["name"])
	switch {
	case err != nil:
		return k.refused(err)
	case taken.Live:
		return Output{Text: "Saved. Processes were running, so its files may be from different moments."}, nil
	}
	return Output{Text: "Saved."}, nil
}

func (k Kit) listCheckpoints(ctx context.Context, _ agent.Args) (Output, error) {
	list, err := call(ctx, k, calls.ListCheckpoints, calls.None{})
	if err != nil {
		return Output{}, err
	}
	var page strings.Builder
	fmt.Fprintf(&page, "%d checkpoints", len(list))
	for i, c := range slices.Backward(list) {
		if page.Len() > k.pageSize() {
			fmt.Fprintf(&page, "\n[%d older]", i+1)
			break
		}
		fmt.Fprintf(&page, "\n%s (%s)", c.Name, c.Created.Format(time.RFC3339))
	}
	return Output{Text: page.String()}, nil
}

func (k Kit) restoreCheckpoint(ctx context.Context, args agent.Args) (Output, error) {
	result, err := call(ctx, k, calls.RestoreCheckpoint, args["name"])
	if err != nil {
		return k.refused(err)
	}
	if output, err := k.settle(result, config.ToolRestoreCheckpoint+" "+args["name"]); output.Failed {
		return output, err
	}
	return Output{Text: "Restored."}, nil
}

// refused tells the model of a failure that it can work around. Any other ends the task.
func (k Kit) refused(err error) (Output, error) {
	if !slices.Contains([]fault.Kind{fault.Invalid, fault.NotFound, fault.Conflict, fault.TooLarge}, fault.KindOf(err)) {
		return Output{}, err
	}
	k.notify(err.Error())
	cause, _ := fault.Split(err.Error()) // remedies are for people
	return failure(cause), nil
}
