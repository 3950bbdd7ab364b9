package operator

import (
	"crypto/rand"
	"errors"
	"net/http"
	"os"
	"strings"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/backup"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
)

// backup answers with the archive as the stream's output.
func (a *API) backup(w http.ResponseWriter, r *http.Request) error {
	if _, err := api.ReadJSON[struct{}](w, r); err != nil {
		return err
	}
	by, cfg := operatorOf(r), a.Config()
	// The socket's group was never given the keys, so only a configuration can.
	if person := cfg.PersonOf(by); !config.IsServiceUser(by.Sender) && (person.Name == "" || person.Provisional) {
		return a.Pipeline.Refuse(by, "backup", fault.New("a backup holds the signing key, so it is for root, the service's user and the operators under [people]").
			Hint("run it with sudo"))
	}
	if !wantsStream(r) {
		return fault.Invalid.Of(fault.New("this route is a stream").Hint("use supervisor backup"))
	}
	if entries, err := os.ReadDir(cfg.StateDir); len(entries) == 0 && !errors.Is(err, os.ErrPermission) {
		return fault.NotFound.Of(fault.Errorf("there is no state to back up in %s", cfg.StateDir).Hint("check state_dir, or give --config"))
	}
	record := audit.Record{Event: audit.EventService, ID: strings.ToLower(rand.Text()[:16]), Status: "backup", Reason: "a backup is taken, with the signing key"}
	if err := a.Pipeline.Record(by, record); err != nil {
		return err
	}
	return serveStream(r.Context(), w, func(s *stream) (backup.Written, error) {
		written, err := backup.Write(s.ctx, s.Stdout(), backup.Source{
			StateDir: cfg.StateDir, Runner: a.Pipeline, Sign: a.Sign, ID: record.ID, Version: a.Version,
		})
		if err != nil {
			record.Status, record.Reason = "backup failed", err.Error()
			_ = a.Pipeline.Record(by, record) // the failure itself says more than one to record it would
		}
		return written, err
	})
}
