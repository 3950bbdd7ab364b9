package operator

import (
	"cmp"
	"context"
	"net/http"
	"slices"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/who"
)

// CheckpointRequest is the body of the routes that change checkpoints.
type CheckpointRequest struct {
	Agent string `json:"agent,omitempty"`
	// Session is as in WorkspaceRequest.
	Session string    `json:"session,omitempty"`
	Here    *who.Here `json:"here,omitempty"`
	// Name is the checkpoint's, or the id of one that exists.
	Name       string `json:"name"`
	NewSession string `json:"new_session,omitempty"`
}

// CheckpointOutcome is their answer.
type CheckpointOutcome struct {
	core.Checkpoint
	State      string `json:"state"`
	NewSession string `json:"new_session,omitempty"`
}

func (a *API) checkpointOwner(r *http.Request, target api.Target) (who.Caller, error) {
	caller, err := a.stageCaller(r, target)
	if stage, ok := a.Pipeline.StageNamed(caller.Session); ok && err == nil && a.viewerOf(r).drives(stage.Caller) {
		return stage.Caller, nil
	}
	return caller, err
}

func (a *API) listCheckpoints(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	target := api.Target{Agent: query.Get("agent"), Session: query.Get("session")}
	if folder := query.Get("folder"); folder != "" {
		target.Here = &who.Here{Folder: folder}
	}
	owner, err := a.checkpointOwner(r, target)
	if err != nil {
		return err
	}
	list, err := a.Pipeline.Checkpoints(r.Context(), owner)
	if err != nil {
		return err
	}
	return api.WriteList(w, slices.DeleteFunc(list, func(c core.Checkpoint) bool {
		return query.Get("all") != "true" && c.Name != "" && c.Session != cmp.Or(owner.Session, core.MainSession)
	}))
}

type checkpointChange func(ctx context.Context, owner, by who.Caller, name string) (core.Checkpoint, error)

func (a *API) changeCheckpoint(state string) api.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		body, err := api.ReadJSON[CheckpointRequest](w, r)
		if err != nil {
			return err
		}
		owner, err := a.checkpointOwner(r, api.Target{Agent: body.Agent, Session: body.Session, Here: body.Here})
		if err != nil {
			return err
		}
		outcome := CheckpointOutcome{State: state}
		outcome.Checkpoint, err = map[string]checkpointChange{
			"checkpointed": a.Pipeline.TakeCheckpoint, "restored": a.Pipeline.RestoreCheckpoint, "forgotten": a.Pipeline.ForgetCheckpoint,
			"forked": func(ctx context.Context, owner, by who.Caller, name string) (core.Checkpoint, error) {
				outcome.NewSession = body.NewSession
				return a.Pipeline.ForkCheckpoint(ctx, owner, by, name, body.NewSession)
			},
		}[state](r.Context(), owner, api.CallerOf(r), body.Name)
		if err != nil {
			return err
		}
		return api.WriteJSON(w, outcome)
	}
}
