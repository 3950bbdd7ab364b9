package broker

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/insight"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/worker"
)

// console is the monitor's side of the process that serves the console. Its port is
// open from the first link until nobody can be signed in any more.
type console struct {
	*Broker
	worker *worker.Worker
	port   atomic.Pointer[port]

	mu      sync.Mutex
	release func()
	unused  *time.Timer
	// guests holds who each sender was when they last got a link.
	guests map[string]config.Person
}

func newConsole(b *Broker, role worker.Role, waiting func(context.Context) ([]api.Waiting, error)) *console {
	c := &console{Broker: b, guests: map[string]config.Person{}}
	c.worker = b.newWorker(worker.Options{Role: role, Configure: c.configure, Handlers: []link.Handler{
		calls.Head.Handler(c.head), calls.Records.StreamHandler(c.records),
		calls.Summarize.Handler(func(ctx context.Context, q insight.Query) (insight.Summary, error) {
			return insight.Summarize(ctx, b.config().AuditDir(), q, nil)
		}),
		calls.Verify.Handler(func(context.Context, calls.None) (insight.Verdict, error) {
			return insight.Verify(b.config().AuditDir(), insight.Kept{}, nil)
		}),
		calls.Waiting.Handler(func(ctx context.Context, _ calls.None) ([]api.Waiting, error) { return waiting(ctx) }),
		calls.SignedIn.Handler(func(context.Context, calls.None) (calls.None, error) {
			return calls.None{}, b.log.Append(audit.Record{Event: audit.EventService, Reason: "a browser signed in to the console"})
		}),
	}})
	return c
}

func (c *console) configure(ctx context.Context, line *link.Line) error {
	p := c.port.Load()
	if p == nil {
		return worker.ErrOff
	}
	var message calls.ConsolePort
	message.Port = p.attach(&message.Files)
	_, err := calls.ServeConsole.Call(ctx, line, message)
	return err
}

// ConsoleLink returns a new sign-in link, and starts the console if need be.
func (b *Broker) ConsoleLink(ctx context.Context, by who.Caller) (api.ConsoleLink, error) {
	c := b.console
	if err := c.open(cmp.Or(b.config().Console.Listen, "127.0.0.1:0")); err != nil {
		return api.ConsoleLink{}, err
	}
	line, err := c.worker.Line(ctx)
	if err != nil {
		return api.ConsoleLink{}, err
	}
	c.mu.Lock()
	c.guests[by.Sender] = b.config().PersonOf(by)
	c.mu.Unlock()
	made, err := calls.NewLink.Call(ctx, line, by.Sender)
	// A reload that takes the role away ends ctx before it signs anybody out.
	if err := cmp.Or(err, context.Cause(ctx)); err != nil {
		return api.ConsoleLink{}, err
	}
	return made, b.log.Append(audit.Record{Event: audit.EventService, Channel: by.Channel, Sender: by.Sender, Reason: "made a link to the console"})
}

// signOutNarrowed ends the links and visits of those who have less under cfg. If the
// console does not confirm that, it is shut for all.
func (c *console) signOutNarrowed(cfg *config.Config) {
	var narrowed []string
	c.mu.Lock()
	for sender, was := range c.guests {
		if !cfg.PersonOf(who.Caller{Channel: config.ChannelSocket, Sender: sender}).Covers(was) {
			narrowed = append(narrowed, sender)
			delete(c.guests, sender)
		}
	}
	c.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	for _, sender := range narrowed {
		line, err := c.worker.Line(ctx)
		if err == nil {
			_, err = calls.SignOut.Call(ctx, line, sender)
		}
		if err != nil {
			c.shut()
		}
	}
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
		c.port.Swap(nil).close()
	}
}

func (c *console) close() {
	c.worker.Close()
	c.shut()
}

func (c *console) head(ctx context.Context, after uint64) (uint64, error) {
	err := c.each(ctx, audit.Filter{After: after, Last: 1, Brief: true}, func(r audit.Record) error {
		after = r.Seq
		return nil
	})
	return after, err
}

func (c *console) records(ctx context.Context, search calls.Search, emit func(audit.Record) error) (calls.None, error) {
	const most = 1000
	filter, err := search.Query.Filter()
	if err != nil {
		return calls.None{}, err
	}
	filter.After, filter.Last = max(filter.After, search.After), min(cmp.Or(filter.Last, most), most)
	return calls.None{}, c.each(ctx, filter, emit)
}

// each passes over damaged lines, which the chain's state reports.
func (c *console) each(ctx context.Context, f audit.Filter, visit func(audit.Record) error) error {
	for r, err := range audit.Query(c.config().AuditDir(), f) {
		if err == nil {
			err = cmp.Or(ctx.Err(), visit(r))
		}
		if err != nil && !errors.Is(err, audit.ErrDamaged) {
			return err
		}
	}
	return nil
}
