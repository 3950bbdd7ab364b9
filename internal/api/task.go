package api

import (
	"context"
	"net/http"

	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// ErrEmpty refuses a task with no text and no file.
var ErrEmpty = fault.Invalid.Of(fault.New("the task is empty").Hint("say what the agent should do"))

// Task is one message to an agent.
type Task struct {
	Text string
	// Files go to the session's /inbox, and the model is told where they are.
	Files []Attachment
	// History, if it is not nil, is a conversation that the client keeps. It
	// grants nothing, and the session's own is neither read nor added to.
	History []Turn
	// Untrusted marks Text to the model as data and not as instructions.
	Untrusted bool
	// Plain asks the model alone: it gets no tool, instruction or memory.
	Plain bool
}

// Attachment is a file that came with a message.
type Attachment struct {
	Name string
	Data []byte
}

// Turn is a message of a client's history. Any role but "assistant" counts as
// the user's.
type Turn struct{ Role, Text string }

// Event is a step of a task's progress. Its Text is not escaped.
type Event struct {
	Kind EventKind `json:"kind"`
	Text string    `json:"text,omitempty"`
}

// EventKind says what an Event reports.
type EventKind string

// The kinds of event.
const (
	EventText     EventKind = "text"     // what the model says: the answer, after any remarks between tool calls
	EventWaiting  EventKind = "waiting"  // for the model, which Text names
	EventThinking EventKind = "thinking" // the model is thinking
	EventCalling  EventKind = "calling"  // a tool; Text is its name, and at host trust its subject too
	EventNotice   EventKind = "notice"   // a refusal, a limit or a warning
)

// Answer is how a task ended.
type Answer struct {
	Answer string `json:"answer"`
	// Declined says that a no ended the task. Answer then says to what.
	Declined bool `json:"declined,omitempty"`
}

// A Pass is an admitted request's way to its agent.
type Pass interface {
	Caller() who.Caller
	// Ask runs a task after the earlier ones of its session. onEvent is called in
	// order, and not after Ask returns.
	Ask(ctx context.Context, task Task, onEvent func(Event)) (Answer, error)
	Close()
}

// Agents serves the routes that lead to a model.
type Agents struct {
	// Admit applies the routes. Its context ends if the request is revoked.
	Admit func(r *http.Request, claim core.Claim, target Target) (context.Context, Pass, error)
	// Named returns the agent that the routes would give a caller.
	Named func(ctx context.Context, c who.Caller) (string, error)
}
