package tools

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"agent-supervisor/agent"
	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

const maxMemory = 1000 // characters

func (k Kit) remember() Tool {
	return Tool{agent.Spec{
		Name:        config.ToolRemember,
		Description: "Keep a short note for later conversations, when the user asks you to remember something.",
		Params:      []agent.Param{{Name: "text", Description: "the note", Required: true}},
	}, k.addMemory}
}

func (k Kit) addMemory(ctx context.Context, args agent.Args) (Output, error) {
	// One line, so that a note cannot pose as another part of the prompt.
	text := strings.Join(strings.Fields(args["text"]), " ")
	if text == "" || utf8.RuneCountInString(text) > maxMemory {
		return failure(fmt.Sprintf("a note has 1 to %d characters", maxMemory)), nil
	}
	memory := store.Memory{Agent: k.Caller.Agent, Text: text, State: store.Quarantined, Channel: k.Caller.Channel, Sender: k.Caller.Sender}
	reply := "The note is in quarantine. It takes effect once the operator approves it."
	if k.Caller.Trust == who.HostTrust {
		memory.State, reply = store.Active, "Remembered."
	}
	record := audit.Record{Event: audit.EventMemory, Tool: config.ToolRemember, Status: string(memory.State), Excerpt: text}
	if err := k.Pipeline.Record(k.Caller, record); err != nil {
		return Output{}, err
	}
	err := k.Store.AddMemory(ctx, memory)
	if errors.Is(err, store.ErrMemoryFull) {
		k.notify(err.Error())
		record.Event, record.Status, record.Decision, record.Layer, record.Reason = audit.EventDenied, "", "deny", audit.LayerLimit, err.Error()
		return failure(err.Error()), k.Pipeline.Record(k.Caller, record)
	}
	if err != nil {
		return Output{}, err
	}
	return Output{Text: reply}, nil
}
