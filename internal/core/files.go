package core

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/who"
	"agent-supervisor/policy"
)

// Listing is one page of a folder, with the totals of all of it.
type Listing = runner.Listing

// Limits on the file tools.
const (
	MaxWrite = 1 << 20
	maxPath  = 4096
)

// A file operation's Result is StatusExited with code 0 on success, and with
// code 1 and a Reason on an ordinary failure, such as a missing file.

// ListFiles lists a page of a folder inside the sandbox.
func (p *Pipeline) ListFiles(ctx context.Context, c who.Caller, name string, offset, limit int) (listing Listing, result Result) {
	a := &attempt{p: p, caller: c, decide: readVerdict}
	result = a.fileTool(ctx, config.ToolListFiles, name, func(ctx context.Context, box *liveBox) (err error) {
		listing, err = box.ListFiles(ctx, name, offset, limit)
		return err
	})
	return listing, result
}

// ReadFile reads part of a file inside the sandbox, and gives its whole size.
func (p *Pipeline) ReadFile(ctx context.Context, c who.Caller, name string, offset, limit int64) (data []byte, size int64, result Result) {
	a := &attempt{p: p, caller: c, decide: readVerdict}
	result = a.fileTool(ctx, config.ToolReadFile, name, func(ctx context.Context, box *liveBox) (err error) {
		data, size, err = box.ReadFile(ctx, name, offset, limit)
		return err
	})
	return data, size, result
}

// WriteFile writes a file in a staged workspace, if the policy's write key
// and, where that asks, the approver let it.
func (p *Pipeline) WriteFile(ctx context.Context, c who.Caller, approver approval.Approver, name, content string) Result {
	a := &attempt{p: p, caller: c, approver: approver, content: content}
	a.decide = writeVerdict(len(content), fmt.Sprintf("writes %d bytes", len(content)))
	return a.fileTool(ctx, config.ToolWriteFile, name, func(ctx context.Context, box *liveBox) error {
		if err := checkRewrite(ctx, box, name, content); err != nil {
			return err
		}
		return box.WriteFile(ctx, name, []byte(content))
	})
}

func writeVerdict(size int, what string) func(*config.Agent) (policy.Verdict, error) {
	return func(agent *config.Agent) (policy.Verdict, error) {
		verdict := policy.Verdict{Rule: agent.Policy.Name() + "/write"}
		switch {
		case !agent.Writable():
			verdict.Reason = "the workspace is read-only"
		case size > MaxWrite:
			verdict.Reason = fmt.Sprintf("the content is over %v; write several smaller files", config.Size(MaxWrite))
		case agent.Policy.Write() == policy.Deny:
			verdict.Reason = "the policy's write key denies writing files"
		default:
			verdict.Decision, verdict.Reason = agent.Policy.Write(), what
		}
		return verdict, nil
	}
}

// readVerdict allows: having a reading tool is the permission to use it.
func readVerdict(*config.Agent) (policy.Verdict, error) {
	return policy.Verdict{Decision: policy.Allow}, nil
}

func (a *attempt) fileTool(ctx context.Context, tool, name string, operate func(context.Context, *liveBox) error) Result {
	a.record.Tool = tool
	return a.fileOp(ctx, []string{tool, name}, operate)
}

// fileOp performs an operation that is shown and recorded as words: a verb and its paths.
func (a *attempt) fileOp(ctx context.Context, words []string, operate func(context.Context, *liveBox) error) Result {
	for i, word := range words {
		if len(word) > maxPath {
			words[i] = word[:maxPath]
			a.decide = func(*config.Agent) (policy.Verdict, error) {
				return policy.Verdict{Syntax: true, Reason: fmt.Sprintf("the path is over %d bytes", maxPath)}, nil
			}
		}
	}
	a.record.Command = cmp.Or(a.record.Command, escape.Shell(words))
	return a.perform(ctx, func(agent *config.Agent, verdict policy.Verdict, box *liveBox) Result {
		if a.pace != untilEnded {
			box.transfers.Add(1)
			defer box.transfers.Add(-1)
		}
		if a.beside {
			a.endTurn()
		}
		ctx, bounded, cancel := a.bound(ctx, agent, verdict)
		defer cancel()
		start := time.Now()
		err := operate(bounded, box)
		if a.pace == untilEnded && context.Cause(ctx) == context.Canceled { //nolint:errorlint // with no other cause
			err = nil
		}
		result, outcome := a.result(StatusExited, ""), audit.Record{}
		unseen := slices.ContainsFunc(words[1:], func(name string) bool { return !meantToBeSeen(agent, name) })
		switch {
		case err == nil:
		case ctx.Err() != nil, errors.Is(err, runner.ErrClosed):
			return a.fail(ctx, err)
		case bounded.Err() != nil:
			result, outcome.Layer = a.result(StatusTimeout, a.limitReason("timeout", agent.Limits)), audit.LayerLimit
		case errors.Is(err, fs.ErrPermission), errors.Is(err, syscall.EROFS), unseen:
			a.record.Decision, outcome.Layer = policy.Deny.String(), audit.LayerSandbox
			result = a.result(StatusDenied, fmt.Sprintf("refused by the sandbox, which shows %s: %v", strings.Join(roots(agent), ", "), err))
		default:
			result.ExitCode, result.Reason = 1, err.Error()
		}
		errors.As(err, &result.Errno)
		result.DurationMS = float64(time.Since(start).Microseconds()) / 1000
		return a.finish(result, outcome)
	})
}

// bound returns the context of an operation, and one that also ends with its time.
func (a *attempt) bound(ctx context.Context, agent *config.Agent, verdict policy.Verdict) (allowed, bounded context.Context, cancel func()) {
	if a.pace == timed {
		bounded, cancel = context.WithTimeout(ctx, agent.Limits.Timeout.Duration)
		return ctx, bounded, cancel
	}
	allowed, cancel = a.whileAllowed(ctx, verdict)
	if a.pace == streamed {
		return allowed, allowed, cancel
	}
	open, end := context.WithCancelCause(allowed)
	unhook, done := context.AfterFunc(a.p.serving, func() { end(context.Cause(a.p.serving)) }), cancel
	return open, open, func() { unhook(); end(nil); done() }
}

func roots(agent *config.Agent) []string {
	folders := []string{agent.Workdir()}
	if agent.Home == config.KeptHome {
		folders = append(folders, config.HomePath)
	}
	for _, m := range agent.Mounts {
		folders = append(folders, m.Target)
	}
	return folders
}

// meantToBeSeen tells a mistyped name from a reach for something that the
// sandbox withholds. It only words a failure: the kernel has already decided.
func meantToBeSeen(agent *config.Agent, name string) bool {
	if strings.HasPrefix(name, "~") || strings.HasPrefix(name, "$") {
		return false
	}
	if !path.IsAbs(name) {
		name = "/workspace/" + name
	}
	name = path.Clean(name)
	for _, hidden := range agent.Hidden() {
		if strings.Contains(name+"/", "/"+hidden+"/") {
			return false
		}
	}
	return slices.ContainsFunc(append(roots(agent), config.WorkspacePath, "/inbox", "/tmp"), func(root string) bool { return config.Inside(name, root) })
}
