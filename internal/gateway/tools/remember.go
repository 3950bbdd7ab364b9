package tools

import (
	"context"

	"agent-supervisor/agent"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
)

func (k Kit) remember() Tool {
	return Tool{agent.Spec{
		Name:        config.ToolRemember,
		Description: "Keep a short note for later conversations, when the user asks you to remember something.",
		Params:      []agent.Param{{Name: "text", Description: "the note", Required: true}},
	}, k.addMemory}
}

func (k Kit) addMemory(ctx context.Context, args agent.Args) (Output, error) {
	active, err := call(ctx, k, calls.Remember, args["text"])
	switch kind := fault.KindOf(err); {
	case kind == fault.TooLarge:
		k.notify(err.Error())
		return failure(err.Error()), nil
	case kind == fault.Invalid:
		return failure(err.Error()), nil
	case err != nil:
		return Output{}, err
	case active:
		return Output{Text: "Remembered."}, nil
	}
	return Output{Text: "The note is in quarantine. It takes effect once the operator approves it."}, nil
}
