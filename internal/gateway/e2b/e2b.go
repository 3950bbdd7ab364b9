// Package e2b is the channel that speaks E2B's protocol, so that its SDKs work unchanged.
// It only translates: the monitor knows the keys and the sandboxes, and checks each call.
package e2b

import (
	"context"
	"encoding/base64"
	"net/http"
	"strings"
	"sync/atomic"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/gateway/channel"
	"agent-supervisor/internal/gateway/web"
	"agent-supervisor/internal/link"
)

// Channel is the E2B channel.
type Channel struct {
	monitor  *link.Line
	gate     *channel.Gate
	endpoint channel.Endpoint
	table    atomic.Pointer[config.E2B]
	// control is the API that makes sandboxes, and inside the one that works in one.
	control, inside, ports http.Handler
	watchers               watchers
}

// New returns the channel, off. Its requests end when work does.
func New(work context.Context, monitor *link.Line) *Channel {
	c := &Channel{monitor: monitor, gate: channel.NewGate(monitor, config.ChannelE2B)}
	inside := http.NewServeMux()
	c.addProcesses(inside)
	c.addFilesystem(inside)
	inside.Handle("GET /files", route(c.download))
	inside.Handle("POST /files", route(c.upload))
	inside.HandleFunc("GET /health", func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	inside.Handle("/", route(unknownRoute))
	c.control, c.inside, c.ports = c.controlRoutes(), inside, c.portProxy()
	c.endpoint.Work, c.endpoint.Handler = work, c
	return c
}

// Configure follows the monitor's settings.
func (c *Channel) Configure(s calls.Settings) error {
	if s.E2B == nil {
		c.table.Store(nil)
		return c.endpoint.Move(calls.Port{}, s.Files)
	}
	c.table.Store(&s.E2B.E2B)
	return c.endpoint.Move(s.E2B.Port, s.Files)
}

// Stop takes no new requests, and waits for those in progress.
func (c *Channel) Stop() { c.endpoint.Stop() }

// A visit is a request whose proof the monitor has accepted.
type visit struct {
	proof  calls.Proof
	sender string
	gates  config.Gates
	port   int // of the sandbox, if the request is for one
}

type visitKey struct{}

func visitOf(ctx context.Context) visit {
	v, _ := ctx.Value(visitKey{}).(visit)
	return v
}

// proven pairs a request to the monitor with the proof of the client's.
func proven[T any](ctx context.Context, body T) calls.Proven[T] {
	return calls.Proven[T]{Proof: visitOf(ctx).proof, Body: body}
}

// ServeHTTP reads no body before the monitor has accepted the proof. Wrong ones count
// against no limit, so that they cannot lock out the right one.
func (c *Channel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	table := c.table.Load()
	if table == nil {
		refuse(w, r, calls.Unproven.Of(fault.New("the E2B channel is off").Hint("add [channels.e2b] to the configuration")))
		return
	}
	// The sandbox's own pages may be loaded under its ports' names, which hold a secret.
	v, isPort := portByName(r)
	if !isPort && !web.CheckHost(w, r, table.AllowedHosts, c.gate) {
		return
	}
	handler := c.ports
	if !isPort {
		v, handler = c.sort(r)
	}
	client, err := calls.Identify.Call(r.Context(), c.monitor, v.proof)
	if fault.KindOf(err) == calls.Unproven {
		c.gate.RefuseStranger(r, calls.RuleSender, "a wrong or missing key or token")
	}
	v.sender, v.gates = client.Sender, table.Gates
	r = r.WithContext(context.WithValue(r.Context(), visitKey{}, v))
	if err == nil && v.port == 0 {
		err = checkUser(r)
	}
	if err != nil {
		refuse(w, r, err)
		return
	}
	handler.ServeHTTP(w, r)
}

// sort finds a request's proof, and which of the APIs on the one port it is for.
func (c *Channel) sort(r *http.Request) (visit, http.Handler) {
	query := r.URL.Query()
	proof := calls.Proof{Sandbox: r.Header.Get("E2b-Sandbox-Id"), Token: r.Header.Get("X-Access-Token")}
	switch port := portByHeader(r); {
	case proof.Sandbox != "" && port != 0:
		proof.Guest = r.Header.Get(guestHeader)
		return visit{proof: proof, port: port}, c.ports
	case proof.Sandbox != "":
		return visit{proof: proof}, c.inside
	case r.URL.Path == "/files":
		proof.Signed = &calls.Signature{
			Value: query.Get("signature"), Path: query.Get("path"), User: query.Get("username"),
			Expires: query.Get("signature_expiration"), Write: r.Method == http.MethodPost,
		}
		return visit{proof: proof}, c.inside
	}
	return visit{proof: calls.Proof{Key: r.Header.Get("X-Api-Key")}}, c.control
}

// checkUser refuses every account but the one that a sandbox has.
func checkUser(r *http.Request) error {
	user := r.URL.Query().Get("username")
	if encoded, ok := strings.CutPrefix(r.Header.Get("Authorization"), "Basic "); ok {
		decoded, _ := base64.StdEncoding.DecodeString(encoded) // what is malformed names nobody
		user, _, _ = strings.Cut(string(decoded), ":")
	}
	if user != "" && user != config.E2BUser {
		return notOffered("working as "+quoted(user), `leave the user out: a sandbox has only "user", and nothing in it can become root`)
	}
	return nil
}

// take passes a message through the gates: a new sandbox or snapshot, or a command. The
// SDKs make many small requests beside those, which do not count.
func (c *Channel) take(ctx context.Context, text string) error {
	v := visitOf(ctx)
	if refusal := c.gate.Rate(v.gates, v.sender); refusal != nil {
		return fault.Busy.Of(refusal)
	}
	return fault.TooLarge.Of(c.gate.Size(v.gates, v.sender, text))
}
