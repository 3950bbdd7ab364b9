package core

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/who"
	"agent-supervisor/policy"
)

// An attempt is one request on its way through the pipeline.
type attempt struct {
	p        *Pipeline
	caller   who.Caller
	session  *session
	approver approval.Approver
	// decide gives the verdict under one agent's configuration.
	decide func(*config.Agent) (policy.Verdict, error)
	// content is what write_file will write.
	content string
	// env is the command's own variables, which a record may clip.
	env string
	// hasTurn is whether it holds its session's turn.
	hasTurn bool
	// beside is set for work on files and ports, which needs no turn once there is a sandbox.
	beside, changesNothing bool
	pace                   pace
	// built is the sandbox that it was given.
	built *builtBox
	// box is set once the attempt is launched.
	box *liveBox
	// children is set once a command runs whose children are checked.
	children *children
	// record holds what all of the attempt's audit records share.
	record audit.Record
}

// perform takes an attempt through every step. Only if all of them admit it
// does act get the sandbox, in the session's turn and after the record.
func (a *attempt) perform(ctx context.Context, act func(*config.Agent, policy.Verdict, *liveBox) Result) Result {
	a.record.ID = newID()
	var err error
	if a.session, a.caller, err = a.p.enter(a.caller); err != nil {
		return a.fail(ctx, err)
	}
	defer a.p.leave(a.session)

	asked := a.p.current.Load()
	shownAgent, shown, err := a.verdict(asked)
	if result, refused := a.refusal(ctx, shown, err); refused {
		return result
	}
	if shown.Decision == policy.Ask {
		answer, err := a.approve(ctx, asked, shownAgent)
		if err != nil {
			return a.result(StatusError, err.Error())
		}
		a.record.Approver = answer.By
		if answer.Choice == approval.No {
			result := a.refuse(StatusDeclined, audit.LayerApproval, cmp.Or(answer.Reason, "a person said no"))
			result.ByPerson = answer.By != ""
			return result
		}
	}

	if err := a.takePlace(ctx, asked); err != nil {
		return a.fail(ctx, err)
	}
	defer a.endTurn()
	if !a.hasTurn {
		return a.launch(ctx, a.built.liveBox, func() Result { return act(shownAgent, shown, a.box) })
	}
	// Building a sandbox takes time too, so the last look comes after it.
	for gen, agent := asked, shownAgent; ; {
		if now := a.p.current.Load(); now != gen {
			// The configuration changed while the request waited: decide again.
			var verdict policy.Verdict
			gen = now
			agent, verdict, err = a.verdict(gen)
			if result, refused := a.refusal(ctx, verdict, err); refused {
				return result
			}
			if verdict.Decision < shown.Decision || !reflect.DeepEqual(verdict.Stages, shown.Stages) ||
				!reflect.DeepEqual(verdict.Shell, shown.Shell) || agent.Workspace != shownAgent.Workspace {
				return a.refuse(StatusDenied, audit.LayerPolicy, "the configuration changed while the command waited; send it again")
			}
		}
		box, err := a.p.ready(ctx, a.session, a.caller, gen)
		// A reload revokes the passes before it takes effect, so in this order
		// none slips between the two.
		current := a.p.current.Load() == gen
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return a.fail(ctx, err)
		}
		if current {
			a.built = &builtBox{box, gen, a.session.spec}
			a.session.built.Store(a.built)
			return a.launch(ctx, box, func() Result { return act(agent, shown, box) })
		}
	}
}

func (a *attempt) endTurn() {
	if a.hasTurn {
		a.hasTurn = false
		a.session.endTurn()
	}
}

func (a *attempt) launch(ctx context.Context, box *liveBox, act func() Result) Result {
	if !a.changesNothing {
		if err := box.BeginChanges(); err != nil {
			if a.hasTurn && !a.session.busy() {
				a.session.closeBox()
			}
			return a.fail(ctx, err)
		}
		defer box.EndChanges()
	}
	if err := ctx.Err(); err != nil {
		return a.fail(ctx, err)
	}
	started := a.record
	started.Event = audit.EventStarted
	var warning string
	if missing := box.Missing(); len(missing) > 0 {
		started.Detail = map[string]string{"missing": strings.Join(missing, ",")}
		maps.Copy(started.Detail, a.record.Detail)
		warning = missingWarning(missing)
	}
	if err := a.p.Record(a.caller, started); err != nil {
		return a.result(StatusError, err.Error())
	}
	if err := ctx.Err(); err != nil { // revoked while the record went to disk
		return a.fail(ctx, err)
	}
	a.box = box
	result := act()
	warnings := slices.DeleteFunc([]string{result.Warning, warning, box.HideWarning()}, func(text string) bool { return text == "" })
	result.Warning, result.Missing = strings.Join(warnings, "\n"), box.Missing()
	return result
}

// verdict decides the attempt and notes the decision for its records.
func (a *attempt) verdict(gen *generation) (*config.Agent, policy.Verdict, error) {
	agent, err := gen.config.AgentOf(a.caller)
	if err != nil {
		return nil, policy.Verdict{}, err
	}
	verdict, err := a.decide(agent)
	a.record.Decision, a.record.Rule, a.record.Reason = verdict.Decision.String(), verdict.Rule, verdict.Reason
	a.record.Policy = a.p.rulesOf(gen, a.caller)
	noteCommands(&a.record, verdict)
	return agent, verdict, err
}

