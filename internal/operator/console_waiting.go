package operator

import (
	"context"
	"net/http"
	"slices"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/insight/index"
)

const (
	// A question that is over maxQuestion, or comes after maxQuestions bytes of others,
	// is sent in part and with no digest. So it cannot be approved here.
	maxQuestion  = 256 << 10
	maxQuestions = 2 << 20
	maxParents   = 16
)

func (a *API) allThatWaits(r *http.Request, _ calls.None) ([]api.Waiting, error) {
	status, err := a.Status(r.Context())
	if err == nil {
		err = a.narrowStatus(r.Context(), a.viewerOf(r), &status)
	}
	for i := range status.Waiting {
		status.Waiting[i].Summary = insight.Shorten(status.Waiting[i].Summary, 4<<10)
	}
	return status.Waiting, err
}

func (a *API) questions(r *http.Request, _ calls.None) (all []calls.Question, _ error) {
	v, room := a.viewerOf(r), maxQuestions
	lookingUp, cancel := context.WithTimeout(r.Context(), 500*time.Millisecond)
	defer cancel()
	for _, request := range a.Broker.Approvals.List() {
		if !v.seesQuestion(request.Caller) {
			continue
		}
		q := calls.Question{
			Request: request, Parents: a.commandsAbove(lookingUp, request.Parent),
			MayApprove: a.Broker.CouldAnswer(v.caller, request, approval.Once), MayDeny: a.Broker.CouldAnswer(v.caller, request, approval.No),
		}
		if size := len(request.Describe()); size <= min(maxQuestion, room) {
			q.Digest, room = request.Digest(), room-size
		} else {
			q.Command, q.Content, q.Env, q.RunsAs, q.Programs = insight.Shorten(q.Command, 1<<10), "", "", nil, nil
		}
		all = append(all, q)
	}
	return all, nil
}

// commandsAbove returns the command that has an id, and before it those that started it.
// "…" stands for any that were not found.
func (a *API) commandsAbove(ctx context.Context, id string) (commands []string) {
	for id != "" {
		record, err := a.newest(ctx, index.Query{Equal: map[string]string{index.ID.String(): id, index.Event.String(): "started"}})
		if err != nil || record.Seq == 0 || len(commands) == maxParents {
			commands = append(commands, "…")
			break
		}
		commands, id = append(commands, insight.Shorten(record.Command, 512)), record.Parent
	}
	slices.Reverse(commands)
	return commands
}

func (a *API) approveShown(r *http.Request, yes calls.Yes) (none calls.None, _ error) {
	id, by := r.PathValue("id"), api.CallerOf(r)
	if err := a.Broker.MayAnswer(by, id, approval.Once); err != nil {
		return none, err
	}
	answer := approval.Answer{Choice: approval.Once, By: by.From(), Via: approval.ViaConsole}
	if yes.For != "" {
		if err := a.extend(&answer, id, []string{yes.For}); err != nil {
			return none, fault.Invalid.Of(err)
		}
	}
	return none, fault.Conflict.Of(a.Broker.Approvals.AnswerShown(id, yes.Digest, answer))
}

// denyShown takes no digest, so that what is too long to show can still be refused.
func (a *API) denyShown(r *http.Request, none calls.None) (calls.None, error) {
	id, by := r.PathValue("id"), api.CallerOf(r)
	if err := a.Broker.MayAnswer(by, id, approval.No); err != nil {
		return none, err
	}
	return none, fault.NotFound.Of(a.Broker.Approvals.Answer(id, approval.Answer{By: by.From(), Via: approval.ViaConsole}))
}
