// Package tools holds what a model may call. Whatever touches a sandbox goes
// through the pipeline, and everything else is recorded before it is done.
package tools

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"agent-supervisor/agent"
	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

// ErrDeclined ends a task in which a request got a no.
var ErrDeclined = errors.New("declined")

// Kit is what the tools of one caller work with.
type Kit struct {
	Pipeline *core.Pipeline
	Store    *store.Store
	Caller   who.Caller
	Agent    *config.Agent
	// Approver settles ask decisions. With nil the answer is no.
	Approver approval.Approver
	// Notify, if set, gets the refusals and warnings that a person should see.
	Notify func(text string)
}

// Tool is one tool, bound to its caller.
type Tool struct {
	spec agent.Spec
	run  func(context.Context, agent.Args) (Output, error)
}

// Output is what a tool has to say to the model.
type Output struct {
	Text   string `json:"text"`
	Failed bool   `json:"failed"`
}

// Spec describes the tool.
func (t Tool) Spec() agent.Spec { return t.spec }

// Run calls the tool. An error means that the task should not go on.
func (t Tool) Run(ctx context.Context, args agent.Args) (Output, error) { return t.run(ctx, args) }

// Call is Run as the agent loop wants it.
func (t Tool) Call(ctx context.Context, args agent.Args) (string, error) {
	output, err := t.run(ctx, args)
	return output.Text, err
}

// Tools returns those of the named tools that the agent can use.
func (k Kit) Tools(names []string) []Tool {
	all := []Tool{k.shell(), k.hostStatus(), k.listFiles(), k.readFile(), k.writeFile(), k.remember()}
	return slices.DeleteFunc(all, func(t Tool) bool {
		return !slices.Contains(names, t.spec.Name) || t.spec.Name == config.ToolWriteFile && k.Agent.Access != config.Staged
	})
}

// RecordUnknown records a call to a tool that the caller does not have.
func (k Kit) RecordUnknown(name, arguments string) error {
	name = fmt.Sprintf("%.64s", name)
	command := name + " " + arguments
	if args, err := k.shell().spec.Parse(arguments); err == nil && name == config.ToolShell {
		command = args["command"]
	}
	return k.Pipeline.Record(k.Caller, audit.Record{
		Event: audit.EventDenied, Decision: "deny", Layer: audit.LayerTool, Rule: "route", Tool: name,
		Command: fmt.Sprintf("%.4096s", command), Reason: "the route has no " + name + " tool",
	})
}

// Folders tells a model what its sandbox shows.
func (k Kit) Folders() string {
	text := "Your working folder is " + k.Agent.Workdir()
	switch {
	case k.Agent.Access == config.Staged:
		text += ". You may change it: a person reviews the changes before they reach the real folder."
	case k.Agent.Workspace == "":
		text += ", which is empty and read-only."
	default:
		text += ", which is read-only."
	}
	var targets []string
	for _, mount := range k.Agent.Mounts {
		if !mount.Toolchain {
			targets = append(targets, mount.Target)
		}
	}
	if len(targets) > 0 {
		text += " You can also read " + strings.Join(targets, ", ") + "."
	}
	return text + " The user's other files are out of reach."
}

// settle words a result that is not a plain success or failure of the command,
// and says whether the task goes on. what names the request.
func (k Kit) settle(result core.Result, what string) (Output, error) {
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
		return output, errors.New(result.Reason)
	case result.Status == core.StatusDeclined && (result.ByPerson || k.Caller.Trust == who.HostTrust):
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
