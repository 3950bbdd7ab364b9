package operator

import (
	"context"
	"net/http"
	"slices"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

// A viewer is whoever sent a request, under the configuration in force. What is not
// theirs to see or drive reads as if it did not exist.
type viewer struct {
	config.Person
	caller who.Caller
	config *config.Config
}

func (a *API) viewerOf(r *http.Request) viewer {
	cfg, caller := a.Config(), api.CallerOf(r)
	return viewer{cfg.PersonOf(caller), caller, cfg}
}

func (v viewer) sees(owner who.Caller) bool {
	return v.Role.SeesOthers() || v.config.SamePerson(v.caller, owner)
}

func (v viewer) drives(owner who.Caller) bool {
	return v.Role.DrivesOthers() || v.config.SamePerson(v.caller, owner) && v.Has(owner.Agent)
}

func (v viewer) seesQuestion(asker who.Caller) bool { return v.Role.AnswersOthers() || v.sees(asker) }

func (v viewer) ownsMemory(m store.Memory) bool { return v.Name != "" && m.Person == v.Name }

// narrow keeps a query to the viewer's own records, unless they read all.
func (v viewer) narrow(q *insight.Query) error {
	switch {
	case v.Role.SeesOthers():
	case v.Name == "" || q.Person != "" && q.Person != v.Name:
		return fault.Forbidden.Of(fault.Errorf("the role %s reads only its own records", v.Role).Hint("leave --person out"))
	default:
		q.Person, q.Own = v.Name, v.Name
	}
	return nil
}

// byID lets a target that holds an id leave its agent out, though the route's is not the viewer's.
func (v viewer) byID(target api.Target) api.Target {
	if grant := v.config.Grant(v.caller); target.Agent == "" && len(v.Agents) > 0 && grant.Trust == who.HostTrust && !v.Has(grant.Agent) {
		target.Agent = v.Agents[0]
	}
	return target
}

// ofOwnProcess keeps a route with a process's id to those who drive that process.
func (a *API) ofOwnProcess(next api.Handler) api.Handler {
	return a.atHostTrust(func(w http.ResponseWriter, r *http.Request) error {
		v, id := a.viewerOf(r), r.PathValue("id")
		if !v.Role.DrivesOthers() && !slices.ContainsFunc(a.processes(), func(p core.ProcessInfo) bool { return p.ID == id && v.drives(p.Owner) }) {
			return fault.NotFound.Of(fault.Errorf("you have no process %.64q", id).Hint("see the ids with: supervisor ps"))
		}
		return next(w, r)
	})
}

// narrowStatus takes out what is not the viewer's to see.
func (a *API) narrowStatus(ctx context.Context, v viewer, s *Status) error {
	if v.Role.SeesOthers() {
		return nil
	}
	s.Agents = slices.DeleteFunc(s.Agents, func(agent AgentStatus) bool { return !v.Has(agent.Name) })
	s.Sessions = slices.DeleteFunc(s.Sessions, func(s SessionStatus) bool { return !v.sees(who.Caller{Channel: s.Channel, Sender: s.Sender}) })
	s.Sandboxes = slices.DeleteFunc(s.Sandboxes, func(box core.SandboxInfo) bool { return !v.sees(box.Owner) })
	s.Commands = slices.DeleteFunc(s.Commands, func(p core.ProcessInfo) bool { return !v.sees(p.Owner) })

	// The ids of questions, stages and memories have different forms.
	shown := map[string]bool{}
	for _, question := range a.Broker.Approvals.List() {
		shown[question.ID] = v.seesQuestion(question.Caller)
	}
	for _, stage := range a.Pipeline.Stages() {
		shown[stage.ID()] = v.sees(stage.Caller)
	}
	memories, err := a.Store.Memories(ctx, "")
	for _, m := range memories {
		shown[memoryID(m)] = v.ownsMemory(m)
	}
	s.Waiting = slices.DeleteFunc(s.Waiting, func(w api.Waiting) bool { return !shown[w.ID] || w.Kind == "pairing" })
	return err
}
