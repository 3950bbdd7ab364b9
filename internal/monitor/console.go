package monitor

import (
	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/gateway/console"
)

var _ api.ConsoleHost = (*daemon)(nil)

// ConsoleLink implements api.ConsoleHost.
func (d *daemon) ConsoleLink(by api.Peer) (api.ConsoleLink, error) {
	cfg := d.api.Config()
	link, err := d.console.Link(d.work, cfg.Console.Listen, console.Source{
		AuditDir: cfg.AuditDir(),
		Status:   d.api.Status,
		SignedIn: func() error {
			return d.log.Append(audit.Record{Event: audit.EventService, Reason: "a browser signed in to the console"})
		},
	})
	if err != nil {
		return link, err
	}
	return link, d.log.Append(audit.Record{Event: audit.EventService, Channel: by.Channel, Sender: by.Sender, Reason: "made a link to the console"})
}
