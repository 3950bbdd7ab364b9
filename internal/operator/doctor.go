package operator

import (
	"net/http"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/operator/doctor"
)

func (a *API) doctor(w http.ResponseWriter, r *http.Request) error {
	if _, err := api.ReadJSON[struct{}](w, r); err != nil {
		return err
	}
	checks := doctor.Examine(r.Context(), doctor.Subject{
		Config: a.Config(), Pipeline: a.Pipeline, Sender: api.CallerOf(r).Sender, Service: a.Service != nil, ListModels: a.Broker.ListModels,
		CheckProxy:  a.Broker.CheckProxy,
		DescribeBot: a.Broker.DescribeBot,
	})
	status, err := a.Status(r.Context())
	if err != nil {
		checks = append(checks, doctor.Failed("state", err, "check the files in "+a.Config().StateDir))
	}
	for _, waiting := range status.Waiting {
		checks = append(checks, doctor.Check{
			ID: "waiting/" + waiting.Kind + "/" + waiting.ID, Status: doctor.Warn, Summary: waiting.Summary, Fix: waiting.Command,
		})
	}
	return api.WriteJSON(w, checks)
}
