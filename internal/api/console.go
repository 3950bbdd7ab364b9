package api

import (
	"net/http"
	"time"

	"agent-supervisor/internal/fault"
)

func init() {
	routes = append(routes, route{"POST /v1/console", operator, atHostTrust((*API).consoleLink)})
}

// ConsoleLink signs one browser in to the console, once.
type ConsoleLink struct {
	URL     string    `json:"url"`
	Expires time.Time `json:"expires"`
}

// A ConsoleHost is the part of the running service that serves the console.
type ConsoleHost interface {
	// ConsoleLink returns a new link for a peer.
	ConsoleLink(by Peer) (ConsoleLink, error)
}

func (a *API) consoleLink(w http.ResponseWriter, r *http.Request) error {
	host, ok := a.Daemon.(ConsoleHost)
	if !ok {
		return &StatusError{http.StatusConflict, fault.New("the console is served by the service, which is not running").
			Hint("start it with `supervisor serve`, or read the log with `supervisor audit list`")}
	}
	link, err := host.ConsoleLink(peerOf(r))
	if err != nil {
		return err
	}
	return writeJSON(w, link)
}
