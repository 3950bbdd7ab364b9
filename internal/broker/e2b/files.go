package e2b

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http/httputil"
	"os"
	"strconv"
	"syscall"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
)

func (t *Table) fileHandlers() []link.Handler {
	p := t.pipeline
	return []link.Handler{
		onFile(t, calls.Stat, config.ToolListFiles, func(u use, name string) (core.FileInfo, core.Result) { return p.Stat(u.ctx, u.caller, name) }),
		onFile(t, calls.ReadDir, config.ToolListFiles, func(u use, name string) ([]core.FileInfo, core.Result) {
			return p.ReadDir(u.ctx, u.caller, name)
		}),
		onFile(t, calls.Mkdir, config.ToolWriteFile, func(u use, name string) (core.FileInfo, core.Result) {
			return p.Mkdir(u.ctx, u.caller, u.approver, name)
		}),
		onFile(t, calls.Remove, config.ToolWriteFile, func(u use, name string) (calls.None, core.Result) {
			return calls.None{}, p.Remove(u.ctx, u.caller, u.approver, name)
		}),
		calls.Rename.Handler(t.rename), calls.Watch.StreamHandler(t.watch), calls.Dial.StreamHandler(t.dial),
		calls.Upload.StreamHandler(t.upload), calls.Download.StreamHandler(t.download),
	}
}

// operate does something in a box, if the route has the tool for it.
func (t *Table) operate(call context.Context, b *box, tool, object string, do func(use) core.Result) error {
	u, err := t.use(call, b, core.Use{Tool: tool, Command: object})
	if err != nil {
		return err
	}
	defer u.close()
	return b.unlessEnded(failure(do(u)))
}

// failure returns a file operation's, if any.
func failure(result core.Result) error {
	if result.Status == core.StatusExited && result.ExitCode == 0 {
		return nil
	}
	var kind fault.Kind
	switch errno := result.Errno; {
	case errno == syscall.ENOENT:
		kind = fault.NotFound
	case errno == syscall.EEXIST:
		kind = calls.Exists
	case errno == syscall.ENOSPC, errno == syscall.EDQUOT, errno == syscall.EFBIG:
		kind = calls.Full
	case errno == syscall.ECONNREFUSED:
		kind = calls.Closed
	case result.Status == core.StatusDenied, result.Status == core.StatusDeclined:
		kind = fault.Forbidden
	case result.Status == core.StatusTimeout:
		kind = calls.TimedOut
	case result.Status == core.StatusExited:
		kind = fault.Invalid
	}
	return kind.Of(errors.New(explain(result)))
}

func onFile[Out any](t *Table, m link.Method[calls.Proven[string], calls.None, Out], tool string, do func(use, string) (Out, core.Result)) link.Handler {
	return m.Handler(func(call context.Context, in calls.Proven[string]) (out Out, _ error) {
		b, err := t.opened(in.Proof)
		if err != nil {
			return out, err
		}
		err = t.operate(call, b, tool, in.Body, func(u use) (result core.Result) {
			out, result = do(u, in.Body)
			return result
		})
		return out, err
	})
}

func (t *Table) rename(call context.Context, in calls.Proven[[2]string]) (info core.FileInfo, _ error) {
	b, err := t.opened(in.Proof)
	if err != nil {
		return info, err
	}
	err = t.operate(call, b, config.ToolWriteFile, in.Body[0], func(u use) (result core.Result) {
		info, result = t.pipeline.Rename(u.ctx, u.caller, u.approver, in.Body[0], in.Body[1])
		return result
	})
	return info, err
}

func (t *Table) watch(call context.Context, in calls.Proven[calls.Watched], emit func(core.Change) error) (none calls.None, _ error) {
	b, err := t.opened(in.Proof)
	if err != nil {
		return none, err
	}
	return none, t.operate(call, b, config.ToolListFiles, in.Body.Path, func(u use) core.Result {
		return t.pipeline.Watch(u.ctx, u.caller, in.Body.Path, in.Body.Recursive, func() {
			u.settled()             // so that a client who does not read holds nothing up
			_ = emit(core.Change{}) // a gateway that has gone ends the call
		}, emit)
	})
}

type piper = func(calls.Pipe) error

// hand gives the gateway a file, and keeps no copy.
func hand(file *os.File, size int64, emit piper) error {
	defer file.Close()
	return emit(calls.Pipe{Files: link.Files{Files: []*os.File{file}}, Size: size})
}

func (t *Table) upload(call context.Context, in calls.Proven[string], emit piper) (none calls.None, _ error) {
	b, err := t.holder(in.Proof, in.Body, true)
	if err != nil {
		return none, err
	}
	ours, theirs, err := os.Pipe()
	if err != nil {
		return none, err
	}
	defer ours.Close()
	if err := hand(theirs, 0, emit); err != nil {
		return none, err
	}
	return none, t.operate(call, b, config.ToolWriteFile, in.Body, func(u use) core.Result {
		defer context.AfterFunc(u.ctx, func() { _ = ours.Close() })()
		_, result := t.pipeline.Upload(u.ctx, u.caller, u.approver, in.Body, httputil.NewChunkedReader(bufio.NewReader(ours)))
		return result
	})
}

func (t *Table) download(call context.Context, in calls.Proven[string], emit piper) (none calls.None, _ error) {
	b, err := t.holder(in.Proof, in.Body, false)
	if err != nil {
		return none, err
	}
	theirs, ours, err := os.Pipe()
	if err != nil {
		return none, err
	}
	defer ours.Close()
	defer theirs.Close()
	return none, t.operate(call, b, config.ToolReadFile, in.Body, func(u use) core.Result {
		defer context.AfterFunc(u.ctx, func() { _ = ours.Close() })()
		return t.pipeline.Download(u.ctx, u.caller, in.Body, func(info core.FileInfo) (io.Writer, error) { return ours, hand(theirs, info.Size, emit) })
	})
}

// dial needs no way to take the connection back: it ends with the sandbox.
func (t *Table) dial(call context.Context, in calls.Proven[int], emit piper) (none calls.None, _ error) {
	b, err := t.visited(in.Proof)
	if err != nil {
		return none, err
	}
	var conn *os.File
	err = t.operate(call, b, config.ToolShell, "connect "+strconv.Itoa(in.Body), func(u use) (result core.Result) {
		conn, result = t.pipeline.Connect(u.ctx, u.caller, in.Body)
		return result
	})
	if conn != nil {
		err = hand(conn, 0, emit)
	}
	return none, err
}