// refusal ends an attempt whose verdict does not let it go on.
func (a *attempt) refusal(ctx context.Context, verdict policy.Verdict, err error) (Result, bool) {
	switch {
	case err != nil:
		return a.fail(ctx, err), true
	case verdict.Syntax:
		return a.refuse(StatusDenied, audit.LayerParser, verdict.Reason), true
	case verdict.Decision != policy.Allow && verdict.Decision != policy.Ask:
		return a.refuse(StatusDenied, audit.LayerPolicy, verdict.Reason), true
	}
	for _, part := range launched(verdict) {
		if part.Path == "" {
			return a.finish(a.result(StatusNotFound, notInstalled(part.Argv[0])), audit.Record{}), true
		}
	}
	return Result{}, false
}

// standingKey is a digest of all that a person saw when answering "always".
type standingKey [sha256.Size]byte

const maxStanding = 4096

// approve settles an ask decision. Its error is that of the audit log.
func (a *attempt) approve(ctx context.Context, gen *generation, agent *config.Agent) (approval.Answer, error) {
	if a.approver == nil {
		return approval.Answer{Reason: "the command needs approval and there is nobody to ask"}, nil
	}
	request := approval.Request{
		Caller: a.caller.Owner(), Other: a.caller.Other, // so one's own "always" on another route does not stand
		Command: a.record.Command, Programs: a.record.Programs, Workspace: agent.Workspace,
		Rule: a.record.Rule, Reason: a.record.Reason, Content: a.content,
		Dir: a.record.Detail["dir"], Env: a.env, RunsAs: runsAs(a.record),
	}
	if len(a.record.Stages) > 0 && !isShellLine(a.record) && a.record.Parent == "" {
		parts := make([]string, len(a.record.Stages))
		for i, argv := range a.record.Stages {
			parts[i] = escape.Shell(argv)
		}
		request.Command = strings.Join(parts, " | ")
	}
	seen, err := json.Marshal(request)
	if err != nil {
		return approval.Answer{Reason: err.Error()}, nil
	}
	key, s := standingKey(sha256.Sum256(seen)), a.session

	a.p.mu.Lock()
	standing := s.standing[key] == gen
	a.p.mu.Unlock()
	if standing {
		return approval.Answer{Choice: approval.Once, By: "standing approval"}, nil
	}
	request.ID, request.Parent = a.record.ID, a.record.Parent
	answer, err := a.ask(ctx, request)
	if err == nil && answer.Choice == approval.Always {
		a.p.mu.Lock()
		defer a.p.mu.Unlock()
		if s.standing == nil || len(s.standing) >= maxStanding {
			s.standing = map[standingKey]*generation{}
		}
		s.standing[key] = gen
	}
	return answer, err
}

func (a *attempt) result(status Status, reason string) Result {
	return Result{ID: a.record.ID, Status: status, ExitCode: status.ExitCode(), Rule: a.record.Rule, Reason: reason}
}

// refuse records that a layer stopped the attempt before it ran.
func (a *attempt) refuse(status Status, layer audit.Layer, reason string) Result {
	r := a.record
	r.Event, r.Status, r.Decision, r.Layer, r.Reason = audit.EventDenied, string(status), policy.Deny.String(), layer, reason
	if status == StatusDeclined {
		r.Event = audit.EventDeclined
	}
	if err := a.p.Record(a.caller, r); err != nil {
		return a.result(StatusError, err.Error())
	}
	return a.result(status, reason)
}

// fail records that the supervisor could not carry out the attempt.
func (a *attempt) fail(ctx context.Context, err error) Result {
	if limit, ok := errors.AsType[*LimitError](err); ok {
		a.record.Rule = limit.Setting
		return a.refuse(StatusError, audit.LayerLimit, err.Error())
	}
	if ctx.Err() != nil {
		return a.finish(a.cancelledResult(ctx), audit.Record{})
	}
	return a.finish(a.result(StatusError, err.Error()), audit.Record{})
}

// cancelledResult tells an operator's stop from every other end of a request's context.
func (a *attempt) cancelledResult(ctx context.Context) Result {
	if stop, ok := errors.AsType[stoppedError](context.Cause(ctx)); ok {
		return a.result(StatusKilled, stop.Error())
	}
	return a.result(StatusError, cancelled(ctx).Error())
}

// finish records a result, with the details of the outcome that are given.
func (a *attempt) finish(result Result, outcome audit.Record) Result {
	r := a.record
	r.Event, r.Status, r.Reason = audit.EventResult, string(result.Status), cmp.Or(result.Reason, outcome.Reason)
	r.ExitCode, r.DurationMS = &result.ExitCode, result.DurationMS
	r.OutputBytes, r.Excerpt, r.Layer, r.Inferred = outcome.OutputBytes, outcome.Excerpt, outcome.Layer, outcome.Inferred
	r.ExcerptCut, r.StderrBytes, r.StdinBytes, r.Streams = outcome.ExcerptCut, outcome.StderrBytes, outcome.StdinBytes, outcome.Streams
	r.Stages, r.Programs, r.Approver = nil, nil, ""
	if a.box != nil && a.box.HideWarning() != "" {
		r.Detail = map[string]string{"hidden": a.box.HideWarning()}
		maps.Copy(r.Detail, a.record.Detail)
	}
	if err := a.p.options.Log.AppendUnsynced(a.caller.Stamp(r)); err != nil {
		result.Warning = "the result could not be recorded: " + err.Error()
	}
	return result
}
