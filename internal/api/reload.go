package api

import (
	"net/http"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight/review"
)

func init() { routes = append(routes, route{"POST /v1/reload", operator, (*API).reload}) }

// Reloaded answers POST /v1/reload.
type Reloaded struct {
	Config string `json:"config"`
	// Changes is how the configuration differs from the one that was in force.
	Changes review.Changes `json:"changes"`
	// Held is set if it widens, and so waits to be accepted.
	Held *review.Proposal `json:"held,omitempty"`
}

// needDaemon refuses what only a running service can do.
func (a *API) needDaemon() error {
	if a.Daemon != nil {
		return nil
	}
	return &StatusError{http.StatusConflict, fault.Errorf("no service answers at %s", a.Config().Channels.Socket.Path).
		Hint("start one with: supervisor serve")}
}

func (a *API) reload(w http.ResponseWriter, r *http.Request) error {
	if err := a.needDaemon(); err != nil {
		return err
	}
	reloaded, err := a.Daemon.Reload(peerOf(r))
	if err != nil {
		return &StatusError{http.StatusUnprocessableEntity, err}
	}
	return writeJSON(w, reloaded)
}
