package api

import (
	"context"
	"net/http"

	"agent-supervisor/internal/core/approval"
)

func init() {
	routes = append(routes,
		route{"GET /v1/approvals", operator, (*API).listApprovals},
		route{"POST /v1/approvals/{id}/approve", operator, answerApproval(approval.Once)},
		route{"POST /v1/approvals/{id}/deny", operator, answerApproval(approval.No)},
	)
	waitingSources = append(waitingSources, (*API).waitingApprovals)
}

// Settled answers a request that approves, denies or removes something.
type Settled struct {
	ID    string `json:"id"`
	State string `json:"state"`
}

func (a *API) listApprovals(w http.ResponseWriter, _ *http.Request) error {
	return writeList(w, a.Approvals.List())
}

// answerApproval needs no record of its own: the request that waits records its answer.
func answerApproval(choice approval.Choice) handler {
	return func(a *API, w http.ResponseWriter, r *http.Request) error {
		settled := Settled{ID: r.PathValue("id"), State: "approved"}
		if choice == approval.No {
			settled.State = "denied"
		}
		if err := a.Approvals.Answer(settled.ID, approval.Answer{Choice: choice, By: peerOf(r).String(), Via: approval.ViaSocket}); err != nil {
			return &StatusError{http.StatusNotFound, err}
		}
		return writeJSON(w, settled)
	}
}

func (a *API) waitingApprovals(context.Context) ([]Waiting, error) {
	var waiting []Waiting
	for _, request := range a.Approvals.List() {
		waiting = append(waiting, Waiting{
			Kind: "command", ID: request.ID, Summary: request.Agent + ": " + request.Command,
			Command: "supervisor approvals approve " + request.ID,
		})
	}
	return waiting, nil
}
