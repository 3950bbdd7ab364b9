package chat

import (
	"cmp"
	"context"
	"strings"

	"agent-supervisor/agent"
	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/gateway/tools"
	"agent-supervisor/internal/who"
)

// run gives one request to the model loop, with a guard on what it says.
func (c *Chat) run(ctx context.Context, req Request, history []agent.Message) (agent.Result, error) {
	settings, err := c.pipeline.Config().AgentOf(req.Caller)
	if err != nil {
		return agent.Result{}, err
	}
	kit := tools.Kit{
		Pipeline: c.pipeline, Store: c.store, Caller: req.Caller, Agent: settings, Approver: req.Approver,
		Notify: func(text string) {
			// A refusal quotes the model, so it is one more way out for a leak.
			guard := newLeakGuard(settings.Instructions, preamble, func(string) {})
			if guard.write(text); !guard.leaked {
				req.event(Notice, text)
			}
		},
	}
	loop, err := c.newAgent(ctx, req, kit)
	if err != nil {
		return agent.Result{}, err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	guard := newLeakGuard(settings.Instructions, preamble, req.say)
	result, err := loop.Run(ctx, agent.Task{
		Text: req.message(), History: history,
		OnText: func(text string) {
			if guard.write(text); guard.leaked {
				stop()
			}
		},
		OnEvent: func(e agent.Event) {
			if e.Kind == agent.Calling {
				guard.flush()
			}
			req.progress(e, settings.Model.Name)
		},
		OnUnknownTool: func(call agent.Call) error { return kit.RecordUnknown(call.Name, call.Arguments) },
	})
	if guard.flush(); !guard.leaked {
		return result, err
	}
	if guard.sent > 0 {
		req.say("\n\n")
	}
	req.say(Withheld)
	// The history gets the notice alone, or the next reply could quote the leak.
	result = agent.Result{Answer: Withheld, Messages: []agent.Message{result.Messages[0], {Role: agent.RoleAssistant, Text: Withheld}}}
	return result, c.pipeline.Record(req.Caller, audit.Record{
		Event: audit.EventWithheld, Decision: "deny", Layer: audit.LayerChannel, Rule: "instructions",
		Reason: "a reply that repeats the agent's instructions was withheld",
	})
}

func (c *Chat) newAgent(ctx context.Context, req Request, kit tools.Kit) (*agent.Agent, error) {
	settings, model := kit.Agent, kit.Agent.Model
	loop := &agent.Agent{
		Name: settings.Name, MaxSteps: settings.MaxSteps, MaxToolOutput: settings.MaxToolOutput,
		Model: agent.Model{
			URL: model.URL, Name: model.Name, Protocol: agent.Protocol(model.Protocol), MaxTokens: model.MaxTokens,
			Context: model.Context, Timeout: model.Timeout.Duration, ReasoningEffort: model.ReasoningEffort,
		},
	}
	for _, tool := range kit.Tools(req.Tools) {
		loop.Tools = append(loop.Tools, tool)
	}
	memories, err := c.store.Memories(ctx, settings.Name)
	if err != nil {
		return nil, err
	}
	loop.Instructions = instructions(kit, memories)
	if model.APIKeyFile != "" {
		loop.Model.APIKey, err = config.ReadSecret(model.APIKeyFile)
	}
	return loop, err
}

func (req Request) say(text string) {
	if req.OnText != nil {
		req.OnText(text)
	}
}

func (req Request) event(kind EventKind, text string) {
	if req.OnEvent != nil {
		req.OnEvent(Event{kind, text})
	}
}

// progress passes on an event of the loop. A tool's arguments are the model's
// words and have not been past the guard, so only the operator sees them.
func (req Request) progress(e agent.Event, model string) {
	text := model
	if e.Kind == agent.Calling {
		text = e.Tool
		if req.Caller.Trust == who.HostTrust {
			text = strings.TrimSuffix(e.Tool+": "+cmp.Or(e.Args["command"], e.Args["path"], e.Args["text"]), ": ")
		}
	}
	req.event(EventKind(e.Kind), text)
}
