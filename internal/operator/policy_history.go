package operator

import (
	"net/http"
	"slices"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/rulebook"
)

// PastPolicy is one line of GET /v1/policy/history.
type PastPolicy struct {
	// ID is the hash that records have as their policy.
	ID     string    `json:"id"`
	Time   time.Time `json:"time"`
	Agent  string    `json:"agent"`
	Here   bool      `json:"here,omitempty"`
	Policy string    `json:"policy"`
	// Until is when other rules took their place.
	Until time.Time `json:"until,omitzero"`
}

// PolicyText answers GET /v1/policy/history/HASH.
type PolicyText struct {
	ID   string `json:"id"`
	Text string `json:"text"`
}

// visibleHistory keeps a person to the rules of their own agents.
func (a *API) visibleHistory(r *http.Request) ([]rulebook.Entry, error) {
	v := a.viewerOf(r)
	entries, err := rulebook.History(a.Config().AuditDir())
	return slices.DeleteFunc(entries, func(e rulebook.Entry) bool { return !v.Role.SeesOthers() && !v.Has(e.Agent) }), err
}

func (a *API) policyHistory(w http.ResponseWriter, r *http.Request) error {
	entries, err := a.visibleHistory(r)
	if err != nil {
		return err
	}
	past := make([]PastPolicy, len(entries))
	for i, e := range entries {
		past[i] = PastPolicy{ID: e.Hash, Time: e.Time, Agent: e.Agent, Here: e.Here, Policy: e.Policy}
		if next := slices.IndexFunc(entries[i+1:], e.Follows); next >= 0 {
			past[i].Until = entries[i+1+next].Time
		}
	}
	return api.WriteList(w, past)
}

func (a *API) pastPolicy(w http.ResponseWriter, r *http.Request) error {
	entries, err := a.visibleHistory(r)
	if err != nil {
		return err
	}
	hash, text, err := rulebook.Text(a.Config().AuditDir(), entries, r.PathValue("hash"))
	if err != nil {
		return err
	}
	return api.WriteJSON(w, PolicyText{hash, text})
}
