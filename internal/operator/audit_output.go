package operator

import (
	"net/http"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/insight"
)

func (a *API) keptOutput(w http.ResponseWriter, r *http.Request) error {
	query, err := api.ReadJSON[insight.OutputQuery](w, r)
	if err != nil {
		return err
	}
	own := insight.Query{Person: query.Person}
	if err := a.viewerOf(r).narrow(&own); err != nil {
		return err
	}
	query.Person = own.Person
	output, err := insight.ReadOutput(r.Context(), a.Config().AuditDir(), query)
	if err != nil {
		return err
	}
	return api.WriteJSON(w, output)
}
