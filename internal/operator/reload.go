package operator

import (
	"net/http"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight/review"
)

// Reloaded answers POST /v1/reload.
type Reloaded struct {
	Config string `json:"config"`
	// Changes is how the configuration differs from the one that was in force.
	Changes review.Changes `json:"changes"`
	// Held is set if it widens, and so waits to be accepted.
	Held *review.Proposal `json:"held,omitempty"`
}

// needService refuses what only a running service can do.
func (a *API) needService() error {
	if a.Service != nil {
		return nil
	}
	return fault.Conflict.Of(fault.Errorf("no service answers at %s", a.Config().Channels.Socket.Path).
		Hint("start one with: supervisor serve"))
}

func (a *API) reload(w http.ResponseWriter, r *http.Request) error {
	if err := a.needService(); err != nil {
		return err
	}
	reloaded, err := a.Service.Reload(api.CallerOf(r))
	if err != nil {
		return &api.StatusError{Status: http.StatusUnprocessableEntity, Err: err}
	}
	return api.WriteJSON(w, reloaded)
}
