package api

import (
	"net/http"

	"agent-supervisor/internal/operator/doctor"
)

func init() { routes = append(routes, route{"POST /v1/doctor", operator, (*API).doctor}) }

func (a *API) doctor(w http.ResponseWriter, r *http.Request) error {
	if _, err := readJSON[struct{}](w, r); err != nil {
		return err
	}
	checks := doctor.Examine(r.Context(), doctor.Subject{
		Config: a.Config(), Log: a.Log, Sender: peerOf(r).Sender, Service: a.Daemon != nil,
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
	return writeJSON(w, checks)
}
