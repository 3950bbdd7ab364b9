package runner

import (
	"context"
	"os"
	"slices"
	"sync"

	"agent-supervisor/internal/link"
	"agent-supervisor/internal/workspace"
	"agent-supervisor/sandbox"
)

// A command with a Checker gets a line of its own, on which the runner may make these
// calls while it runs. So no question can be put in another command's name.
var (
	checkCall   = link.Quick[execMessage, verdictMessage]{Name: "check", Limit: maxMessage}
	awaitCall   = link.Method[int, None, verdictMessage]{Name: "await"}
	confirmCall = link.Quick[int, None]{Name: "confirm"}
	endedCall   = link.Quick[ExecEnd, None]{Name: "ended"}
)

type execMessage struct {
	ID, Parent   int
	Dir, Refusal workspace.Path
	Chain        []imageMessage
}

type imageMessage struct {
	Path, File workspace.Path
	Argv       []workspace.Path
	Loaded     bool
}

type verdictMessage struct {
	Allow, Pending, Confirm bool
	Message                 workspace.Path
}

// confirmations holds each Verdict.Confirm until the runner calls it, or the exec has ended.
type confirmations struct {
	mu   sync.Mutex
	byID map[int]func() error
}

func (c *confirmations) messageOf(id int, v Verdict) verdictMessage {
	if v.Allow && v.Confirm != nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.byID[id] = v.Confirm
	}
	return verdictMessage{v.Allow, v.Pending, v.Confirm != nil, workspace.Path(v.Message)}
}

func (c *confirmations) take(id int) func() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer delete(c.byID, id)
	return c.byID[id]
}

var endings = []sandbox.Ending{EndExited, EndUnknown, EndReplaced, EndFailed, EndChanged}

// serveChecker returns the runner's end of the line. stop waits for the calls in progress.
func serveChecker(command context.Context, checker Checker) (theirs *os.File, stop func(), err error) {
	line, theirs, err := link.Pair()
	if err != nil {
		return nil, nil, err
	}
	// A revocation must be seen at once, and not once the runner has passed it on.
	within := func(call context.Context) context.Context {
		ctx, cancel := context.WithCancel(command)
		context.AfterFunc(call, cancel)
		return ctx
	}
	due := confirmations{byID: map[int]func() error{}}
	check := checkCall.Handler(func(_ context.Context, m execMessage) (verdictMessage, error) {
		const longestChain = 16
		if m.ID < 1 || m.Parent < 0 || m.Parent >= m.ID || len(m.Chain) > longestChain || len(m.Chain) == 0 && m.Refusal == "" {
			return verdictMessage{}, errProtocol
		}
		exec := Exec{ID: m.ID, Parent: m.Parent, Dir: string(m.Dir), Refusal: string(m.Refusal)}
		for _, i := range m.Chain {
			exec.Chain = append(exec.Chain, Image{Path: string(i.Path), File: string(i.File), Argv: convert[string](i.Argv), Loaded: i.Loaded})
		}
		return due.messageOf(m.ID, checker.Check(command, exec)), nil
	})
	await := awaitCall.Handler(func(ctx context.Context, id int) (verdictMessage, error) {
		return due.messageOf(id, checker.Await(within(ctx), id)), nil
	})
	confirm := confirmCall.Handler(func(_ context.Context, id int) (None, error) {
		if confirm := due.take(id); confirm != nil {
			return None{}, confirm()
		}
		return None{}, errProtocol
	})
	ended := endedCall.Handler(func(_ context.Context, end ExecEnd) (None, error) {
		if !slices.Contains(endings, end.How) || !plausible(Result{ExitCode: end.ExitCode}) {
			return None{}, errProtocol
		}
		due.take(end.ID)
		checker.Ended(end)
		return None{}, nil
	})
	done := make(chan struct{})
	go func() {
		defer close(done)
		line.Serve(context.Background(), check, await, confirm, ended)
	}()
	return theirs, func() {
		closeAll(theirs)
		line.Close()
		<-done
	}, nil
}

// remoteChecker is the monitor's Checker, as the runner sees it. A call that fails denies.
type remoteChecker struct{ line *link.Line }

func (c remoteChecker) Check(_ context.Context, exec Exec) Verdict {
	m := execMessage{ID: exec.ID, Parent: exec.Parent, Dir: workspace.Path(exec.Dir), Refusal: workspace.Path(exec.Refusal)}
	for _, i := range exec.Chain {
		m.Chain = append(m.Chain, imageMessage{workspace.Path(i.Path), workspace.Path(i.File), convert[workspace.Path](i.Argv), i.Loaded})
	}
	answer, err := checkCall.Call(c.line, m)
	return c.verdict(exec.ID, answer, err)
}

func (c remoteChecker) Await(ctx context.Context, id int) Verdict {
	answer, err := awaitCall.Call(ctx, c.line, id)
	return c.verdict(id, answer, err)
}

func (c remoteChecker) verdict(id int, m verdictMessage, err error) Verdict {
	if err != nil {
		return Verdict{}
	}
	v := Verdict{Allow: m.Allow, Pending: m.Pending, Message: string(m.Message)}
	if m.Confirm {
		v.Confirm = func() error {
			_, err := confirmCall.Call(c.line, id)
			return err
		}
	}
	return v
}

func (c remoteChecker) Ended(end ExecEnd) {
	_, _ = endedCall.Call(c.line, end) // there is nobody else to tell
}
