package e2b

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"strconv"
	"strings"
	"time"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/fault"
)

const (
	// ownPort is where the SDKs think that processes and files are served.
	ownPort     = 49983
	guestHeader = "E2b-Traffic-Access-Token"
	idLength    = 20
)

// portByName reads a host name of the form PORT-ID.SECRET.DOMAIN.
func portByName(r *http.Request) (visit, bool) {
	labels := strings.SplitN(strings.ToLower(r.Host), ".", 3)
	number, id, _ := strings.Cut(labels[0], "-")
	port, err := strconv.ParseUint(number, 10, 16)
	if err != nil || port == 0 || len(id) != idLength || len(labels) < 3 {
		return visit{}, false
	}
	proof := calls.Proof{Sandbox: id, Guest: labels[1]}
	if token := r.Header.Get(guestHeader); token != "" {
		proof.Guest = token
	}
	return visit{proof: proof, port: int(port)}, true
}

// portByHeader returns 0 for a request about processes or files, and -1 for no port at all.
func portByHeader(r *http.Request) int {
	text := r.Header.Get("E2b-Sandbox-Port")
	port, err := strconv.ParseUint(text, 10, 16)
	switch {
	case text == "" || port == ownPort:
		return 0
	case err != nil || port == 0:
		return -1
	}
	return int(port)
}

type portProblem struct {
	problem
	Sandbox string `json:"sandboxId"`
	Port    int    `json:"port"`
}

// problemAtPort has the statuses and first words of E2B's own proxy, which programs look for.
func (v visit) problemAtPort(err error) portProblem {
	status, _ := codes(err)
	message := err.Error()
	switch fault.KindOf(err) {
	case calls.Gone:
		message = "The sandbox was not found"
	case calls.Closed:
		message = "The sandbox is running but port is not open: " + message
	case calls.Unproven:
		status = http.StatusForbidden
		message = "the port's secret is wrong or missing: use the name that get_host gives and, " +
			"if allow_public_traffic is off, send the sandbox's traffic_access_token in " + strings.ToLower(guestHeader)
	}
	return portProblem{problem{status, message}, v.proof.Sandbox, v.port}
}

// portProxy passes on HTTP and WebSocket. Every request's proof has been checked, so
// those for one port can share connections.
func (c *Channel) portProxy() http.Handler {
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			v := visitOf(r.In.Context())
			r.Out.URL.Scheme, r.Out.URL.Host, r.Out.URL.RawQuery = "http", fmt.Sprintf("%s.%d", v.proof.Sandbox, v.port), r.In.URL.RawQuery
			// Code in the sandbox must not learn the token that would start commands.
			if v.proof.Token != "" {
				r.Out.Header.Del("X-Access-Token")
			}
			r.Out.Header.Del(guestHeader)
		},
		Transport:     &http.Transport{DialContext: c.dial, IdleConnTimeout: time.Minute, MaxIdleConnsPerHost: 8, DisableCompression: true},
		FlushInterval: -1,
		ErrorLog:      slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			if fault.KindOf(err) == "" {
				err = calls.Closed.Of(err)
			}
			refuse(w, r, err)
		},
	}
}

func (c *Channel) dial(ctx context.Context, _, _ string) (conn net.Conn, _ error) {
	_, err := calls.Dial.Stream(ctx, c.monitor, proven(ctx, visitOf(ctx).port), func(pipe calls.Pipe) (err error) {
		defer pipe.Close()
		conn, err = net.FileConn(pipe.Files.Files[0])
		return err
	})
	if conn != nil {
		return conn, nil
	}
	return nil, err
}
