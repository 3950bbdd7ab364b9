package chat

import (
	"cmp"
	"context"
	"strings"

	"agent-supervisor/agent"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/gateway/tools"
	"agent-supervisor/internal/who"
)

// run gives one request to the model loop, with a guard on what it says.
func (req request) run(ctx context.Context, history []agent.Message) (agent.Result, error) {
	settings := req.brief
	kit := tools.Kit{
		Monitor: req.monitor, Pass: req.pass, Agent: settings.Agent,
		Notify: func(text string) {
			// A refusal quotes the model, so it is one more way out for a leak.
			guard := newLeakGuard(settings.Instructions, preamble, func(string) {})
			if guard.write(text); !guard.leaked {
				req.event(api.EventNotice, text)
			}
		},
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	guard := newLeakGuard(settings.Instructions, preamble, req.say)
	result, err := req.newAgent(kit).Run(ctx, agent.Task{
		Text: req.message(), History: history, OnModelCall: req.report(ctx),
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
		OnUnknownTool: func(call agent.Call) error { return kit.RecordUnknown(ctx, call.Name, call.Arguments) },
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
	return result, req.note(ctx, calls.Remark{Withheld: true})
}

func (req request) newAgent(kit tools.Kit) *agent.Agent {
	model := req.brief.Model
	loop := &agent.Agent{
		Name: kit.Agent.Name, MaxSteps: req.brief.MaxSteps, MaxToolOutput: kit.Agent.MaxToolOutput, Instructions: instructions(kit, req.brief),
		Model: agent.Model{
			URL: model.URL, Name: model.Name, APIKey: model.Key, Protocol: agent.Protocol(model.Protocol), MaxTokens: model.MaxTokens,
			Context: model.Context, Timeout: model.Timeout, ReasoningEffort: model.ReasoningEffort,
			LoadTimeout: model.LoadTimeout, Temperature: model.Temperature, TopP: model.TopP, Seed: model.Seed,
		},
	}
	for _, tool := range kit.Tools() {
		loop.Tools = append(loop.Tools, tool)
	}
	return loop
}

func (req request) say(text string) { req.event(api.EventText, text) }

func (req request) event(kind api.EventKind, text string) {
	req.onEvent(api.Event{Kind: kind, Text: text})
}

// progress passes on an event of the loop. A tool's arguments are the model's
// words and have not been past the guard, so only the operator sees them.
func (req request) progress(e agent.Event, model string) {
	text := cmp.Or(e.Text, model)
	if e.Kind == agent.Calling {
		text = e.Tool
		if req.pass.Caller.Trust == who.HostTrust {
			text = strings.TrimSuffix(e.Tool+": "+cmp.Or(e.Args["command"], e.Args["text"], e.Args["path"]), ": ")
		}
	}
	req.event(api.EventKind(e.Kind), text)
}
