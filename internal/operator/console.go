package operator

import (
	"net/http"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/fault"
)

func (a *API) consoleLink(w http.ResponseWriter, r *http.Request) error {
	if a.Service == nil {
		return fault.Conflict.Of(fault.New("the console is served by the service, which is not running").
			Hint("start it with `supervisor serve`, or read the log with `supervisor audit list`"))
	}
	link, err := a.Broker.ConsoleLink(r.Context(), api.CallerOf(r))
	if err != nil {
		return err
	}
	return api.WriteJSON(w, link)
}
