package operator

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"os"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight/review"
	"agent-supervisor/policy"
)

// ExplainRequest is the body of POST /v1/policy/explain.
type ExplainRequest struct {
	api.Target
	api.Command
}

// Explanation answers POST /v1/policy/explain.
type Explanation struct {
	Decision policy.Decision `json:"decision"`
	Stages   [][]string      `json:"stages"`
	Rule     string          `json:"rule"`
	Reason   string          `json:"reason"`
	// Programs has the file that each part would run, or "" if there is none.
	Programs []string `json:"programs"`
	// Steps has the decision on each part, if the line is one for a shell.
	Steps []policy.Step `json:"steps,omitempty"`
	// Waiting is set while a change of policy is held.
	Waiting *api.Waiting `json:"waiting,omitempty"`
}

func (a *API) explain(w http.ResponseWriter, r *http.Request) error {
	body, err := api.ReadJSON[ExplainRequest](w, r)
	if err != nil {
		return err
	}
	caller, _, err := a.Pipeline.Identify(body.Claim(r))
	request, commandErr := body.Request(caller)
	if err := cmp.Or(err, commandErr); err != nil {
		return err
	}
	verdict, err := a.Pipeline.Explain(r.Context(), request)
	if err != nil {
		return err
	}
	out := Explanation{verdict.Decision, [][]string{}, verdict.Rule, verdict.Reason, []string{}, verdict.Steps, a.heldChangeFor(r)}
	for _, part := range verdict.Stages {
		out.Stages, out.Programs = append(out.Stages, part.Argv), append(out.Programs, part.Path)
	}
	return api.WriteJSON(w, out)
}

// PolicyInForce answers GET /v1/policy?agent=NAME.
type PolicyInForce struct {
	Agent     string `json:"agent"`
	Policy    string `json:"policy"`
	Pipelines bool   `json:"pipelines"`
	Globs     bool   `json:"globs"`
	Children  string `json:"children"`
	// UnlistedChildren is set where Children is "checked".
	UnlistedChildren string          `json:"unlisted_children,omitempty"`
	Shell            bool            `json:"shell"`
	Write            policy.Decision `json:"write"`
	Rules            []policy.Rule   `json:"rules"`
	Waiting          *api.Waiting    `json:"waiting,omitempty"`
}

func (a *API) showPolicy(w http.ResponseWriter, r *http.Request) error {
	agent, err := a.Config().Agent(r.URL.Query().Get("agent"))
	if err != nil {
		return fault.Invalid.Of(err)
	}
	if v := a.viewerOf(r); !v.Has(agent.Name) {
		return fault.Forbidden.Of(core.LacksAgent(v.Person, agent.Name))
	}
	p := agent.Policy
	out := PolicyInForce{agent.Name, agent.PolicyRef, p.Pipelines(), p.Globs(), "listed", "", p.Shell(), p.Write(), p.Rules(), a.heldChangeFor(r)}
	if p.ChecksChildren() {
		out.Children, out.UnlistedChildren = "checked", p.UnlistedChildren().String()
	} else if _, unrestricted := p.Children(core.Environment(agent)); unrestricted {
		out.Children = "any"
	}
	return api.WriteJSON(w, out)
}

// ReviewRequest is the body of POST /v1/policy/review. It carries the files,
// which the service may have no right to read.
type ReviewRequest struct {
	review.Snapshot
	// IsPolicy says that Path is a policy, or a preset, and not a configuration.
	IsPolicy bool `json:"is_policy,omitempty"`
	// Agent gets that policy. By default it goes to the agents that name the same
	// file, or else to the default agent.
	Agent string `json:"agent,omitempty"`
}

// Review answers POST /v1/policy/review.
type Review struct {
	Widenings  review.Changes  `json:"widenings"`
	Narrowings review.Changes  `json:"narrowings"`
	Neutral    review.Changes  `json:"neutral"`
	Replay     review.Replayed `json:"replay"`
}

func (a *API) review(w http.ResponseWriter, r *http.Request) error {
	body, err := api.ReadJSON[ReviewRequest](w, r)
	if err != nil {
		return err
	}
	old := a.Config()
	next, err := body.candidate(old)
	if err != nil {
		return fault.Invalid.Of(err)
	}
	replayed, err := review.Replay(r.Context(), audit.Query(old.AuditDir(), audit.Filter{}), old, next)
	if err != nil {
		return fmt.Errorf("cannot replay the audit log: %w", err)
	}
	changes := review.Compare(old, next)
	return api.WriteJSON(w, Review{changes.With(review.Widens), changes.With(review.Narrows), changes.With(review.Neutral), replayed})
}

func (r ReviewRequest) candidate(old *config.Config) (*config.Config, error) {
	if !r.IsPolicy {
		if r.Agent != "" {
			return nil, fault.New("a configuration is reviewed for all its agents").Hint("leave the agent out")
		}
		return config.Restore(r.Path, r.Sources)
	}
	p, err := policy.Load(r.Path, func(path string) ([]byte, error) {
		if data, ok := r.Sources[path]; ok {
			return data, nil
		}
		return nil, os.ErrNotExist
	})
	if err != nil {
		return nil, err
	}
	var agents []*config.Agent
	for _, agent := range old.Agents {
		if r.Agent == "" && agent.PolicyRef == r.Path && len(r.Sources) > 0 {
			agents = append(agents, agent)
		}
	}
	if agents == nil {
		agent, err := old.Agent(r.Agent)
		if err != nil {
			return nil, err
		}
		agents = append(agents, agent)
	}
	next := *old
	next.Agents = maps.Clone(old.Agents)
	for _, agent := range agents {
		changed := *agent
		changed.PolicyRef, changed.Policy = r.Path, p
		next.Agents[agent.Name] = &changed
	}
	return &next, nil
}

// SuggestRequest is the body of POST /v1/policy/suggest.
type SuggestRequest struct {
	Agent string `json:"agent,omitempty"`
	// Min is how often a command must have come up; the default is 2.
	Min int `json:"min,omitempty"`
}

func (a *API) suggest(w http.ResponseWriter, r *http.Request) error {
	body, err := api.ReadJSON[SuggestRequest](w, r)
	if err != nil {
		return err
	}
	if body.Min < 0 {
		return fault.Invalid.Of(fault.New("min is negative").Hint("give a count, such as 3"))
	}
	cfg := a.Config()
	agent, err := cfg.Agent(body.Agent)
	if err != nil {
		return fault.Invalid.Of(err)
	}
	suggested, err := review.Suggest(r.Context(), audit.Query(cfg.AuditDir(), audit.Filter{Agent: agent.Name}), cfg, agent, cmp.Or(body.Min, 2))
	if err == nil {
		err = suggested.AddHosts(r.Context(), audit.Query(cfg.AuditDir(), audit.Filter{}), agent, cmp.Or(body.Min, 2))
	}
	if err != nil {
		return err
	}
	return api.WriteJSON(w, suggested)
}
