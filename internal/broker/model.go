package broker

import (
	"context"
	"errors"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/who"
)

// inModelProcess makes a call to the model process, which it starts if need be.
func inModelProcess[In, Event, Out any](ctx context.Context, b *Broker, m link.Method[In, Event, Out], in In, onEvent func(Event)) (out Out, err error) {
	defer b.model.Hold()()
	line, err := b.model.Line(ctx)
	if err != nil {
		return out, err
	}
	out, err = m.Stream(ctx, line, in, func(e Event) error {
		onEvent(e)
		return nil
	})
	if errors.Is(err, link.ErrLost) {
		err = fault.New("the process that talks to the model stopped").Hint("send it again; supervisor audit list shows what had been done")
	}
	return out, err
}

// Ask runs a task of the socket's. The model process gets a ticket for it, and the
// approver stays here.
func (b *Broker) Ask(ctx context.Context, pass *core.Pass, approver approval.Approver, task api.Task, onEvent func(api.Event)) (answer api.Answer, err error) {
	told, err := b.beginStory(pass.Caller, task.Text)
	if err != nil {
		return answer, err
	}
	defer func() { told.end(calls.OutcomeOf(answer, err)) }()
	issued, withdraw := b.modelDesk.issue(ctx, pass, approver)
	defer withdraw()
	// From before the model process has the ticket, so that none of its commands can pass for a person's.
	t, done, err := b.modelDesk.use(issued.Ticket)
	if err != nil {
		return answer, err
	}
	t.tell(told, true)
	done()
	return inModelProcess(ctx, b, calls.Ask, calls.Job{Pass: issued, Task: task}, onEvent)
}

// CallTool is Ask for one use of a tool, by a model that the client runs.
func (b *Broker) CallTool(ctx context.Context, pass *core.Pass, approver approval.Approver, name, arguments string, notify func(string)) (api.ToolOutput, error) {
	agent, err := b.config().AgentOf(pass.Caller)
	if err != nil {
		return api.ToolOutput{}, err
	}
	issued, withdraw := b.modelDesk.issue(ctx, pass, approver)
	defer withdraw()
	return inModelProcess(ctx, b, calls.CallTool, calls.ToolJob{Pass: issued, Agent: describe(agent), Name: name, Arguments: arguments}, notify)
}

// ListTools describes the tools that a caller has.
func (b *Broker) ListTools(ctx context.Context, c who.Caller, grant config.Grant) (api.ToolList, error) {
	agent, err := b.config().AgentOf(c)
	if err != nil {
		return api.ToolList{}, err
	}
	return inModelProcess(ctx, b, calls.ListTools, calls.ToolJob{Pass: calls.Pass{Tools: grant.Tools}, Agent: describe(agent)}, func(calls.None) {})
}

// ListModels asks a model's server what it has.
func (b *Broker) ListModels(ctx context.Context, m config.Model) (calls.Models, error) {
	model, err := withKey(m)
	if err != nil {
		return calls.Models{}, err
	}
	return inModelProcess(ctx, b, calls.ListModels, model, func(calls.None) {})
}
