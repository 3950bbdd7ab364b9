// Package core is the only way to the sandbox. Every request goes
// parse → policy → approval → record → sandbox → record.
package core

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// A Recorder is the audit log.
type Recorder interface {
	// Append returns once the record is on disk.
	Append(audit.Record) error
	AppendUnsynced(audit.Record) error
	// AppendAhead leaves the wait for the disk to sync.
	AppendAhead(audit.Record) (sync func() error, _ error)
}

// Options holds what a Pipeline needs beside its configuration.
type Options struct {
	Log Recorder
	// Redact removes known secrets from a text.
	Redact func(string) string
	// RedactLong does the same for output that is kept. The default is Redact.
	RedactLong func(string) string
	// Rules, if set, returns the hash by which records name an agent's rules.
	Rules func(*config.Agent) string
	// Pooled keeps unused sandboxes ready, as a service does.
	Pooled bool
	// Egress may be nil if no agent has rules. The Pipeline closes it.
	Egress Egress
	// Runner is for its owner to close. With nil the Pipeline has one in this process.
	Runner runner.Runner
}

// A Pipeline decides, records and runs the requests of all agents.
type Pipeline struct {
	options  Options
	current  atomic.Pointer[generation]
	runner   runner.Runner
	objects  objects
	spares   spares
	degraded sync.Once
	tasks    atomic.Uint64
	// lasting counts the processes that Start started.
	lasting atomic.Int64
	// serving ends as the service stops, and with it the watches and forwards.
	serving     context.Context //nolint:containedctx // the pipeline's own life
	stopServing context.CancelCauseFunc
	// work counts the sessions in use and the sandboxes being removed.
	work sync.WaitGroup

	mu       sync.Mutex
	sessions map[sessionKey]*session
	passes   map[*Pass]struct{}
	closed   bool
}

// New returns a Pipeline. Unless it is pooled, it touches nothing until the
// first request.
func New(cfg *config.Config, options Options) *Pipeline {
	if options.Egress == nil {
		options.Egress = noEgress{}
	}
	if options.RedactLong == nil {
		options.RedactLong = options.Redact
	}
	p := &Pipeline{
		options: options, runner: options.Runner,
		sessions: map[sessionKey]*session{}, passes: map[*Pass]struct{}{},
		spares: spares{state: map[sessionKey]builderState{}},
	}
	p.serving, p.stopServing = context.WithCancelCause(context.Background())
	if p.runner == nil {
		p.runner = runner.Local(cfg.StateDir)
	}
	p.current.Store(p.newGeneration(cfg))
	p.current.Load().egress.Enforce()
	return p
}

// Config returns the configuration in force.
func (p *Pipeline) Config() *config.Config { return p.current.Load().config }

// Reload puts a configuration in force. Commands that are running finish,
// unless their route has lost something, and no later one runs under an
// approval from before, or in a sandbox that would now be built otherwise.
func (p *Pipeline) Reload(cfg *config.Config) {
	next := p.newGeneration(cfg)
	next.alike = p.alike(p.current.Load(), next)
	p.mu.Lock()
	for pass := range p.passes {
		pass.check(cfg)
	}
	old := p.current.Swap(next)
	p.mu.Unlock()
	close(old.replaced)
	next.egress.Enforce()
	old.close()
	p.spares.drop(func(one *spare) bool { return one.gen == old && !one.named })
	p.mu.Lock()
	defer p.mu.Unlock()
	p.dropIdle()
}

// Close kills what Start started, waits for the requests in progress, and then removes every sandbox.
func (p *Pipeline) Close() error {
	p.mu.Lock()
	p.closed = true
	for pass := range p.passes {
		if pass.lasting {
			pass.cancel(errServiceStopped)
		}
	}
	p.dropIdle()
	p.mu.Unlock()
	p.work.Wait()
	p.spares.close()
	p.options.Egress.Close()
	p.current.Load().close()
	if p.options.Runner != nil {
		return nil
	}
	return p.runner.Close()
}

// Record writes an event of the caller's to the audit log, durably.
func (p *Pipeline) Record(c who.Caller, r audit.Record) error {
	if r.Decision != "" && r.Policy == "" {
		r.Policy = p.rulesOf(p.current.Load(), c)
	}
	return unrecorded(p.options.Log.Append(c.Stamp(r)))
}

func unrecorded(err error) error {
	if err != nil {
		return fmt.Errorf("cannot write the audit log, so nothing was done: %w", err)
	}
	return nil
}

// ChannelMCP is the channel recorded for `supervisor mcp`. It reaches the
// supervisor as the socket's other clients do, and shares their sessions.
const ChannelMCP = config.ChannelMCP

// MainSession is the session of a staged agent's requests that name none.
const MainSession = "main"

const maxSessionName = 200

// Normalize checks a caller and fills in its default agent and session.
func (p *Pipeline) Normalize(c who.Caller) (who.Caller, error) {
	c.Agent = cmp.Or(c.Agent, config.DefaultAgent)
	agent, err := p.Config().AgentOf(c)
	if err != nil {
		return c, err
	}
	if len(c.Session) > maxSessionName || escape.Line(c.Session) != c.Session {
		return c, fault.Errorf("%.40q cannot name a session", c.Session).Hintf("use up to %d bytes of printable text", maxSessionName)
	}
	if agent.Writable() {
		c.Session = cmp.Or(c.Session, MainSession)
	}
	return c, nil
}

// Hold keeps the caller's session open until release is called. Requests made
// with the returned Caller share one sandbox, even if it names no session.
func (p *Pipeline) Hold(c who.Caller) (held who.Caller, release func(), err error) {
	s, held, err := p.enter(c)
	if err != nil {
		return c, nil, err
	}
	return held, sync.OnceFunc(func() { p.leave(s) }), nil
}

func newID() string { return strings.ToLower(rand.Text()[:16]) }

// A LimitError refuses a request because too much is already in progress.
type LimitError struct{ Setting, Problem string }

func (e *LimitError) Error() string { return e.Unwrap().Error() }

func (e *LimitError) Unwrap() error {
	return fault.Busy.Of(fault.New(e.Problem).Hint("try again shortly, or raise " + e.Setting))
}

var errStopping = fault.New("the supervisor is stopping").Hint("try again once it has restarted")

// cancelled words the end of a request's context.
func cancelled(ctx context.Context) error {
	if cause := context.Cause(ctx); !errors.Is(cause, context.Canceled) {
		return fmt.Errorf("cancelled: %w", cause)
	}
	return errors.New("cancelled by the caller")
}
