// Package monitor puts the parts together, either as the long-running service
// or inside a CLI that has none to talk to.
package monitor

import (
	"context"
	"crypto/ed25519"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/broker"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/detached"
	"agent-supervisor/internal/egress/keeper"
	"agent-supervisor/internal/operator"
	"agent-supervisor/internal/rulebook"
	"agent-supervisor/internal/store"
)

// parts is what works the same with and without a running service.
type parts struct {
	api      *operator.API
	log      *lazyLog
	redactor *redactor
}

// newParts takes the context of the service's requests, which is nil with no service.
func newParts(work context.Context, cfg *config.Config, version string, roles broker.Roles, apart *runner.Remote) *parts {
	c := &parts{redactor: &redactor{}}
	c.redactor.learn(cfg)
	c.log = &lazyLog{stateDir: cfg.StateDir, dir: cfg.AuditDir(), options: c.logOptions(cfg), config: func() *config.Config { return cfg }}
	c.log.alarm = newAlarm(c.log, c.redactor.redact)
	c.log.follow(cfg)
	c.log.rules = rulebook.New(cfg.AuditDir())
	db := store.New(filepath.Join(cfg.StateDir, store.FileName))
	proxy := keeper.New(cfg.StateDir, work != nil, db, c.log.Append)
	options := core.Options{Log: c.log, Redact: c.redactor.redact, RedactLong: c.redactor.redactLong, Rules: c.log.rules.Note, Pooled: work != nil, Egress: proxy}
	if apart != nil {
		options.Runner = apart
	}
	c.api = &operator.API{
		Pipeline: core.New(cfg, options),
		Log:      c.log,
		Store:    db,
		Grants:   proxy.Grants(),
		Detached: detached.New(cfg.StateDir),
		Version:  version,
		Sign:     c.log.sign,
	}
	c.log.config = c.api.Config
	c.api.Broker = broker.New(broker.Options{
		Pipeline: c.api.Pipeline, Log: c.log, Store: c.api.Store, Detached: c.api.Detached, Roles: roles, Work: work, Metrics: c.api.MetricsText,
		Console: c.api.ConsoleCalls(),
	})
	c.log.alarm.broker = c.api.Broker
	return c
}

// Local serves the API to its own process, as the user who started it.
type Local struct {
	*parts
	server   *http.Server
	conns    chan net.Conn
	requests sync.WaitGroup
}

// NewLocal finishes what a crash interrupted, and otherwise touches no state
// until a request needs it.
func NewLocal(cfg *config.Config, version string, roles broker.Roles) *Local {
	l := &Local{parts: newParts(nil, cfg, version, roles, nil), conns: make(chan net.Conn)} //nolint:staticcheck // nil says that there is no service
	// The first use of Ed25519 takes milliseconds to fill its tables. Doing that
	// now spares the wait when the log is signed at the end.
	go ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	l.api.Pipeline.RecoverStages()
	self := api.WithCaller(context.Background(), config.ChannelSocket, strconv.Itoa(os.Getuid()))
	l.server = api.NewServer(self, counted(&l.requests, l.api.Routes().Mux()))
	go func() { _ = l.server.Serve(pipeListener(l.conns)) }()
	return l
}

// Dial opens a connection to the API.
func (l *Local) Dial() (net.Conn, error) {
	client, server := net.Pipe()
	l.conns <- server
	return client, nil
}

// Close waits for the requests, which end with their connections, removes the
// sandboxes and closes the log.
func (l *Local) Close() error {
	_ = l.server.Close()
	l.requests.Wait()
	l.log.alarm.close()
	l.api.Broker.Close()
	return errors.Join(l.api.Pipeline.Close(), l.api.Detached.Close(), l.api.Store.Close(), l.log.Close())
}

// counted keeps count of a handler's requests, upgraded ones included, which
// http.Server.Shutdown does not wait for.
func counted(requests *sync.WaitGroup, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		defer requests.Done()
		next.ServeHTTP(w, r)
	})
}

type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error {
	close(l)
	return nil
}

func (pipeListener) Addr() net.Addr { return &net.UnixAddr{Net: "unix"} }
