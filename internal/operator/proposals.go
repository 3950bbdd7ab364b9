package operator

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight/review"
)

// heldChange describes the proposal that waits, if there is one. It is a notice:
// whatever depends on the ledger reports when that cannot be read.
func (a *API) heldChange() *api.Waiting {
	ledger, err := review.Read(a.Config().StateDir)
	if err != nil || ledger.Waiting() == nil {
		return nil
	}
	p := ledger.Waiting()
	waiting := &api.Waiting{Kind: "policy", ID: p.ID, Summary: p.Summary(), Command: p.Command()}
	if a.Service == nil {
		waiting.Summary += "; only the service holds it back"
	}
	return waiting
}

func (a *API) heldChangeFor(r *http.Request) *api.Waiting {
	if !a.viewerOf(r).Role.SeesOthers() {
		return nil
	}
	return a.heldChange()
}

func (a *API) waitingProposals(context.Context) ([]api.Waiting, error) {
	if waiting := a.heldChange(); waiting != nil {
		return []api.Waiting{*waiting}, nil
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
	return api.WriteList(w, proposals)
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
	if a.Service != nil {
		if _, err := a.Service.Reload(api.CallerOf(r)); err != nil {
			return &api.StatusError{Status: http.StatusUnprocessableEntity, Err: fmt.Errorf("the change is accepted, but %w", err)}
		}
	}
	return api.WriteJSON(w, Settled{ID: id, State: "accepted"})
}

func (a *API) rejectProposal(w http.ResponseWriter, r *http.Request) error {
	id := r.PathValue("id")
	if err := a.settleProposal(r, "rejected", func(ledger *review.Ledger) (*review.Proposal, error) { return ledger.Reject(id) }); err != nil {
		return err
	}
	return api.WriteJSON(w, Settled{ID: id, State: "rejected"})
}

// settleProposal records an answer, and only then stores it.
func (a *API) settleProposal(r *http.Request, state string, settle func(*review.Ledger) (*review.Proposal, error)) error {
	if a.heldChange() == nil {
		return fault.NotFound.Of(fault.New("no change of policy is waiting").
			Hint("after editing the configuration, run: supervisor reload"))
	}
	return review.Update(a.Config().StateDir, func(ledger *review.Ledger) error {
		p, err := settle(ledger)
		if err != nil {
			return fault.Conflict.Of(err)
		}
		if a.Service != nil {
			slog.Info("a change of policy was "+state, "id", p.ID, "by", api.CallerOf(r).From())
		}
		record := PolicyRecord(p.ID, state, p.Changes)
		record.Approver = api.CallerOf(r).From()
		return a.Pipeline.Record(operatorOf(r), record)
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
