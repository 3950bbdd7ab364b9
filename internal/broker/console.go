package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight/index"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/roles"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/worker"
)

// console is the monitor's side of the process that serves the console. Its port is
// open from the first link until nobody can be signed in any more.
type console struct {
	*Broker
	worker *worker.Worker
	port   atomic.Pointer[port]
	cookie string // its name
	visits visits
	index  index.Index

	mu      sync.Mutex
	release func()
	unused  *time.Timer
}

// newConsole takes the handlers of all that a visitor can ask. Each must begin with Visit.
func newConsole(b *Broker, role worker.Role, forVisitors []link.Handler) *console {
	c := &console{Broker: b, cookie: "console-" + rand.Text()[:8]}
	c.worker = b.newWorker(worker.Options{Role: role, Configure: c.configure, Handlers: append([]link.Handler{
		calls.SignIn.Handler(c.signIn), calls.WhoVisits.Handler(c.whoVisits),
		calls.HasCookie.Handler(func(_ context.Context, cookie string) (calls.None, error) {
			_, err := c.visits.find(time.Now(), func(v Visit) bool { return same(v.secrets.Cookie, cookie) })
			return calls.None{}, err
		}),
		calls.SignOut.Handler(func(_ context.Context, key string) (calls.None, error) {
			c.visits.end(func(v Visit) bool { return same(v.secrets.Key, key) })
			return calls.None{}, nil
		}),
	}, forVisitors...)})
	return c
}

func (c *console) configure(ctx context.Context, line *link.Line) error {
	p := c.port.Load()
	if p == nil {
		return worker.ErrOff
	}
	message := calls.ConsolePort{Cookie: c.cookie}
	message.Port = p.attach(&message.Files)
	_, err := calls.ServeConsole.Call(ctx, line, message)
	return err
}

// ConsoleLink returns a new sign-in link, and starts the console if need be. With no
// [people], the visit that it begins can change something only if act is set.
func (b *Broker) ConsoleLink(ctx context.Context, by who.Caller, act bool) (api.ConsoleLink, error) {
	c, cfg := b.console, b.config()
	visit := Visit{Caller: by, person: cfg.PersonOf(by), askedToAct: act}
	if visit.byRole = hasRoles(cfg, visit.person); act {
		if err := cfg.Permit(by, roles.Work); err != nil {
			return api.ConsoleLink{}, err
		}
	}
	if err := c.open(cmp.Or(cfg.Console.Listen, "127.0.0.1:0")); err != nil {
		return api.ConsoleLink{}, err
	}
	if _, err := c.worker.Line(ctx); err != nil {
		return api.ConsoleLink{}, err
	}
	p := c.port.Load()
	if p == nil {
		return api.ConsoleLink{}, worker.ErrOff
	}
	if err := b.log.Append(visit.record(cfg, "made a link to the console")); err != nil {
		return api.ConsoleLink{}, err
	}
	go c.index.Warm(b.work, cfg.AuditDir())
	visit = c.visits.invite(time.Now(), visit)
	// A reload that takes the role away ends ctx before it signs anybody out.
	if err := context.Cause(ctx); err != nil {
		c.visits.end(func(v Visit) bool { return v.token == visit.token })
		return api.ConsoleLink{}, err
	}
	return api.ConsoleLink{URL: "http://" + p.address + "/sign-in?token=" + visit.token, Expires: visit.expires, Acts: visit.Acts(cfg)}, nil
}

func (c *console) signIn(_ context.Context, token string) (calls.Secrets, error) {
	visit, err := c.visits.begin(time.Now(), token)
	if err != nil {
		return calls.Secrets{}, err
	}
	if err := c.log.Append(visit.record(c.config(), "a browser signed in to the console")); err != nil {
		c.visits.end(func(v Visit) bool { return v.secrets == visit.secrets })
		return calls.Secrets{}, err
	}
	return visit.secrets, nil
}

func (v Visit) record(cfg *config.Config, what string) audit.Record {
	r := audit.Record{Event: audit.EventService, Channel: v.Caller.Channel, Sender: v.Caller.Sender, Reason: what}
	if r.Detail = (map[string]string{"via": "console"}); v.Acts(cfg) {
		r.Detail["acts"] = "true"
	}
	return r
}

// Visit returns the visit that has a key, unless its person has lost a right or an agent.
func (b *Broker) Visit(key string) (Visit, error) {
	cfg := b.config()
	return b.console.visits.find(time.Now(), func(v Visit) bool { return same(v.secrets.Key, key) && !v.narrowed(cfg) })
}

// Index returns the console's index of the log.
func (b *Broker) Index() *index.Index { return &b.console.index }

func (c *console) whoVisits(_ context.Context, secrets calls.Secrets) (calls.Visitor, error) {
	visit, err := c.Visit(secrets.Key)
	if err != nil || !same(visit.secrets.Cookie, secrets.Cookie) {
		return calls.Visitor{}, errNotSignedIn
	}
	cfg := c.config()
	person := cfg.PersonOf(visit.Caller)
	return calls.Visitor{
		Name: cmp.Or(person.Name, visit.Caller.From()), Role: person.Role, Acts: visit.Acts(cfg), ReadsAll: person.Role.SeesOthers(),
	}, nil
}

// signOutNarrowed ends the links and visits of those who have less under cfg.
func (c *console) signOutNarrowed(cfg *config.Config) {
	c.visits.end(func(v Visit) bool { return v.narrowed(cfg) })
}

func (c *console) open(address string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if old := c.port.Load(); old == nil || old.configured != address {
		if !api.IsLoopback(address) {
			return fault.Errorf("console.listen is %.64q, which is not on loopback", address).
				Hint(`write it as "127.0.0.1:18791", and reach it from elsewhere through an SSH tunnel`)
		}
		next, err := listen(address, address)
		if err != nil {
			return fault.Errorf("cannot open the console: %w", err).Hint("set console.listen to a free port on 127.0.0.1")
		}
		// Whoever gets the old port would be sent the keys that browsers keep for it.
		c.visits.end(func(Visit) bool { return true })
		c.port.Store(next)
		if c.release == nil {
			c.release, c.unused = c.worker.Hold(), time.AfterFunc(calls.VisitLifetime, c.shut)
		}
		c.worker.Reconfigure()
		old.close()
	}
	c.unused.Reset(calls.LinkLifetime + calls.VisitLifetime)
	return nil
}

func (c *console) shut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.release != nil {
		c.unused.Stop()
		c.release()
		c.release = nil
		c.visits.end(func(Visit) bool { return true })
		c.port.Swap(nil).close()
		c.index.Forget()
	}
}

func (c *console) close() {
	c.worker.Close()
	c.shut()
}

// CouldAnswer is MayAnswer for a page that offers only what would be taken. It records nothing.
func (b *Broker) CouldAnswer(by who.Caller, r approval.Request, choice approval.Choice) bool {
	return mayAnswer(b.config(), by, r, choice) == nil
}
