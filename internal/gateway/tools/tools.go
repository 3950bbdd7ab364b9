// Package tools holds what a model may call. Each tool is a call to the monitor, which
// checks and records it; this package words the call and its result for the model.
package tools

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/agent"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/who"
)

// ErrDeclined ends a task in which a request got a no.
var ErrDeclined = errors.New("declined")

// Kit is what the tools of one caller work with.
type Kit struct {
	Monitor *link.Line
	Pass    calls.Pass
	Agent   calls.Agent
	// Notify, if set, gets the refusals and warnings that a person should see.
	Notify func(text string)
}

// Tool is one tool, bound to its caller.
type Tool struct {
	spec agent.Spec
	run  func(context.Context, agent.Args) (Output, error)
}

// Output is what a tool has to say to the model.
type Output = api.ToolOutput

// Spec describes the tool.
func (t Tool) Spec() agent.Spec { return t.spec }

// Run calls the tool. An error means that the task should not go on.
func (t Tool) Run(ctx context.Context, args agent.Args) (Output, error) { return t.run(ctx, args) }

// Call is Run as the agent loop wants it.
func (t Tool) Call(ctx context.Context, args agent.Args) (string, error) {
	output, err := t.run(ctx, args)
	return output.Text, err
}

// Tools returns those of the granted tools that the agent can use.
func (k Kit) Tools() []Tool {
	all := []Tool{k.shell(), k.hostStatus(), k.listFiles(), k.readFile(), k.searchFiles(), k.editFile(), k.writeFile(), k.remember()}
	all = slices.Concat(all, k.checkpointTools(), k.backgroundTools())
	return slices.DeleteFunc(all, func(t Tool) bool {
		return !slices.Contains(k.Pass.Tools, t.spec.Name) || config.NeedsWriting(t.spec.Name) && !k.Agent.Staged && !k.Agent.Scratch
	})
}

// RecordUnknown records a call to a tool that the caller does not have.
func (k Kit) RecordUnknown(ctx context.Context, name, arguments string) error {
	name = fmt.Sprintf("%.64s", name)
	command := name + " " + arguments
	if args, err := k.shell().spec.Parse(arguments); err == nil && name == config.ToolShell {
		command = args["command"]
	}
	_, err := call(ctx, k, calls.Lacks, core.Use{Tool: name, Command: fmt.Sprintf("%.4096s", command)})
	return err
}

// call asks the monitor under the kit's ticket.
func call[In, Out any](ctx context.Context, k Kit, m link.Method[calls.For[In], calls.None, Out], in In) (Out, error) {
	return m.Call(ctx, k.Monitor, calls.For[In]{Ticket: k.Pass.Ticket, Body: in})
}

// Folders tells a model what its sandbox shows.
func (k Kit) Folders() string {
	text := "Your working folder is " + k.Agent.Workdir
	switch {
	case k.Agent.Staged:
		text += ". You may change it: a person reviews the changes before they reach the real folder."
	case k.Agent.Scratch:
		text += ". You may change it: it is this session's own, and the changes reach no real folder."
	case k.Agent.Empty:
		text += ", which is empty and read-only."
	default:
		text += ", which is read-only."
	}
	if len(k.Agent.Mounts) > 0 {
		text += " You can also read " + strings.Join(k.Agent.Mounts, ", ") + "."
	}
	return text + " The user's other files are out of reach."
}

// settle words a result that is not a plain success or failure of the command,
// and says whether the task goes on. what names the request.
func (k Kit) settle(result calls.Result, what string) (Output, error) {
	k.notify(result.Warning)
	k.notify(result.Wall)
	reason, _ := fault.Split(result.Reason) // remedies are for people
	output := Output{Text: string(result.Status) + ": " + reason, Failed: true}
	switch {
	case result.Status == core.StatusExited && result.Reason == "":
		return Output{Failed: result.ExitCode != 0}, nil
	case result.Status == core.StatusExited:
		return failure(reason), nil
	case result.Status == core.StatusError:
		_, remedy := fault.Split(result.Reason)
		return output, fault.New(reason).Hint(remedy)
	case result.Status == core.StatusDeclined && (result.ByPerson || k.Pass.Caller.Trust == who.HostTrust):
		// At host trust a person could have answered, so silence is their no.
		return output, fmt.Errorf("%s was %w: %s", escape.Line(fmt.Sprintf("%.200s", what)), ErrDeclined, result.Reason)
	}
	k.notify(string(result.Status) + ": " + result.Reason)
	return output, nil
}

func (k Kit) notify(text string) {
	if k.Notify != nil && text != "" {
		k.Notify(text)
	}
}

func failure(reason string) Output { return Output{Text: "error: " + reason, Failed: true} }
