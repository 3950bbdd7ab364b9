package e2b

import (
	"cmp"
	"encoding/json"
	"math"
	"net"
	"net/http"
	"slices"
	"time"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
)

const (
	// protocolVersion is that of E2B's own agent in a sandbox. The SDKs choose by it what they may ask.
	protocolVersion = "0.6.4"
	maxForks        = 100
)

func (c *Channel) controlRoutes() http.Handler {
	mux := http.NewServeMux()
	for pattern, handle := range map[string]route{
		"POST /sandboxes": c.create, "POST /v2/sandboxes": c.create, "GET /sandboxes": c.list, "GET /v2/sandboxes": c.list,
		"GET /sandboxes/{id}": c.describe, "DELETE /sandboxes/{id}": c.kill, "GET /sandboxes/metrics": unknownRoute,
		"POST /sandboxes/{id}/connect": c.connect, "POST /v2/sandboxes/{id}/connect": c.connect,
		"POST /sandboxes/{id}/timeout": c.setTimeout, "GET /sandboxes/{id}/metrics": c.metrics,
		"POST /sandboxes/{id}/fork": c.fork, "POST /sandboxes/{id}/snapshots": c.takeSnapshot,
		"GET /snapshots": c.listSnapshots, "DELETE /templates/{snapshot}": c.dropSnapshot,
		"DELETE /templates/tags": unknownRoute, "/": unknownRoute,
	} {
		mux.Handle(pattern, handle)
	}
	return mux
}

// named is proven, for the sandbox in the request's path.
func named[T any](r *http.Request, body T) calls.Proven[T] {
	request := proven(r.Context(), body)
	request.Proof.Sandbox = r.PathValue("id")
	return request
}

func proofOf(r *http.Request) calls.Proof { return named(r, calls.None{}).Proof }

// sandbox serves for every answer that describes one.
type sandbox struct {
	SandboxID    string            `json:"sandboxID"`
	TemplateID   string            `json:"templateID"`
	Alias        string            `json:"alias"`
	ClientID     string            `json:"clientID"`
	Version      string            `json:"envdVersion"`
	Token        string            `json:"envdAccessToken,omitempty"`
	TrafficToken string            `json:"trafficAccessToken,omitempty"`
	Domain       string            `json:"domain,omitempty"`
	State        string            `json:"state"`
	StartedAt    time.Time         `json:"startedAt"`
	EndAt        time.Time         `json:"endAt"`
	CPUCount     int               `json:"cpuCount"`
	MemoryMB     int64             `json:"memoryMB"`
	DiskSizeMB   int64             `json:"diskSizeMB"`
	Metadata     map[string]string `json:"metadata,omitempty"`
	HasNetwork   bool              `json:"allowInternetAccess"`
	// These two are for paused ones. They must be there, as null.
	Retention *int       `json:"pausedRetentionSeconds"`
	ExpiresAt *time.Time `json:"expiresAt"`
}

func sandboxOf(r *http.Request, s calls.Sandbox) sandbox {
	out := sandbox{
		SandboxID: s.ID, TemplateID: s.Template, Alias: s.Template, ClientID: visitOf(r.Context()).sender, Version: protocolVersion,
		Token: s.Token, State: "running", StartedAt: s.Started.UTC(), EndAt: s.Ends.UTC(), Metadata: s.Metadata,
		CPUCount: int(math.Ceil(s.CPUs)), MemoryMB: s.Memory >> 20, DiskSizeMB: s.Disk >> 20, HasNetwork: !s.Offline,
	}
	// The SDKs name a port PORT-ID.DOMAIN. Browsers take all under localhost for this machine.
	domain := r.Host
	if host, port, err := net.SplitHostPort(r.Host); err == nil && config.Loopback(host) {
		domain = "localhost:" + port
	}
	if s.Private {
		out.Domain, out.TrafficToken = "private."+domain, s.Guest
	} else if s.Guest != "" {
		out.Domain = s.Guest + "." + domain
	}
	return out
}

func (c *Channel) create(w http.ResponseWriter, r *http.Request) error {
	o := readOptions(w, r)
	wanted := calls.NewSandbox{
		Template: option(o, "templateID", ""), Timeout: o.seconds("timeout", defaultTimeout), Once: r.Header.Get("Idempotency-Key"),
		Metadata: option(o, "metadata", map[string]string{}), Env: option(o, "envVars", map[string]string{}),
		// True is the default, and asks for no more than the agent has.
		Offline: !option(o, "allow_internet_access", true),
	}
	option(o, "secure", true) // every sandbox has a token
	network := &options{prefix: "network.", left: option(o, "network", map[string]json.RawMessage{})}
	wanted.Private = !option(network, "allowPublicTraffic", true)
	// Only an agent with no network at all is sure to keep to a list of denials.
	wanted.Offline = len(option(network, "denyOut", []string{})) > 0 || wanted.Offline
	if err := cmp.Or(o.done(), network.done()); err != nil {
		return err
	}
	if err := c.take(r.Context(), ""); err != nil {
		return err
	}
	s, err := calls.CreateSandbox.Call(r.Context(), c.monitor, proven(r.Context(), wanted))
	if err != nil {
		return err
	}
	return reply(w, http.StatusCreated, sandboxOf(r, s))
}

