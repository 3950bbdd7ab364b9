package core

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
	"agent-supervisor/policy"
)

// Request is a proposed command.
type Request struct {
	Caller who.Caller
	// Line is parsed, unless Argv is not nil.
	Line string
	Argv []string
	// Dir, an absolute path, and Env, NAME=value pairs, are the command's own. They are
	// shown and recorded, but no rule looks at Env: the channel must bound it.
	Dir string
	Env []string
	// Screen, if set, is asked before the policy, and again after a reload. Its error
	// is a denial under RuleScreen.
	Screen func(*config.Agent) error
	// Approver settles an ask decision. With nil the answer is no.
	Approver approval.Approver
	// Stdin is /dev/null if nil. Stdout and Stderr discard if nil.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	// Timeout is for Start, under which the agent's limits on time and output are lifted.
	Timeout time.Duration
	// OnStart, if set, is called once the command is past every check.
	OnStart  func()
	Terminal *Terminal
}

// Terminal asks for a pseudo-terminal, relayed over Stdin and Stdout.
type Terminal = runner.Terminal

// TerminalSize is what a Terminal is resized to.
type TerminalSize = runner.Size

// RuleScreen denies a command for its folder or its variables.
const RuleScreen = "environment"

// maxRecordedLine is above the parser's limit: only a refused line is cut.
const maxRecordedLine = 128 << 10

// Exec takes a command through the pipeline.
func (p *Pipeline) Exec(ctx context.Context, req Request) Result {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	process := &Process{p: p, stop: stop, done: make(chan struct{})}
	req.Stdout, req.Stderr = recentWriter{&process.recent, req.Stdout}, recentWriter{&process.recent, req.Stderr}
	return p.exec(ctx, req, process)
}

func (p *Pipeline) exec(ctx context.Context, req Request, process *Process) (result Result) {
	defer func() { process.ended(result) }()
	a := &attempt{p: p, caller: req.Caller, approver: req.Approver, env: escape.Shell(req.Env)}
	a.record.Command = req.Line
	if req.Argv != nil {
		a.record.Command = escape.Shell(req.Argv)
	}
	a.record.Command = a.record.Command[:min(len(a.record.Command), maxRecordedLine)]
	if process.lasts() || req.Dir != "" || a.env != "" {
		a.record.Detail = map[string]string{"dir": req.Dir, "env": a.env}
		if maps.DeleteFunc(a.record.Detail, func(_, value string) bool { return value == "" }); process.lasts() {
			a.record.Detail["long_lived"] = "true"
		}
	}
	globs := &expander{p: p}
	a.decide = func(agent *config.Agent) (policy.Verdict, error) {
		return globs.decide(ctx, a.caller, agent, req)
	}
	return a.perform(ctx, func(agent *config.Agent, verdict policy.Verdict, box *liveBox) Result {
		return a.run(ctx, req, process, agent, verdict, box)
	})
}

// Explain returns the verdict on a command, without running or recording it.
func (p *Pipeline) Explain(ctx context.Context, req Request) (policy.Verdict, error) {
	caller, release, err := p.Hold(req.Caller)
	if err != nil {
		return policy.Verdict{}, err
	}
	defer release()
	agent, err := p.Config().AgentOf(caller)
	if err != nil {
		return policy.Verdict{}, err
	}
	return (&expander{p: p}).decide(ctx, caller, agent, req)
}

// An expander asks init for the matches of a line's patterns. They are frozen
// after the first decision, so that a second one sees the same words.
type expander struct {
	p       *Pipeline
	matches map[string][]string
	frozen  bool
}

func (e *expander) decide(ctx context.Context, c who.Caller, agent *config.Agent, req Request) (policy.Verdict, error) {
	if req.Screen != nil {
		if why := req.Screen(agent); why != nil {
			return policy.Verdict{Rule: RuleScreen, Reason: why.Error()}, nil //nolint:nilerr // a denial is no failure
		}
	}
	env := Environment(agent)
	env.Dir = req.Dir
	if req.Argv != nil {
		return agent.Policy.DecideArgv(req.Argv, env), nil
	}
	var failure error
	env.Glob = func(pattern string) ([]string, error) {
		if matches, ok := e.matches[pattern]; ok || e.frozen {
			return slices.Clone(matches), nil
		}
		var matches []string
		var refusal error
		failure = e.p.withSession(ctx, c, func(s *session) error {
			box, err := e.p.ready(ctx, s, c, e.p.current.Load())
			if err == nil {
				matches, refusal = globFrom(ctx, box, req.Dir, pattern)
			}
			return err
		})
		if e.matches == nil {
			e.matches = map[string][]string{}
		}
		e.matches[pattern] = matches
		return slices.Clone(matches), errors.Join(failure, refusal)
	}
	verdict := agent.Policy.DecideLine(req.Line, env)
	e.frozen = true
	return verdict, failure
}

// globFrom lists a pattern's matches as a command that starts in dir would name them.
func globFrom(ctx context.Context, box *liveBox, dir, pattern string) ([]string, error) {
	if dir == "" || strings.HasPrefix(pattern, "/") {
		return box.Glob(ctx, pattern)
	}
	dir = strings.TrimSuffix(dir, "/") + "/"
	matches, err := box.Glob(ctx, globLiteral(dir)+pattern)
	for i, match := range matches {
		matches[i] = strings.TrimPrefix(match, dir)
	}
	return matches, err
}

