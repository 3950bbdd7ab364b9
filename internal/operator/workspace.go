package operator

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/workspace"
)

// WorkspaceRequest is the body of the routes under /v1/workspace.
type WorkspaceRequest struct {
	Agent string `json:"agent,omitempty"`
	// Session is the name of one of the peer's own, or the id of any stage.
	Session string    `json:"session,omitempty"`
	Here    *who.Here `json:"here,omitempty"`
	workspace.Options
}

// stageCaller names the session in which the peer's commands run.
func (a *API) stageCaller(r *http.Request, target api.Target) (who.Caller, error) {
	if stage, ok := a.Pipeline.StageNamed(target.Session); ok {
		v := a.viewerOf(r)
		if target = v.byID(target); !v.drives(stage.Caller) {
			return who.Caller{}, noStage(target.Session)
		}
	}
	asExec := r.Clone(r.Context())
	asExec.URL.Path = "/v1/exec"
	caller, _, err := a.Pipeline.Identify(target.Claim(asExec))
	return caller, err
}

func noStage(id string) error {
	return fault.NotFound.Of(fault.Errorf("you have no session %q with staged changes", id).Hint("supervisor status lists them all"))
}

// onStage answers with what do makes of the stage that a request names.
func onStage[T any](a *API, w http.ResponseWriter, r *http.Request, use core.StageUse, do stageWork[T]) error {
	body, err := api.ReadJSON[WorkspaceRequest](w, r)
	if err != nil {
		return err
	}
	answer, err := inStage(a, r, body, use, do)
	if err != nil {
		return err
	}
	return api.WriteJSON(w, answer)
}

type stageWork[T any] func(*core.Stage, core.Loan, workspace.Options) (T, error)

func inStage[T any](a *API, r *http.Request, body WorkspaceRequest, use core.StageUse, do stageWork[T]) (answer T, _ error) {
	caller, err := a.stageCaller(r, api.Target{Agent: body.Agent, Session: body.Session, Here: body.Here})
	if err != nil {
		return answer, err
	}
	err = a.Pipeline.WithStage(r.Context(), caller, use, func(stage *core.Stage, owner who.Caller) (err error) {
		if !a.viewerOf(r).drives(owner) {
			return noStage(caller.Session)
		}
		var loan core.Loan
		if use != core.DropStage {
			if loan, err = a.Pipeline.LoanOf(r.Context(), api.CallerOf(r), stage); err != nil {
				return a.Pipeline.Refuse(caller, "here", err)
			}
		}
		answer, err = do(stage, loan, body.Options)
		return err
	})
	return answer, err
}

func (a *API) diffStage(w http.ResponseWriter, r *http.Request) error {
	return onStage(a, w, r, core.ReadStage, func(stage *core.Stage, loan core.Loan, options workspace.Options) (workspace.Diff, error) {
		diff, err := stage.Diff(r.Context(), options.Paths)
		if err = cmp.Or(err, loan.Confirm(r.Context())); err != nil || len(diff.Changes) == 0 {
			return diff, err
		}
		record := stageRecord(r, stage, "reviewed", diff.Summary.String())
		record.Detail["review"] = diff.Review
		return diff, a.Pipeline.Record(stage.Caller, record)
	})
}

type stageChange func(*core.Stage, context.Context, workspace.Options, workspace.Announce) (workspace.Outcome, error)

func (a *API) changeStage(use core.StageUse, change stageChange) api.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		return onStage(a, w, r, use, a.recorded(r, change))
	}
}

// recorded records a change before it is made, and a failure afterwards.
func (a *API) recorded(r *http.Request, change stageChange) stageWork[workspace.Outcome] {
	return func(stage *core.Stage, loan core.Loan, options workspace.Options) (workspace.Outcome, error) {
		outcome, err := change(stage, r.Context(), options, func(planned workspace.Outcome) error {
			if err := loan.Confirm(r.Context(), planned.Paths...); err != nil {
				return err
			}
			record := stageRecord(r, stage, planned.State, planned.Summary.String())
			record.Detail["paths"] = somePaths(planned.Paths)
			record.Detail["risky"], record.Detail["overwrite"] = strconv.Itoa(planned.Summary.Risky), strconv.FormatBool(options.Overwrite)
			return a.Pipeline.Record(stage.Caller, record)
		})
		if err != nil {
			// The failure itself says more than one to record it would.
			_ = a.Pipeline.Record(stage.Caller, stageRecord(r, stage, "failed", err.Error()))
		}
		return outcome, err
	}
}

func stageRecord(r *http.Request, stage *core.Stage, status, reason string) audit.Record {
	record := audit.Record{
		Event: audit.EventWorkspace, Command: "workspace " + strings.TrimPrefix(r.URL.Path, "/v1/workspace/"),
		Status: status, Reason: reason, Approver: api.CallerOf(r).From(),
		Detail: map[string]string{"stage": stage.ID(), "workspace": string(stage.Workspace)},
	}
	if _, visiting := visitOf(r); visiting {
		record.Detail["via"] = "console"
	}
	return record
}

// somePaths gives more paths than a record keeps, which marks it as clipped.
func somePaths(paths []workspace.Path) string {
	words := make([]string, min(len(paths), 4096))
	for i := range words {
		words[i] = paths[i].String()
	}
	return strings.Join(words, " ")
}

func (a *API) waitingStages(context.Context) (waiting []api.Waiting, _ error) {
	for _, s := range a.Pipeline.Stages() {
		if s.Pending && !s.Scratch() {
			waiting = append(waiting, api.Waiting{
				Kind: "workspace", ID: s.ID(), Command: "supervisor workspace diff --session " + s.ID(),
				Summary: fmt.Sprintf("%s: changes to %v in the session %s of %s", s.Agent, s.Workspace, s.Session, s.From()),
			})
		}
	}
	return waiting, nil
}
