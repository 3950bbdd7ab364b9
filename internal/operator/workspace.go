package operator

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/core"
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
	asExec := r.Clone(r.Context())
	asExec.URL.Path = "/v1/exec"
	caller, _, err := a.Pipeline.Identify(target.Claim(asExec))
	return caller, err
}

// onStage answers with what do makes of the stage that a request names.
func onStage[T any](a *API, w http.ResponseWriter, r *http.Request, use core.StageUse, do func(*core.Stage, who.Caller, workspace.Options) (T, error)) error {
	body, err := api.ReadJSON[WorkspaceRequest](w, r)
	if err != nil {
		return err
	}
	caller, err := a.stageCaller(r, api.Target{Agent: body.Agent, Session: body.Session, Here: body.Here})
	if err != nil {
		return err
	}
	var answer T
	err = a.Pipeline.WithStage(r.Context(), caller, use, func(stage *core.Stage, owner who.Caller) (err error) {
		answer, err = do(stage, owner, body.Options)
		return err
	})
	if err != nil {
		return err
	}
	return api.WriteJSON(w, answer)
}

func (a *API) diffStage(w http.ResponseWriter, r *http.Request) error {
	return onStage(a, w, r, core.ReadStage, func(stage *core.Stage, owner who.Caller, options workspace.Options) (workspace.Diff, error) {
		diff, err := stage.Diff(r.Context(), options.Paths)
		if err != nil || len(diff.Changes) == 0 {
			return diff, err
		}
		record := stageRecord(r, stage, "reviewed", diff.Summary.String())
		record.Detail["review"] = diff.Review
		return diff, a.Pipeline.Record(owner, record)
	})
}

type stageChange func(*core.Stage, context.Context, workspace.Options, workspace.Announce) (workspace.Outcome, error)

// changeStage records a change before it is made, and a failure afterwards.
func (a *API) changeStage(use core.StageUse, change stageChange) api.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		return onStage(a, w, r, use, func(stage *core.Stage, owner who.Caller, options workspace.Options) (workspace.Outcome, error) {
			outcome, err := change(stage, r.Context(), options, func(planned workspace.Outcome) error {
				record := stageRecord(r, stage, planned.State, planned.Summary.String())
				record.Detail["paths"] = somePaths(planned.Paths)
				record.Detail["risky"], record.Detail["overwrite"] = strconv.Itoa(planned.Summary.Risky), strconv.FormatBool(options.Overwrite)
				return a.Pipeline.Record(owner, record)
			})
			if err != nil {
				// The failure itself says more than one to record it would.
				_ = a.Pipeline.Record(owner, stageRecord(r, stage, "failed", err.Error()))
			}
			return outcome, err
		})
	}
}

func stageRecord(r *http.Request, stage *core.Stage, status, reason string) audit.Record {
	return audit.Record{
		Event: audit.EventWorkspace, Command: "workspace " + strings.TrimPrefix(r.URL.Path, "/v1/workspace/"),
		Status: status, Reason: reason, Approver: api.CallerOf(r).From(),
		Detail: map[string]string{"stage": stage.ID(), "workspace": string(stage.Workspace)},
	}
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