func (c *Channel) renew(w http.ResponseWriter, r *http.Request, renewal calls.Renewal) error {
	s, err := calls.RenewSandbox.Call(r.Context(), c.monitor, named(r, renewal))
	if err != nil {
		return err
	}
	return reply(w, http.StatusOK, sandboxOf(r, s))
}

func (c *Channel) describe(w http.ResponseWriter, r *http.Request) error {
	return c.renew(w, r, calls.Renewal{})
}

func (c *Channel) connect(w http.ResponseWriter, r *http.Request) error {
	o := readOptions(w, r)
	timeout := o.seconds("timeout", defaultTimeout)
	option(o, "memory", true) // it is about a paused sandbox, and this one runs
	if err := o.done(); err != nil {
		return err
	}
	return c.renew(w, r, calls.Renewal{Timeout: &timeout, OnlyLonger: true})
}

func (c *Channel) setTimeout(w http.ResponseWriter, r *http.Request) error {
	o := readOptions(w, r)
	timeout := o.seconds("timeout", -time.Second)
	err := o.done()
	if err == nil {
		_, err = calls.RenewSandbox.Call(r.Context(), c.monitor, named(r, calls.Renewal{Timeout: &timeout}))
	}
	return noContent(w, err)
}

func noContent(w http.ResponseWriter, err error) error {
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
	}
	return err
}

func (c *Channel) kill(w http.ResponseWriter, r *http.Request) error {
	_, err := calls.KillSandbox.Call(r.Context(), c.monitor, proofOf(r))
	return noContent(w, err)
}

type forked struct {
	Sandbox *sandbox `json:"sandbox,omitempty"`
	Error   *problem `json:"error,omitempty"`
}

func (c *Channel) fork(w http.ResponseWriter, r *http.Request) error {
	o := readOptions(w, r)
	timeout, count := o.seconds("timeout", defaultTimeout), option(o, "count", 1)
	if err := o.done(); err != nil {
		return err
	} else if count < 1 || count > maxForks {
		return fault.Invalid.Of(fault.Errorf("%d forks cannot be made at once", count).Hintf("ask for 1 to %d", maxForks))
	}
	forks := make([]forked, count)
	for i := range forks {
		var s calls.Sandbox
		err := c.take(r.Context(), "")
		if err == nil {
			s, err = calls.ForkSandbox.Call(r.Context(), c.monitor, named(r, timeout))
		}
		switch status, _ := codes(err); {
		case err == nil:
			forks[i].Sandbox = new(sandboxOf(r, s))
		case i == 0:
			return err
		default:
			forks[i].Error = &problem{status, err.Error()}
		}
	}
	return reply(w, http.StatusCreated, forks)
}

type snapshot struct {
	ID    string   `json:"snapshotID"`
	Names []string `json:"names"`
}

func snapshotOf(s calls.Snapshot) snapshot { return snapshot{s.ID, []string{s.Name}} }

func (c *Channel) takeSnapshot(w http.ResponseWriter, r *http.Request) error {
	o := readOptions(w, r)
	name := option(o, "name", "")
	if err := o.done(); err != nil {
		return err
	}
	if err := c.take(r.Context(), name); err != nil {
		return err
	}
	s, err := calls.TakeSnapshot.Call(r.Context(), c.monitor, named(r, name))
	if err != nil {
		return err
	}
	return reply(w, http.StatusCreated, snapshotOf(s))
}

func (c *Channel) dropSnapshot(w http.ResponseWriter, r *http.Request) error {
	_, err := calls.DropSnapshot.Call(r.Context(), c.monitor, proven(r.Context(), r.PathValue("snapshot")))
	return noContent(w, err)
}

type metric struct {
	Timestamp time.Time `json:"timestamp"`
	Unix      int64     `json:"timestampUnix"`
	CPUCount  int       `json:"cpuCount"`
	CPUUsed   float64   `json:"cpuUsedPct"`
	MemUsed   int64     `json:"memUsed"`
	MemCache  int64     `json:"memCache"`
	MemTotal  int64     `json:"memTotal"`
	DiskUsed  int64     `json:"diskUsed"`
	DiskTotal int64     `json:"diskTotal"`
}

func (c *Channel) metrics(w http.ResponseWriter, r *http.Request) error {
	start, badStart := number(r, "start", 0)
	end, badEnd := number(r, "end", math.MaxInt64)
	s, missing := calls.RenewSandbox.Call(r.Context(), c.monitor, named(r, calls.Renewal{}))
	samples, err := calls.MeasureSandbox.Call(r.Context(), c.monitor, proofOf(r))
	if err := cmp.Or(badStart, badEnd, missing, err); err != nil {
		return err
	}
	list, before := []metric{}, calls.Sample{At: s.Started}
	for _, now := range samples {
		share := (now.CPU - before.CPU).Seconds() / max(now.At.Sub(before.At).Seconds()*s.CPUs, 1e-6)
		list, before = append(list, metric{
			now.At.UTC(), now.At.Unix(), int(math.Ceil(s.CPUs)), 100 * min(max(share, 0), 1), now.Memory, now.Cache, s.Memory, now.Stage, s.Disk,
		}), now
	}
	return reply(w, http.StatusOK, slices.DeleteFunc(list, func(m metric) bool { return m.Unix < start || m.Unix > end }))
}
