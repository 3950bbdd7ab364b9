package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"unicode/utf8"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/hoststatus"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

const (
	maxMemory = 1000 // characters
	// maxPiece is the most output in one event.
	maxPiece = 256 << 10
)

// require returns the ticket's caller if its route has the tool. The gateway offers a
// model no other, so a refusal here means that the gateway lies.
func (d *desk) require(t *ticket, tool, command string) (who.Caller, error) {
	if !t.pass.Grant.Has(tool) {
		return who.Caller{}, d.pipeline.RefuseTool(t.who(), core.Use{Tool: tool, Command: command})
	}
	return t.who(), nil
}

func (d *desk) lacks(_ context.Context, t *ticket, use core.Use) (calls.None, error) {
	if err := d.pipeline.RefuseTool(t.who(), use); fault.KindOf(err) != fault.Withheld {
		return calls.None{}, err
	}
	return calls.None{}, nil
}

func resultOf(r core.Result) calls.Result { return calls.Result{Result: r, ByPerson: r.ByPerson} }

// exec lets a command that has started run to its end even if the gateway dies. It has
// its limits, and stopping it half-way could do more harm than finishing it.
func (d *desk) exec(call context.Context, in calls.For[api.Command], emit func(calls.Output) error) (calls.Result, error) {
	t, done, err := d.use(in.Ticket)
	if err != nil {
		return calls.Result{}, err
	}
	defer done()
	caller, err := d.require(t, config.ToolShell, in.Body.Text())
	if err != nil {
		return calls.Result{}, err
	}
	request, err := in.Body.Request(caller)
	if err != nil {
		return calls.Result{}, err
	}
	ctx, cancel := context.WithCancelCause(t.ctx)
	defer cancel(nil)
	var started atomic.Bool
	defer context.AfterFunc(call, func() {
		if why := context.Cause(call); !started.Load() || !errors.Is(why, link.ErrLost) {
			cancel(why)
		}
	})()
	request.OnStart = func() { started.Store(true) }
	request.Approver, request.Stdout, request.Stderr = t.approver, output{emit, false}, output{emit, true}
	return resultOf(d.pipeline.Exec(ctx, request)), nil
}

type output struct {
	emit   func(calls.Output) error
	stderr bool
}

func (o output) Write(p []byte) (int, error) {
	for piece := range slices.Chunk(p, maxPiece) {
		_ = o.emit(calls.Output{Stderr: o.stderr, Data: piece}) // see exec
	}
	return len(p), nil
}

func (d *desk) listFiles(ctx context.Context, t *ticket, span calls.Span) (calls.Listing, error) {
	caller, err := d.require(t, config.ToolListFiles, span.Path)
	if err != nil {
		return calls.Listing{}, err
	}
	listing, result := d.pipeline.ListFiles(ctx, caller, span.Path, int(span.Offset), int(span.Limit))
	page := calls.Listing{Result: resultOf(result), Total: listing.Total, Files: listing.Files, Folders: listing.Folders}
	for _, entry := range listing.Entries {
		page.Entries = append(page.Entries, calls.Entry{Name: escape.Line(entry.Name), Kind: entry.Kind, Size: entry.Size})
	}
	return page, nil
}

func (d *desk) readFile(ctx context.Context, t *ticket, span calls.Span) (calls.Content, error) {
	caller, err := d.require(t, config.ToolReadFile, span.Path)
	if err != nil {
		return calls.Content{}, err
	}
	data, size, result := d.pipeline.ReadFile(ctx, caller, span.Path, span.Offset, span.Limit)
	return calls.Content{Result: resultOf(result), Data: data, Size: size}, nil
}

func (d *desk) writeFile(ctx context.Context, t *ticket, file calls.File) (calls.Result, error) {
	caller, err := d.require(t, config.ToolWriteFile, file.Path)
	if err != nil {
		return calls.Result{}, err
	}
	return resultOf(d.pipeline.WriteFile(ctx, caller, t.approver, file.Path, file.Content)), nil
}

func (d *desk) hostStatus(ctx context.Context, t *ticket, process string) (string, error) {
	caller, err := d.require(t, config.ToolHostStatus, process)
	if err := cmp.Or(err, context.Cause(ctx)); err != nil {
		return "", err
	}
	agent, err := d.config().AgentOf(caller)
	if err == nil {
		err = d.pipeline.Record(caller, audit.Record{Event: audit.EventTool, Tool: config.ToolHostStatus, Decision: "allow"})
	}
	if err != nil {
		return "", err
	}
	return hoststatus.Report(process, agent.MaxToolOutput)
}

// remember fails as Invalid or TooLarge where the model should hear why, and go on.
func (d *desk) remember(ctx context.Context, t *ticket, text string) (active bool, err error) {
	caller, err := d.require(t, config.ToolRemember, text)
	if err := cmp.Or(err, context.Cause(ctx)); err != nil {
		return false, err
	}
	// One line, so that a note cannot pose as another part of the prompt.
	if text = strings.Join(strings.Fields(text), " "); text == "" || utf8.RuneCountInString(text) > maxMemory {
		return false, fault.Invalid.Of(fmt.Errorf("a note has 1 to %d characters", maxMemory))
	}
	memory := store.Memory{Agent: caller.Agent, Person: caller.Person, Text: text, State: store.Quarantined, Channel: caller.Channel, Sender: caller.Sender}
	if caller.Trust == who.HostTrust {
		memory.State = store.Active
	}
	record := audit.Record{Event: audit.EventMemory, Tool: config.ToolRemember, Status: string(memory.State), Excerpt: text}
	if err := d.pipeline.Record(caller, record); err != nil {
		return false, err
	}
	if err = d.store.AddMemory(ctx, memory); errors.Is(err, store.ErrMemoryFull) {
		record.Event, record.Status, record.Decision, record.Layer, record.Reason = audit.EventDenied, "", "deny", audit.LayerLimit, err.Error()
		err = cmp.Or(d.pipeline.Record(caller, record), fault.TooLarge.Of(err))
	}
	return memory.State == store.Active, err
}
