package core

import (
	"context"
	"io"
	"os"
	"strconv"
	"syscall"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
	"agent-supervisor/policy"
)

// The operations here are decided and recorded like the file tools, and their Result
// reads the same, with its Errno. They do not wait for the session's running command.
// The channel checks that its route has the tool that each one names. None can
// interrupt its caller's reader or writer, which must end with the context.

// FileInfo describes a name in the sandbox.
type FileInfo = runner.FileInfo

// A Change is something that happened in a watched folder.
type Change = runner.Change

// Stat describes a name, and does not follow it if it is a link. Its tool is list_files.
func (p *Pipeline) Stat(ctx context.Context, c who.Caller, name string) (info FileInfo, result Result) {
	result = p.reading(c, config.ToolListFiles).fileOp(ctx, []string{"stat", name}, func(ctx context.Context, box *liveBox) (err error) {
		info, err = box.Stat(ctx, name)
		return err
	})
	return info, result
}

// ReadDir describes all that a folder holds, in order of name. Its tool is list_files.
func (p *Pipeline) ReadDir(ctx context.Context, c who.Caller, name string) (list []FileInfo, result Result) {
	result = p.reading(c, config.ToolListFiles).fileOp(ctx, []string{"list", name}, func(ctx context.Context, box *liveBox) (err error) {
		list, err = box.ReadDir(ctx, name)
		return err
	})
	return list, result
}

// Watch reports changes in a folder until ctx ends, which is its success, or report
// fails. It calls ready once none can be missed. Its tool is list_files.
func (p *Pipeline) Watch(ctx context.Context, c who.Caller, name string, recursive bool, ready func(), report func(Change) error) Result {
	a := p.reading(c, config.ToolListFiles)
	a.pace = untilEnded
	return a.fileOp(ctx, []string{"watch", name}, func(ctx context.Context, box *liveBox) error {
		return box.Watch(ctx, name, recursive, ready, report)
	})
}

// Download writes a file of any size to what open returns. Its tool is read_file.
func (p *Pipeline) Download(ctx context.Context, c who.Caller, name string, open func(FileInfo) (io.Writer, error)) Result {
	a := p.reading(c, config.ToolReadFile)
	a.pace = streamed
	return a.fileOp(ctx, []string{"download", name}, func(ctx context.Context, box *liveBox) error {
		return box.Download(ctx, name, open)
	})
}

// Upload gives a file all that from holds, or leaves it as it was. Like those that
// follow, its tool is write_file, and the policy's write key decides it.
func (p *Pipeline) Upload(ctx context.Context, c who.Caller, approver approval.Approver, name string, from io.Reader) (info FileInfo, result Result) {
	a := p.writing(c, approver, "writes a file, whose content is not shown")
	a.pace = streamed
	result = a.fileOp(ctx, []string{"upload", name}, func(ctx context.Context, box *liveBox) (err error) {
		info, err = box.Upload(ctx, name, from)
		return err
	})
	return info, result
}

// Mkdir makes a folder, with any that are missing above it. A name that is taken gives EEXIST.
func (p *Pipeline) Mkdir(ctx context.Context, c who.Caller, approver approval.Approver, name string) (info FileInfo, result Result) {
	result = p.writing(c, approver, "makes a folder").fileOp(ctx, []string{"mkdir", name}, func(ctx context.Context, box *liveBox) (err error) {
		info, err = box.Mkdir(ctx, name)
		return err
	})
	return info, result
}

// Rename gives a file or folder another name, in a folder that exists on the same mount.
func (p *Pipeline) Rename(ctx context.Context, c who.Caller, approver approval.Approver, from, to string) (info FileInfo, result Result) {
	a := p.writing(c, approver, "renames, and replaces what has the new name")
	result = a.fileOp(ctx, []string{"rename", from, to}, func(ctx context.Context, box *liveBox) (err error) {
		info, err = box.Rename(ctx, from, to)
		return err
	})
	return info, result
}

// Remove removes a file, a link, or a folder with all that it holds.
func (p *Pipeline) Remove(ctx context.Context, c who.Caller, approver approval.Approver, name string) Result {
	return p.writing(c, approver, "removes it, with all that it holds").fileOp(ctx, []string{"remove", name}, func(ctx context.Context, box *liveBox) error {
		return box.Remove(ctx, name, true)
	})
}

// portTool stands in the records of connections, which must not read as commands.
const portTool = "port"

// Connect returns one connection to a port of the sandbox's loopback, for the caller
// to close. It suits net.FileConn, here or in another process. Its tool is shell.
func (p *Pipeline) Connect(ctx context.Context, c who.Caller, port int) (conn *os.File, result Result) {
	result = p.reading(c, portTool).fileOp(ctx, []string{"connect", strconv.Itoa(port)}, func(ctx context.Context, box *liveBox) (err error) {
		conn, err = box.Dial(ctx, port)
		return err
	})
	return conn, result
}

// A Dialer makes a connection as Connect does.
type Dialer func(context.Context) (*os.File, error)

// Forward keeps the session open while serve makes any number of connections to one
// port, under a single record. Serve must close them when its context ends.
func (p *Pipeline) Forward(ctx context.Context, c who.Caller, port int, serve func(context.Context, Dialer) error) Result {
	a := p.reading(c, portTool)
	a.pace = untilEnded
	return a.fileOp(ctx, []string{"forward", strconv.Itoa(port)}, func(ctx context.Context, _ *liveBox) error {
		return serve(ctx, func(ctx context.Context) (*os.File, error) {
			if built := a.session.built.Load(); built != nil { // the session may have had another since
				return built.Dial(ctx, port)
			}
			return nil, fault.Errorf("the session has no sandbox now: %w", syscall.ECONNREFUSED).Hint("start the server again")
		})
	})
}

// pace says what bounds the time of a file operation.
type pace int

const (
	timed      pace = iota // the agent's timeout
	streamed               // its caller
	untilEnded             // its caller, and that is no failure
)

// reading allows: having the tool is the permission to use it.
func (p *Pipeline) reading(c who.Caller, tool string) *attempt {
	a := &attempt{p: p, caller: c, decide: readVerdict, beside: true, changesNothing: true}
	a.record.Tool = tool
	return a
}

// writing decides as for write_file. The sandbox says where a write may go.
func (p *Pipeline) writing(c who.Caller, approver approval.Approver, what string) *attempt {
	a := &attempt{p: p, caller: c, approver: approver, beside: true}
	a.record.Tool = config.ToolWriteFile
	a.decide = func(agent *config.Agent) (policy.Verdict, error) {
		verdict := policy.Verdict{Decision: agent.Policy.Write(), Rule: agent.Policy.Name() + "/write", Reason: what}
		if !agent.Writable() {
			verdict.Decision = policy.Deny
			verdict.Reason = fault.Join("the workspace is read-only", "set "+settingKey(a.caller.Agent, "access")+` = "staged" or "scratch"`)
		} else if verdict.Decision == policy.Deny {
			verdict.Reason = fault.Join("the policy's write key denies writing files", `set write = "ask" or "allow" in the policy`)
		}
		return verdict, nil
	}
	return a
}
