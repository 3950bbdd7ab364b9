package operator

import (
	"net/http"
	"slices"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/egress/grants"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

func (a *API) listGrants(w http.ResponseWriter, r *http.Request) error {
	all, err := a.Grants.List(r.Context())
	if err != nil {
		return err
	}
	for i, g := range all {
		all[i].ApprovedBy = a.Config().PersonOf(who.ParseFrom(g.Approver)).Name
	}
	v := a.viewerOf(r)
	return api.WriteList(w, slices.DeleteFunc(all, func(g grants.Grant) bool { return !v.seesQuestion(g.Caller) }))
}

func (a *API) revokeGrant(w http.ResponseWriter, r *http.Request) error {
	id, v := r.PathValue("id"), a.viewerOf(r)
	revoked, err := a.Grants.Revoke(r.Context(), api.CallerOf(r).From(), "", func(g grants.Grant) bool {
		return g.ID == id && (v.Role.AnswersOthers() || v.drives(g.Caller))
	})
	switch {
	case err != nil:
		return err
	case len(revoked) == 0:
		return fault.NotFound.Of(fault.Errorf("there is no grant %.64q", id).Hint("it may have ended; see: supervisor grants list"))
	}
	return api.WriteJSON(w, Settled{ID: id, State: "revoked"})
}

// extend applies the query's "for", which is "session" or a duration, to a yes.
func (a *API) extend(answer *approval.Answer, id string, given []string) error {
	if given == nil || answer.Choice == approval.No {
		return nil
	}
	if given[0] == "session" {
		answer.Choice = approval.Always
		return nil
	}
	var length config.Duration
	if err := length.UnmarshalText([]byte(given[0])); err != nil || length.Duration < time.Second || length.Duration > grants.Longest {
		return fault.Errorf("an answer cannot last for %.40q", given[0]).Hint("give session, or a time from 1s to 30d, such as 1h")
	}
	if slices.ContainsFunc(a.Broker.Approvals.List(), func(r approval.Request) bool { return r.ID == id && r.Host == "" }) {
		return fault.New("only a connection can be approved for a time").Hint("approve a command once, or with --for session")
	}
	answer.For = length.Duration
	return nil
}
