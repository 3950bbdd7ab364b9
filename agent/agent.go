// Package agent runs the loop between a model and its tools.
//
// It talks to any OpenAI-compatible server, through native tool calls or a
// plain text protocol. It runs nothing itself: all that a model can do is call
// the [Tool] values that it was given.
package agent

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"agent-supervisor/internal/fault"
)

// Defaults for the zero fields of an [Agent].
const (
	DefaultMaxSteps      = 5
	DefaultMaxToolOutput = 2000
)

// Agent is a model with instructions and tools. It keeps no state, so it can
// run several tasks at once if its tools can.
type Agent struct {
	// Name is used only to name the agent's settings in errors.
	Name  string
	Model Model
	// Instructions open the system prompt.
	Instructions string
	Tools        []Tool
	// MaxSteps is the number of tool calls that one task may make. A reply
	// that has to be asked for again counts as one.
	MaxSteps int
	// MaxToolOutput is the number of characters of a tool's output that reach
	// the model.
	MaxToolOutput int
}

// Task is one request to an agent. Its callbacks are optional, and are called
// from the goroutine that called [Agent.Run].
type Task struct {
	Text string
	// History is the conversation so far. The oldest turns are left out when
	// it does not fit the model's context.
	History []Message
	// OnText receives what the model says as it arrives, without thinking:
	// the answer, after any remarks made between tool calls. It is not escaped.
	OnText func(string)
	// OnEvent receives progress.
	OnEvent func(Event)
	// OnUnknownTool is told of a call to a tool that the agent lacks. An error
	// ends the task.
	OnUnknownTool func(Call) error
}

// Result is the outcome of a task.
type Result struct {
	Answer string
	// Messages is what the task adds to the history, its own text first.
	Messages []Message
}

// Role says who wrote a message.
type Role string

// The roles of a conversation.
const (
	RoleUser      Role = "user"
	RoleAssistant Role = "assistant"
	RoleTool      Role = "tool"
)

// Message is one entry of a conversation, in a form that suits both protocols.
// A message with calls is followed by one of [RoleTool] for each, in order.
type Message struct {
	Role  Role   `json:"role"`
	Text  string `json:"text,omitempty"`
	Calls []Call `json:"calls,omitempty"`
}

// Call is a model's request for a tool. Arguments is meant to be a JSON object.
type Call struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// EventKind says what an agent is doing.
type EventKind string

// The kinds of progress.
const (
	Waiting  EventKind = "waiting"  // a request went to the model
	Thinking EventKind = "thinking" // the model began to think
	Calling  EventKind = "calling"  // a tool is about to be called
)

// Event is a step of progress.
type Event struct {
	Kind EventKind
	// Tool and Args are set for [Calling].
	Tool string
	Args Args
}

// Run works on a task until the model answers. Along with an error, the result
// holds the messages so far, which are valid as history.
func (a *Agent) Run(ctx context.Context, task Task) (Result, error) {
	r := newRun(a, task)
	answer, err := r.loop(ctx)
	return Result{Answer: answer, Messages: r.messages}, err
}

// run is the state of one task.
type run struct {
	Task
	agent    *Agent
	model    Model
	tools    toolbox
	messages []Message
	steps    int
	spoke    bool // OnText was called
	nudged   bool // an empty reply was asked for again
}

func newRun(a *Agent, task Task) *run {
	if task.OnText == nil {
		task.OnText = func(string) {}
	}
	if task.OnEvent == nil {
		task.OnEvent = func(Event) {}
	}
	if task.OnUnknownTool == nil {
		task.OnUnknownTool = func(Call) error { return nil }
	}
	return &run{
		Task: task, agent: a, model: a.Model.withDefaults(), tools: newToolbox(a.Tools),
		messages: []Message{{Role: RoleUser, Text: task.Text}},
	}
}

func (r *run) loop(ctx context.Context) (string, error) {
	if !slices.Contains([]Protocol{ProtocolAuto, ProtocolTools, ProtocolText}, r.model.Protocol) {
		return "", fault.Errorf("unknown protocol %q", r.model.Protocol).Hint("set model.protocol to auto, tools or text")
	}
	var correction []Message
	for {
		reply, err := r.ask(ctx, correction)
		correction = nil
		switch {
		case errors.Is(err, errNoTools) && r.model.Protocol == ProtocolAuto:
			r.model.Protocol, err = ProtocolText, nil
		case errors.Is(err, errEmpty) && !r.nudged:
			r.nudged, err = true, nil
			correction = []Message{{Role: RoleUser, Text: "Your reply was empty. Carry on with the task."}}
		case errors.Is(err, errUnreadable):
			correction = []Message{reply, {Role: RoleUser, Text: "Nothing was run. " + r.tools.reminder()}}
			err = r.step()
		case err != nil:
		case len(reply.Calls) == 0:
			r.messages = append(r.messages, reply)
			return reply.Text, nil
		default:
			err = r.callAll(ctx, reply)
		}
		if err != nil {
			return "", err
		}
	}
}

// ask gets the model's next message. A correction is sent after the
// conversation and is no part of it.
func (r *run) ask(ctx context.Context, correction []Message) (Message, error) {
	request, err := r.request(correction)
	if err != nil {
		return Message{}, err
	}
	r.OnEvent(Event{Kind: Waiting})
	reader := newReplyReader(r.model.Protocol == ProtocolText, r.speaker(), func() { r.OnEvent(Event{Kind: Thinking}) })
	if err := r.model.stream(ctx, request, reader.add); err != nil {
		return Message{}, err
	}
	return reader.message(r.model)
}

// speaker returns the sink for one reply's text, which starts a new paragraph
// if an earlier reply said something.
func (r *run) speaker() func(string) {
	needsBreak := r.spoke
	return func(text string) {
		if needsBreak {
			text = "\n\n" + text
		}
		needsBreak, r.spoke = false, true
		r.OnText(text)
	}
}

func (r *run) step() error {
	r.steps++
	if limit := cmp.Or(r.agent.MaxSteps, DefaultMaxSteps); r.steps > limit {
		return fault.Errorf("the model gave no answer within %d steps", limit).
			Hintf("raise agents.%s.max_steps, or ask for less at once", cmp.Or(r.agent.Name, "default"))
	}
	return nil
}

// callAll makes a reply's calls in order. Every call gets a result, even after
// an error, since servers refuse a history in which one is missing.
func (r *run) callAll(ctx context.Context, reply Message) error {
	r.messages = append(r.messages, reply)
	var err error
	for _, call := range reply.Calls {
		var output string
		if err == nil {
			output, err = r.call(ctx, call)
		}
		if err != nil && output == "" {
			output = "The task was stopped before this call was completed."
		}
		output = Shorten(cmp.Or(output, "(no output)"), cmp.Or(r.agent.MaxToolOutput, DefaultMaxToolOutput))
		r.messages = append(r.messages, Message{Role: RoleTool, Text: output})
	}
	return err
}

func (r *run) call(ctx context.Context, call Call) (string, error) {
	if err := cmp.Or(context.Cause(ctx), r.step()); err != nil {
		return "", err
	}
	tool, ok := r.tools.find(call.Name)
	if !ok {
		return r.tools.unknown(), r.OnUnknownTool(call)
	}
	args, problem := tool.spec.Parse(call.Arguments)
	if problem != nil {
		return "error: " + problem.Error(), nil //nolint:nilerr // the model can correct this
	}
	if call.Name == commandTool {
		args[commandParam] = unwrap(withoutThinking(args[commandParam]))
	}
	r.OnEvent(Event{Kind: Calling, Tool: call.Name, Args: args})
	return tool.Call(ctx, args)
}
