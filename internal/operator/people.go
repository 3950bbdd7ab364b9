package operator

import (
	"net/http"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
)

// byRole refuses each route to the roles that lack it.
func (a *API) byRole(routes api.Routes) api.Routes {
	for pattern, next := range routes {
		routes[pattern] = func(w http.ResponseWriter, r *http.Request) error {
			caller := api.CallerOf(r)
			if err := a.Config().Permit(caller, pattern); err != nil {
				a.Broker.Tally(config.ChannelSocket).RefuseRoute(pattern, caller.Sender, err.Error())
				return err
			}
			return next(w, r)
		}
	}
	return routes
}