func (a *attempt) run(ctx context.Context, req Request, process *Process, agent *config.Agent, verdict policy.Verdict, box *liveBox) Result {
	if req.OnStart != nil {
		req.OnStart()
	}
	output := sample{keep: int(a.p.Config().Audit.KeepOutput)}
	command := runner.Command{
		Stdin:    output.watchInput(req),
		Stdout:   sampleWriter{sample: &output, to: req.Stdout},
		Stderr:   sampleWriter{sample: &output, to: req.Stderr, stderr: true},
		Terminal: req.Terminal, Dir: req.Dir, Env: req.Env, Timeout: req.Timeout, Name: a.record.ID,
	}
	if agent.Policy.ChecksChildren() {
		a.children = a.newChildren(agent, verdict, process.lasts())
		command.Checker = a.children
	}
	if process.lasts() {
		var done func()
		ctx, done = a.whileAllowed(ctx, verdict)
		defer done()
	} else {
		command.Timeout, command.MaxOutput = agent.Limits.Timeout.Duration, int64(agent.Limits.Output)
	}
	for _, part := range launched(verdict) {
		command.Programs = append(command.Programs, runner.Program{Path: part.Path, Argv: part.Argv})
	}
	start := time.Now()
	ran, err := process.run(ctx, a, command)
	elapsed, refusal := time.Since(start), a.children.finish()

	outcome := output.outcome(a.p.options)
	var result Result
	switch missing, isMissing := errors.AsType[*runner.NotFoundError](err); {
	case isMissing:
		result = a.result(StatusNotFound, notFound(launched(verdict)[missing.Index].Argv[0], existsInside(ctx, box, missing.Path)))
	case err != nil && ctx.Err() != nil:
		result = a.cancelledResult(ctx)
	case errors.Is(err, runner.ErrDenied):
		result = a.result(StatusDenied, refusal)
	case errors.Is(err, syscall.EAGAIN): // a part of the pipeline could not be forked
		outcome.Layer = audit.LayerLimit
		result = a.result(StatusError, a.limitReason("pids", agent.Limits))
	case err != nil:
		result = a.result(StatusError, err.Error())
	case ran.TimedOut && process.lasts():
		outcome.Layer = audit.LayerLimit
		result = a.result(StatusTimeout, fmt.Sprintf("stopped at its timeout of %v", req.Timeout))
	case ran.TimedOut:
		outcome.Layer = audit.LayerLimit
		result = a.result(StatusTimeout, a.limitReason("timeout", agent.Limits))
	case ran.Limit != "":
		outcome.Layer = audit.LayerLimit
		result = a.result(StatusKilled, a.limitReason(ran.Limit, agent.Limits))
	case refusal != "": // which explains a "Permission denied" better than a guess
		result = a.result(StatusExited, "")
		if result.ExitCode = ran.ExitCode; req.Terminal == nil && !output.mentions(refusal) {
			result.Warning = refusal
		}
	default:
		result = a.result(StatusExited, "")
		if result.ExitCode = ran.ExitCode; ran.ExitCode != 0 {
			result.Wall = a.inferWall(ctx, agent, box, ran, &output)
		}
		if ran.ExitCode != 0 && output.symptom() != "" {
			outcome.Layer, outcome.Inferred = audit.LayerSandbox, true
			outcome.Reason = "probably stopped by the sandbox: " + output.symptom()
		}
	}
	if why := process.stoppedFor(); why != nil {
		outcome.Reason = why.Error()
	}
	result.Truncated, result.DurationMS = ran.Truncated, float64(elapsed.Microseconds())/1000
	a.recordRefusedCalls(ran.Refused)
	return a.finish(result, outcome)
}

// existsInside asks init about a path, which runs no program. It says yes if
// init cannot tell, so that nothing is called missing on a guess.
func existsInside(ctx context.Context, box *liveBox, path string) bool {
	matches, err := box.Glob(ctx, globLiteral(path))
	return err != nil || len(matches) > 0
}

// globLiteral returns the pattern that matches only path.
func globLiteral(path string) string {
	return strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace(path)
}

func (a *attempt) limitReason(limit string, limits config.Limits) string {
	values := map[string]string{
		"timeout": limits.Timeout.String(), "memory": limits.Memory.String(), "pids": fmt.Sprint(limits.Pids, " processes"),
		"output": limits.Output.String(), "stage": limits.Stage.String(), "home": limits.Home.String(),
	}
	return fault.Join("stopped at the "+limit+" limit of "+values[limit], "raise "+settingKey(a.caller.Agent, "limits."+limit))
}

// recordRefusedCalls writes one record for each system call that seccomp
// refused, however often it was made.
func (a *attempt) recordRefusedCalls(refused map[string]int) {
	for _, name := range slices.Sorted(maps.Keys(refused)) {
		record := audit.Record{
			Event: audit.EventProbe, ID: a.record.ID, Command: a.record.Command, Rule: "seccomp/" + name, Count: int64(refused[name]),
			Reason: "the system call " + name + " is not allowed", Policy: a.record.Policy,
		}
		// libuv, and so Node.js, tries this as it starts. The other io_uring calls
		// need a ring, so a program that makes them is not just probing.
		if name != "io_uring_setup" {
			record.Event, record.Decision, record.Layer = audit.EventDenied, policy.Deny.String(), audit.LayerSeccomp
		}
		// If the log fails here, it fails for the result too, which says so.
		_ = a.p.options.Log.AppendUnsynced(a.caller.Stamp(record))
	}
}
