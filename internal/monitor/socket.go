package monitor

import (
	"net/http"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/broker"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/operator/socket"
	"agent-supervisor/internal/store"
)

// socketServer returns the socket's server, whose traffic is counted like any
// other channel's.
func (d *daemon) socketServer() *http.Server {
	tally, routes := d.api.Broker.Tally(config.ChannelSocket), d.readers.apart(&d.requests, d.api.Routes().Mux())
	return socket.NewServer(d.work, d.api.Pipeline.RunnerUID(), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if slices.Contains([]string{"/v1/exec", "/v1/ask", "/v1/chat/completions"}, r.URL.Path) {
			tally.Count()
		}
		routes.ServeHTTP(w, r)
	}), refusalCounter{d.log, tally})
}

// refusalCounter counts the refusals that the socket records for itself.
type refusalCounter struct {
	core.Recorder
	tally *broker.Tally
}

func (c refusalCounter) AppendUnsynced(r audit.Record) error {
	c.tally.Add(store.Traffic{Refusals: max(1, r.Count)})
	return c.Recorder.AppendUnsynced(r)
}
