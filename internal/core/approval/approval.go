// Package approval asks a person whether a command may run, or a connection be made.
package approval

import (
	"context"
	"fmt"
	"strings"
	"time"

	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/who"
)

// Request is what a person is asked about.
type Request struct {
	ID string `json:"id"`
	who.Caller
	// Command is the words that will run, quoted, after any expansion.
	Command  string   `json:"command"`
	Programs []string `json:"programs,omitempty"`
	// RunsAs has a child's words where they differ from Command: under the name
	// that it was given, or as an interpreter gets them.
	RunsAs []string `json:"runs_as,omitempty"`
	// Parent is the id of the program that starts this one, and Dir is where.
	Parent string `json:"parent,omitempty"`
	Dir    string `json:"dir,omitempty"`
	// Env is the variables that the request sets, quoted.
	Env string `json:"env,omitempty"`
	// Workspace is the host folder that the command sees, if any.
	Workspace string `json:"workspace,omitempty"`
	Rule      string `json:"rule"`
	Reason    string `json:"reason,omitempty"`
	// Connection is set if that is what waits. Parent is then the id of its command.
	Connection
	// Method and Path are those of its first request, where the proxy can read it.
	Method string `json:"method,omitempty"`
	Path   string `json:"path,omitempty"`
	// Content is what write_file will write.
	Content string    `json:"content,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	// Other says that whoever asks cannot approve it.
	Other bool `json:"other,omitempty"`
}

// Describe returns all of the request as lines of text that are safe to show.
// The command, or the host, comes last, so that nothing can scroll it out of sight.
func (r Request) Describe() string {
	var b strings.Builder
	field := func(name, value string) {
		if value != "" {
			fmt.Fprintf(&b, "  %-10s %s\n", name, escape.Line(value))
		}
	}
	for line := range strings.Lines(r.Content) {
		fmt.Fprintf(&b, "  | %s\n", escape.Line(strings.ReplaceAll(strings.TrimSuffix(line, "\n"), "\t", "    ")))
	}
	field("agent", r.Agent)
	field("session", r.Session)
	field("person", r.Person)
	field("from", r.Channel+" "+r.Sender)
	field("workspace", r.Workspace)
	field("parent", r.Parent)
	field("folder", r.Dir)
	field("variables", r.Env)
	field("rule", strings.TrimSuffix(r.Rule+": "+r.Reason, ": "))
	field("program", strings.Join(r.Programs, ", "))
	for _, words := range r.RunsAs {
		field("runs as", words)
	}
	field("command", r.Command)
	if r.Host != "" {
		field("request", strings.TrimSpace(r.Method+" "+r.Path))
		field("upstream", r.Upstream)
		field("connect to", r.Address())
	}
	return b.String()
}

// Choice is a person's reply. The zero value is no.
type Choice int

// The choices.
const (
	No     Choice = iota
	Once          // this time; for a connection, until its command ends
	Always        // this exact command, or this host, in this session
	AnHour        // this host; a client's word for an Answer with For
)

// Answer is how a request was settled.
type Answer struct {
	Choice Choice
	// For is how long a yes to a connection lasts, if it is for a time.
	For time.Duration
	// By names who answered. It is empty when nobody did.
	By string
	// Via says where they answered.
	Via Via
	// Reason says why, when nobody did.
	Reason string
	// Expired is whether the time to answer ran out.
	Expired bool
}

// Status is the answer as the record has it.
func (a Answer) Status() string {
	switch {
	case a.Choice != No:
		return "approved"
	case a.By != "":
		return "denied"
	case a.Expired:
		return "expired"
	}
	return "unanswered"
}

// Via is a place at which a person can answer.
type Via string

// The places.
const (
	ViaTerminal Via = "terminal" // the prompt of the client that asked
	ViaSocket   Via = "socket"   // supervisor approvals
	ViaTelegram Via = "telegram"
	ViaMCP      Via = "mcp"
	ViaConsole  Via = "console"
)

// Expiry is the answer when there was none in time.
func Expiry(timeout time.Duration) Answer {
	return Answer{Expired: true, Reason: fmt.Sprintf("nobody answered within %v (service.approval_timeout)", timeout)}
}

// An Approver settles requests. It answers no once ctx has ended.
type Approver interface {
	Approve(ctx context.Context, r Request) Answer
}

// Func makes a function an Approver.
type Func func(ctx context.Context, r Request) Answer

// Approve calls f.
func (f Func) Approve(ctx context.Context, r Request) Answer { return f(ctx, r) }

// Fixed is an Approver that gives this answer at once, and asks nobody.
type Fixed Answer

// Approve returns the answer.
func (f Fixed) Approve(context.Context, Request) Answer { return Answer(f) }

// Waits reports whether an Approver may keep a request waiting for a person.
func Waits(a Approver) bool {
	switch a.(type) {
	case Fixed, InAdvance:
		return false
	}
	return true
}

// HandOver asks first for as long as present lasts, and from then on later. One
// that keeps nothing waiting stays as it is.
func HandOver(present context.Context, first, later Approver) Approver {
	if early, ok := first.(InAdvance); ok {
		early.Connections = HandOver(present, early.Connections, later)
		return early
	} else if first == nil || !Waits(first) {
		return first
	}
	return Func(func(ctx context.Context, request Request) Answer {
		attached, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(present, cancel)()
		if present.Err() == nil {
			if answer := first.Approve(attached, request); answer.By != "" || present.Err() == nil {
				return answer
			}
		}
		return later.Approve(ctx, request)
	})
}
