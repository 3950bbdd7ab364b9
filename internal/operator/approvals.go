package operator

import (
	"context"
	"net/http"
	"slices"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
)

// Settled answers a request that approves, denies or removes something.
type Settled struct {
	ID    string `json:"id"`
	State string `json:"state"`
}

func (a *API) listApprovals(w http.ResponseWriter, r *http.Request) error {
	v := a.viewerOf(r)
	return api.WriteList(w, slices.DeleteFunc(a.Broker.Approvals.List(), func(q approval.Request) bool { return !v.seesQuestion(q.Caller) }))
}

// answerApproval needs no record of its own: the request that waits records its answer.
func (a *API) answerApproval(choice approval.Choice) api.Handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		settled := Settled{ID: r.PathValue("id"), State: "approved"}
		if choice == approval.No {
			settled.State = "denied"
		}
		if err := a.Broker.MayAnswer(api.CallerOf(r), settled.ID, choice); err != nil {
			return err
		}
		answer := approval.Answer{Choice: choice, By: api.CallerOf(r).From(), Via: approval.ViaSocket}
		if err := a.extend(&answer, settled.ID, r.URL.Query()["for"]); err != nil {
			return fault.Invalid.Of(err)
		}
		if err := a.Broker.Approvals.Answer(settled.ID, answer); err != nil {
			return fault.NotFound.Of(err)
		}
		return api.WriteJSON(w, settled)
	}
}

func (a *API) waitingApprovals(context.Context) ([]api.Waiting, error) {
	var waiting []api.Waiting
	for _, request := range a.Broker.Approvals.List() {
		kind := "command"
		if request.Host != "" {
			kind = "connection"
		}
		waiting = append(waiting, api.Waiting{
			Kind: kind, ID: request.ID, Summary: request.Agent + ": " + request.Summary(),
			Command: "supervisor approvals approve " + request.ID,
		})
	}
	return waiting, nil
}
