package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync/atomic"
	"time"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
)

// Start is the pipeline's. Once ctx has ended, the process's questions go to the queue,
// and its output says so.
func (b *Broker) Start(ctx context.Context, grant config.Grant, request core.Request) (*core.Process, core.Result) {
	var started atomic.Pointer[core.Process]
	request.Approver = approval.HandOver(ctx, request.Approver, b.Queued(grant, func(question approval.Request) {
		if process := started.Load(); process != nil {
			process.Notify(fault.Join(escape.Line(fmt.Sprintf("%.200s", question.Summary()))+" waits for approval", "supervisor approvals approve "+question.ID))
		}
	}))
	process, result := b.pipeline.Start(ctx, request)
	started.Store(process)
	return process, result
}

// maxOutputWait bounds how long a model can wait for more output.
const maxOutputWait = time.Minute

func (d *desk) startBackground(ctx context.Context, t *ticket, line string) (calls.Result, error) {
	caller, err := d.require(t, config.ToolStartProcess, line)
	if err != nil {
		return calls.Result{}, err
	}
	if caller.Session == "" {
		return calls.Result{}, fault.Invalid.Of(errors.New("a background process needs a session with a name"))
	}
	process, result := d.Start(ctx, t.pass.Grant, core.Request{Caller: caller, Line: line, Approver: t.approver})
	if process != nil {
		d.detached.Keep(process)
		result.Status = core.StatusDetached
	}
	return resultOf(result), nil
}

// own lists the detached processes of the ticket's session, which are all that it may touch.
func (d *desk) own(t *ticket, tool, id string) ([]core.ProcessInfo, error) {
	caller, err := d.require(t, tool, id)
	if err != nil {
		return nil, err
	}
	own := slices.DeleteFunc(d.detached.List(), func(p core.ProcessInfo) bool { return !core.InSession(caller)(p.Owner) || id != "" && p.ID != id })
	if len(own) == 0 && tool != config.ToolListProcesses {
		return nil, fault.NotFound.Of(fmt.Errorf("this session has no process %.64q", id))
	}
	slices.SortFunc(own, func(a, b core.ProcessInfo) int { return a.Started.Compare(b.Started) })
	return own, nil
}

func (d *desk) listBackground(_ context.Context, t *ticket, _ calls.None) ([]core.ProcessInfo, error) {
	return d.own(t, config.ToolListProcesses, "")
}

func (d *desk) backgroundOutput(ctx context.Context, t *ticket, want calls.OutputWanted) (got calls.KeptOutput, err error) {
	if _, err = d.own(t, config.ToolProcessOutput, cmp.Or(want.ID, "-")); err != nil {
		return got, err
	}
	process, live := d.detached.Live(want.ID)
	if !live {
		saved, chunks, err := d.detached.Read(want.ID)
		return calls.KeptOutput{Info: saved.Info, Chunks: chunks}, err
	}
	waiting, stop := context.WithTimeout(ctx, min(want.Wait, maxOutputWait))
	defer stop()
	_, _ = process.Watch(waiting, want.Offset, func(core.Chunk) error { return io.EOF }) // any end of the wait will do
	// In this order, one that has exited comes with all of its output.
	got.Info = process.Info()
	got.Chunks, err = process.Output()
	return got, cmp.Or(context.Cause(ctx), err)
}

func (d *desk) stopBackground(ctx context.Context, t *ticket, id string) (calls.None, error) {
	if _, err := d.own(t, config.ToolStopProcess, cmp.Or(id, "-")); err != nil || ctx.Err() != nil {
		return calls.None{}, cmp.Or(err, context.Cause(ctx))
	}
	if process, ended := d.pipeline.Process(id); ended == nil {
		return calls.None{}, process.Stop(t.who())
	}
	return calls.None{}, nil
}
