// Package agent runs the loop between a model and its tools.
//
// It talks to any OpenAI-compatible server, through native tool calls or a
// plain text protocol. It runs nothing itself: all that a model can do is call
// the [Tool] values that it was given.
package agent

import (
	"context"
	"time"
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
	// that has to be asked for again counts as one. After the last, the model
	// is asked for its best answer.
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
	// OnModelCall is told of each request to the model once it has ended, before
	// any tool is called. An error ends the task.
	OnModelCall func(ModelCall) error
}

// ModelCall is one request to the model.
type ModelCall struct {
	// InputTokens and OutputTokens are the server's counts, and zero if it gave none.
	InputTokens, OutputTokens int
	Took                      time.Duration
	// Calls are those that the reply asks for.
	Calls []Call
	// Err says why there is no usable reply. The loop may try again.
	Err error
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
	// Reasoning is what the server sent with the calls, in a form of this package's
	// own. Some servers refuse a conversation without it.
	Reasoning string `json:"reasoning,omitempty"`
}

// Call is a model's request for a tool. Arguments is meant to be a JSON object.
type Call struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
	// Signature is JSON that the server attached to the call, and wants back.
	Signature string `json:"signature,omitempty"`
}

// EventKind says what an agent is doing.
type EventKind string

// The kinds of progress.
const (
	Waiting  EventKind = "waiting"  // a request went to the model
	Thinking EventKind = "thinking" // the model began to think
	Calling  EventKind = "calling"  // a tool is about to be called
	Notice   EventKind = "notice"   // a limit was met, and the task goes on
)

// Event is a step of progress.
type Event struct {
	Kind EventKind
	// Tool and Args are set for [Calling].
	Tool string
	Args Args
	// Text is set for [Notice]. It may have a remedy on a second line.
	Text string
}

// Run works on a task until the model answers. Along with an error, the result
// holds the messages so far, which are valid as history.
func (a *Agent) Run(ctx context.Context, task Task) (Result, error) {
	r := newRun(a, task)
	answer, err := r.loop(ctx)
	return Result{Answer: answer, Messages: r.messages}, err
}
