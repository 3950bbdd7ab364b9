package api

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight/review"
)

func init() {
	routes = append(routes,
		route{"GET /v1/policy/proposals", operator, (*API).listProposals},
		route{"POST /v1/policy/proposals/{id}/accept", operator, (*API).acceptProposal},
		route{"POST /v1/policy/proposals/{id}/reject", operator, (*API).rejectProposal},
	)
	waitingSources = append(waitingSources, (*API).waitingProposals)
}

// heldChange describes the proposal that waits, if there is one. It is a notice:
// whatever depends on the ledger reports when that cannot be read.
func (a *API) heldChange() *Waiting {
	ledger, err := review.Read(a.Config().StateDir)
	if err != nil || ledger.Waiting() == nil {
		return nil
	}
	p := ledger.Waiting()
	waiting := &Waiting{Kind: "policy", ID: p.ID, Summary: p.Summary(), Command: p.Command()}
	if a.Daemon == nil {
		waiting.Summary += "; only the service holds it back"
	}
	return waiting
}

func (a *API) waitingProposals(context.Context) ([]Waiting, error) {
	if waiting := a.heldChange(); waiting != nil {
		return []Waiting{*waiting}, nil
	}
	return nil, nil
}

func (a *API) listProposals(w http.ResponseWriter, _ *http.Request) error {
	ledger, err := review.Read(a.Config().StateDir)
	if err != nil {
		return err
	}
	var proposals []*review.Proposal
	if p := ledger.Waiting(); p != nil {
		proposals = append(proposals, p)
	}
	return writeList(w, proposals)
}

func (a *API) acceptProposal(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	err := a.settleProposal(r, "accepted", func(ledger *review.Ledger) (*review.Proposal, error) {
		onDisk, err := config.Load(a.Config().Path)
		if err != nil {
			return nil, err
		}
		return ledger.Accept(id, onDisk)
	})
	if err != nil {
		return err
	}
	// Should the files change just now, this reviews them like any others.
	if a.Daemon != nil {
		if _, err := a.Daemon.Reload(peerOf(r)); err != nil {
			return &StatusError{http.StatusUnprocessableEntity, fmt.Errorf("the change is accepted, but %w", err)}
		}
	}
	return writeJSON(w, Settled{ID: id, State: "accepted"})
}

func (a *API) rejectProposal(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	if err := a.settleProposal(r, "rejected", func(ledger *review.Ledger) (*review.Proposal, error) { return ledger.Reject(id) }); err != nil {
		return err
	}
	return writeJSON(w, Settled{ID: id, State: "rejected"})
}

// settleProposal records an answer, and only then stores it.
func (a *API) settleProposal(r *http.Request, state string, settle func(*review.Ledger) (*review.Proposal, error)) error {
	if a.heldChange() == nil {
		return &StatusError{http.StatusNotFound, fault.New("no change of policy is waiting").
			Hint("after editing the configuration, run: supervisor reload")}
	}
	return review.Update(a.Config().StateDir, func(ledger *review.Ledger) error {
		p, err := settle(ledger)
		if err != nil {
			return &StatusError{http.StatusConflict, err}
		}
		if a.Daemon != nil {
			slog.Info("a change of policy was "+state, "id", p.ID, "by", peerOf(r).String())
		}
		record := PolicyRecord(p.ID, state, p.Changes)
		record.Approver = peerOf(r).String()
		return a.Pipeline.Record(peerOf(r).caller(), record)
	})
}

// PolicyRecord is the audit record of what became of a change.
func PolicyRecord(id, state string, changes review.Changes) audit.Record {
	record := audit.Record{Event: audit.EventPolicy, ID: id, Status: state, Reason: "a change of policy was " + state, Detail: map[string]string{}}
	for _, change := range changes {
		record.Detail[string(change.Effect)] += change.String() + "\n"
	}
	return record
}
