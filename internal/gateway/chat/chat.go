// Package chat is the one way from a message to a model. It adds to the model loop
// the session's history and memories, and the watch on what goes in and comes out.
package chat

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/agent"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/tools"
	"agent-supervisor/internal/link"
)

// Withheld is the answer given in place of one that repeats the instructions.
const Withheld = "This reply was withheld because it repeats the agent's instructions."

// A request is a task on its way through the loop.
type request struct {
	api.Task
	monitor *link.Line
	pass    calls.Pass
	brief   calls.Brief
	onEvent func(api.Event)
}

// Ask runs a task under a pass, as api.Pass describes.
func Ask(ctx context.Context, monitor *link.Line, pass calls.Pass, task api.Task, onEvent func(api.Event)) (api.Answer, error) {
	if strings.TrimSpace(task.Text) == "" && len(task.Files) == 0 {
		return api.Answer{}, api.ErrEmpty
	}
	opening := calls.Opening{Prompt: task.Text, OwnHistory: task.History != nil}
	brief, err := calls.Begin.Call(ctx, monitor, calls.For[calls.Opening]{Ticket: pass.Ticket, Body: opening})
	if err != nil {
		return api.Answer{}, err
	}
	req := request{task, monitor, pass, brief, onEvent}
	result, err := req.answer(ctx)
	// What was done is kept even if the task then failed or was stopped. A
	// message that got nowhere is not, so that sending it again is clean.
	end := calls.For[calls.Ending]{Ticket: pass.Ticket, Body: calls.Ending{Outcome: calls.OutcomeOf(answerOf(result, err))}}
	if len(result.Messages) > 1 && task.History == nil {
		end.Body.Messages, _ = json.Marshal(result.Messages) // always encodes
	}
	_, endErr := calls.End.Call(context.WithoutCancel(ctx), monitor, end)
	return answerOf(result, errors.Join(err, endErr))
}

func answerOf(result agent.Result, err error) (api.Answer, error) {
	if errors.Is(err, tools.ErrDeclined) {
		return api.Answer{Answer: err.Error(), Declined: true}, nil
	}
	return api.Answer{Answer: result.Answer}, err
}

func (req request) answer(ctx context.Context) (agent.Result, error) {
	if req.Plain {
		return req.complete(ctx)
	}
	for _, file := range req.Files {
		path, err := calls.Attach.Call(ctx, req.monitor, calls.For[api.Attachment]{Ticket: req.pass.Ticket, Body: file})
		if err != nil {
			return agent.Result{}, err
		}
		req.Text = strings.TrimSpace(req.Text + "\n[attached: " + path + "]")
	}
	if words := overrideAttempt(req.Text); words != "" {
		if err := req.note(ctx, calls.Remark{Override: fmt.Sprintf("%.4096s", words)}); err != nil {
			return agent.Result{}, err
		}
	}
	history := clientHistory(req.History)
	for _, turn := range req.brief.History {
		var messages []agent.Message
		if err := json.Unmarshal(turn, &messages); err != nil {
			return agent.Result{}, fault.Errorf("cannot read the conversation: %w", err).Hint("start a new one")
		}
		history = append(history, messages...)
	}
	return req.run(ctx, history)
}

func (req request) note(ctx context.Context, remark calls.Remark) error {
	_, err := calls.Note.Call(context.WithoutCancel(ctx), req.monitor, calls.For[calls.Remark]{Ticket: req.pass.Ticket, Body: remark})
	return err
}

// report returns what has the monitor record each call of the model.
func (req request) report(ctx context.Context) func(agent.ModelCall) error {
	return func(made agent.ModelCall) error {
		call := calls.ModelCall{InputTokens: int64(made.InputTokens), OutputTokens: int64(made.OutputTokens), Took: made.Took}
		var names []string
		for _, asked := range made.Calls {
			names = append(names, asked.Name)
		}
		if call.Tools = fmt.Sprintf("%.2000s", strings.Join(names, ", ")); made.Err != nil {
			call.Failure = fmt.Sprintf("%.2000s", made.Err)
		}
		_, err := calls.Called.Call(context.WithoutCancel(ctx), req.monitor, calls.For[calls.ModelCall]{Ticket: req.pass.Ticket, Body: call})
		return err
	}
}

func clientHistory(turns []api.Turn) []agent.Message {
	var history []agent.Message
	for _, turn := range turns {
		message := agent.Message{Role: agent.RoleUser, Text: turn.Text}
		if turn.Role == string(agent.RoleAssistant) {
			message.Role = agent.RoleAssistant
		}
		history = append(history, message)
	}
	return slices.DeleteFunc(history, func(m agent.Message) bool { return m.Text == "" })
}
