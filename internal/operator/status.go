package operator

import (
	"context"
	"net/http"
	"os"
	"runtime"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/core"
)

// Status answers GET /v1/status.
type Status struct {
	Version string `json:"version"`
	// Running is whether a service answered; PID and Goroutines are its own.
	Running    bool               `json:"running"`
	PID        int                `json:"pid,omitempty"`
	Goroutines int                `json:"goroutines,omitempty"`
	Config     string             `json:"config"`
	StateDir   string             `json:"state_dir"`
	Socket     string             `json:"socket"`
	Log        string             `json:"log"`
	Agents     []AgentStatus      `json:"agents"`
	Sessions   []SessionStatus    `json:"sessions"`
	Sandboxes  []core.SandboxInfo `json:"sandboxes"`
	Commands   []core.ProcessInfo `json:"commands"`
	Waiting    []api.Waiting      `json:"waiting"`
}

// AgentStatus describes a configured agent.
type AgentStatus struct {
	Name      string `json:"name"`
	Policy    string `json:"policy"`
	Workspace string `json:"workspace"`
	Access    string `json:"access"`
	Model     string `json:"model"`
}

// SessionStatus describes a session that holds a sandbox or has a request.
type SessionStatus struct {
	Name     string    `json:"name"`
	Agent    string    `json:"agent"`
	Channel  string    `json:"channel"`
	Sender   string    `json:"sender"`
	Trust    string    `json:"trust"`
	Requests int       `json:"requests"`
	LastUsed time.Time `json:"last_used,omitzero"`
}

// Status describes the supervisor as it is now.
func (a *API) Status(ctx context.Context) (Status, error) {
	cfg := a.Config()
	status := Status{
		Version: a.Version, Running: a.Service != nil, Config: cfg.Path, StateDir: cfg.StateDir,
		Socket: cfg.Channels.Socket.Path, Log: cfg.AuditDir(), Sessions: []SessionStatus{}, Waiting: []api.Waiting{},
	}
	status.Sandboxes, status.Commands = a.Pipeline.Objects()
	if status.Running {
		status.PID, status.Goroutines = os.Getpid(), runtime.NumGoroutine()
	}
	for _, name := range cfg.AgentNames() {
		agent := cfg.Agents[name]
		status.Agents = append(status.Agents, AgentStatus{name, agent.PolicyRef, agent.Workspace, agent.Access, agent.Model.Name})
	}
	for _, s := range a.Pipeline.Sessions() {
		status.Sessions = append(status.Sessions, SessionStatus{s.Session, s.Agent, s.Channel, s.Sender, s.Trust.String(), s.Requests, s.LastUsed})
	}
	for _, source := range []func(context.Context) ([]api.Waiting, error){
		a.waitingApprovals, a.waitingMemories, a.waitingPairings, a.waitingProposals, a.waitingStages,
	} {
		waiting, err := source(ctx)
		if err != nil {
			return status, err
		}
		status.Waiting = append(status.Waiting, waiting...)
	}
	return status, nil
}

func (a *API) status(w http.ResponseWriter, r *http.Request) error {
	status, err := a.Status(r.Context())
	if err == nil {
		err = a.narrowStatus(r.Context(), a.viewerOf(r), &status)
	}
	if err != nil {
		return err
	}
	return api.WriteJSON(w, status)
}
