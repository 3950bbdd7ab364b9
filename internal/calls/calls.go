// Package calls lists every call between the monitor and the gateway's processes.
// This file has what a task may ask of the monitor, channels.go what the channels
// may, and console.go what the console may. Package broker answers them.
//
// No call can name a trust, or answer an approval that was not put to an owner.
package calls

import (
	"encoding/json"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/who"
)

// None is the request, event or result of a call that has none.
type None = link.None

// large leaves room for the largest attachment in base64.
const large = 32 << 20

// A Ticket stands for one admitted request, until that ends.
type Ticket string

// Pass is what a gateway is told of an admitted request.
type Pass struct {
	Ticket Ticket
	Caller who.Caller
	// Tools names those that the route grants.
	Tools []string
}

// For is a request that is made under a ticket.
type For[T any] struct {
	Ticket Ticket
	Body   T
}

// What a task asks of the monitor.
var (
	// Begin records the task, and waits for the session's earlier ones.
	Begin = link.Method[For[Opening], None, Brief]{Name: "begin", Limit: large}
	// Called records one call of the task's model.
	Called = link.Method[For[ModelCall], None, None]{Name: "called"}
	// End records the outcome, stores the task's messages, if any, and lets the next task begin.
	End = link.Method[For[Ending], None, None]{Name: "end", Limit: large}
	// Reset forgets the session's conversation and ends its sandbox.
	Reset = link.Method[For[None], None, None]{Name: "reset"}
	// Attach returns the file's path in the sandbox.
	Attach = link.Method[For[api.Attachment], None, string]{Name: "attach", Limit: large}
	Note   = link.Method[For[Remark], None, None]{Name: "note"}
	// Lacks records that the model called a tool which it does not have.
	Lacks = link.Method[For[core.Use], None, None]{Name: "lacks"}

	Exec        = link.Method[For[api.Command], Output, Result]{Name: "exec", Limit: large}
	ListFiles   = link.Method[For[Span], None, Listing]{Name: "list files", Limit: large}
	ReadFile    = link.Method[For[Span], None, Content]{Name: "read file", Limit: large}
	WriteFile   = link.Method[For[File], None, Result]{Name: "write file", Limit: large}
	EditFile    = link.Method[For[core.Edit], None, Result]{Name: "edit file", Limit: large}
	SearchFiles = link.Method[For[core.Search], None, Found]{Name: "search files", Limit: large}
	HostStatus  = link.Method[For[string], None, string]{Name: "host status", Limit: large}
	// Remember reports whether the note is in force, and not in quarantine.
	Remember = link.Method[For[string], None, bool]{Name: "remember", Limit: large}

	TakeCheckpoint    = link.Method[For[string], None, Checkpoint]{Name: "take checkpoint", Limit: large}
	ListCheckpoints   = link.Method[For[None], None, []Checkpoint]{Name: "list checkpoints", Limit: large}
	RestoreCheckpoint = link.Method[For[string], None, Result]{Name: "restore checkpoint", Limit: large}
)

// What the monitor asks of the model process, for the socket's requests.
var (
	Ask = link.Method[Job, api.Event, api.Answer]{Name: "ask", Limit: large}
	// CallTool's events are notices for the person.
	CallTool   = link.Method[ToolJob, string, api.ToolOutput]{Name: "call tool", Limit: large}
	ListTools  = link.Method[ToolJob, None, api.ToolList]{Name: "list tools", Limit: large}
	ListModels = link.Method[Model, None, Models]{Name: "list models", Limit: large}
)

// Job is a task for the model process.
type Job struct {
	Pass Pass
	Task api.Task
}

// ToolJob is one use of a tool.
type ToolJob struct {
	Pass  Pass
	Agent Agent
	// Arguments is JSON, as the model wrote it.
	Name, Arguments string
}

// Opening is how a task begins.
type Opening struct {
	Prompt string
	// OwnHistory says that the client keeps the conversation.
	OwnHistory bool
}

// ModelCall is one request to a model's server, as the server counted it.
type ModelCall struct {
	InputTokens, OutputTokens int64
	Took                      time.Duration
	// Tools names those that the reply asks for.
	Tools, Failure string
}

// Outcome is how a task ended.
type Outcome struct {
	Answer, Failure string
	Declined        bool
}

// OutcomeOf returns the outcome of a task that gave these.
func OutcomeOf(answer api.Answer, err error) Outcome {
	if err != nil {
		return Outcome{Failure: err.Error()}
	}
	return Outcome{Answer: answer.Answer, Declined: answer.Declined}
}

// Ending is an Outcome, with what the task adds to its conversation.
type Ending struct {
	Outcome  Outcome
	Messages json.RawMessage `json:",omitempty"`
}

// Brief is all that the model loop needs for a task.
type Brief struct {
	Agent        Agent
	Model        Model
	Instructions string
	MaxSteps     int
	// Memories are the approved ones, and History the stored turns, oldest first.
	Memories []string
	History  []json.RawMessage
}

// Agent is what the tools tell a model of its sandbox.
type Agent struct {
	Name, Workdir          string
	Staged, Scratch, Empty bool
	Mounts                 []string
	// Timeout and Policy are in words.
	Timeout, Policy string
	MaxToolOutput   int
}

// Model is a model's server and settings, with its key.
type Model struct {
	URL, Name, Key, Protocol, ReasoningEffort string
	MaxTokens, Context                        int
	Timeout, LoadTimeout                      time.Duration
	Temperature, TopP                         *float64
	Seed                                      *int
}

// Models is a server's answer to the question what models it has. The server's own
// words are left out, because they may repeat the key.
type Models struct {
	Unreachable string
	Status      int
	Valid       bool
	Names       []string
}

// A Remark asks for a record of what the watch on a conversation saw.
type Remark struct {
	// Override holds words that look like an attempt to replace the instructions.
	Override string
	// Withheld says that a reply repeated the instructions.
	Withheld bool
}

// Output is a piece of what a command printed.
type Output struct {
	Stderr bool
	Data   []byte
}

// Result is how a request ended.
type Result struct {
	core.Result
	// ByPerson carries the field of that name, which has no place in the API's JSON.
	ByPerson bool
}

// Found is how a search ended.
type Found struct {
	Result Result
	Found  core.Found
}

// Span is a part of a file, or of a folder's names.
type Span struct {
	Path          string
	Offset, Limit int64
}

// File is a file to write.
type File struct{ Path, Content string }

// Content is a part of a file, with the size of all of it.
type Content struct {
	Result Result
	Data   []byte
	Size   int64
}

// Listing is a page of a folder, with the totals of all of it.
type Listing struct {
	Result                Result
	Entries               []Entry
	Total, Files, Folders int
}

// Entry is one name in a folder, escaped for showing.
type Entry struct {
	Name, Kind string
	Size       int64
}

// A Checkpoint is what a model is told of one.
type Checkpoint struct {
	Name    string
	Created time.Time
	Live    bool
}
