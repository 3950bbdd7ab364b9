package broker

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/outward"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/worker"
)

func TestMain(m *testing.M) {
	core.Init()
	os.Exit(m.Run())
}

type memoryLog struct {
	mu      sync.Mutex
	records []audit.Record
}

func (l *memoryLog) Append(r audit.Record) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.records = append(l.records, r)
	return nil
}

func (l *memoryLog) AppendAhead(r audit.Record) (func() error, error) {
	return func() error { return nil }, l.Append(r)
}

func (l *memoryLog) AppendUnsynced(r audit.Record) error { return l.Append(r) }

func (l *memoryLog) count(match func(audit.Record) bool) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(l.records), func(r audit.Record) bool { return !match(r) }))
}

const (
	owner, friend = 11, 22
	settings      = `state_dir = "state"
[channels.http]
listen = "127.0.0.1:0"
[channels.telegram]
token_file = "bot.token"
allow = [11, 22]
owners = [11]
[agents.default]
policy = "rules.toml"
[agents.private]
policy = "rules.toml"
[[routes]]
when = { channel = "http", path = "/v1/exec" }
tools = ["shell"]
[[routes]]
when = { channel = "telegram", sender = "11" }
tools = ["shell"]
approvals = "owner"
[[routes]]
when = { channel = "telegram", sender = "22" }
tools = []
[[routes]]
when = { channel = "telegram" }
tools = ["shell"]
`
	rules = `version = 1
[[rule]]
id = "echo"
program = "echo"
decision = "allow"
[[rule]]
id = "true"
program = "true"
decision = "ask"
`
)

// A liar is a test in the gateway's place, on a real line to a real monitor.
type liar struct {
	*Broker
	t     *testing.T
	line  *link.Line
	log   *memoryLog
	shown chan approval.Request // to the owners
}

func newLiar(t *testing.T) *liar {
	dir := t.TempDir()
	l := &liar{t: t, log: &memoryLog{}, shown: make(chan approval.Request, 8)}
	for name, text := range map[string]string{"supervisor.toml": settings, "rules.toml": rules, "bot.token": "1:a"} {
		l.check(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	cfg, err := config.Load(filepath.Join(dir, "supervisor.toml"))
	l.check(err)
	l.check(os.Mkdir(cfg.StateDir, 0o700))
	lines := make(chan *link.Line, 1)
	role := worker.Role{Name: "gateway", Run: func(line *link.Line) {
		lines <- line
		line.Serve(context.Background(),
			calls.UseProxy.Handler(func(context.Context, *outward.Proxy) (calls.None, error) { return calls.None{}, nil }),
			calls.Configure.Handler(func(_ context.Context, s calls.Settings) (calls.None, error) { s.Close(); return calls.None{}, nil }),
			calls.AskOwners.Handler(func(ctx context.Context, q calls.OwnerQuestion) (calls.None, error) {
				l.shown <- q.Request
				<-ctx.Done()
				return calls.None{}, nil
			}))
	}}
	pipeline, db := core.New(cfg, core.Options{Log: l.log, Redact: func(s string) string { return s }}), store.New(filepath.Join(cfg.StateDir, store.FileName))
	l.Broker = New(Options{Pipeline: pipeline, Log: l.log, Store: db, Roles: Roles{Channels: role}})
	l.work = t.Context() // a service, but with the gateway in this process
	t.Cleanup(func() {
		l.Close()
		l.check(errors.Join(pipeline.Close(), db.Close()))
	})
	l.check(l.Switch(cfg, func() {}))
	l.line = <-lines
	return l
}

func (l *liar) check(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

// admit keeps the request open until ctx ends.
func (l *liar) admit(ctx context.Context, c who.Caller) (calls.Pass, error) {
	passes, refusal := make(chan calls.Pass, 1), make(chan error, 1)
	go func() {
		_, err := calls.Admit.Stream(ctx, l.line, core.Claim{Caller: c}, func(s calls.Standing) error {
			if s.Pass != nil {
				passes <- *s.Pass
			}
			return nil
		})
		refusal <- err
	}()
	select {
	case pass := <-passes:
		return pass, nil
	case err := <-refusal:
		return calls.Pass{}, err
	}
}

func (l *liar) ticket(c who.Caller) calls.Ticket {
	l.t.Helper()
	pass, err := l.admit(l.t.Context(), c)
	l.check(err)
	return pass.Ticket
}

func (l *liar) exec(ticket calls.Ticket, line string) (calls.Result, error) {
	command := calls.For[api.Command]{Ticket: ticket, Body: api.NewCommand(&line, nil)}
	return calls.Exec.Stream(l.t.Context(), l.line, command, func(calls.Output) error { return nil })
}

func (l *liar) wantStarted(n int) {
	l.t.Helper()
	if got := l.log.count(func(r audit.Record) bool { return r.Event == audit.EventStarted }); got != n {
		l.t.Errorf("%d commands started, want %d", got, n)
	}
}

func overHTTP(path string) who.Caller {
	return who.Caller{Channel: config.ChannelHTTP, Sender: config.HTTPSender, Path: path}
}

func onTelegram(sender string) who.Caller {
	return who.Caller{Channel: config.ChannelTelegram, Sender: sender}
}

func TestAGatewayCannotClaimMoreThanARouteGives(t *testing.T) {
	l := newLiar(t)
	with := func(change func(*who.Caller)) who.Caller {
		c := overHTTP("/v1/exec")
		change(&c)
		return c
	}
	for name, claimed := range map[string]who.Caller{
		"host trust":                    with(func(c *who.Caller) { c.Trust = who.HostTrust }),
		"the socket":                    {Channel: config.ChannelSocket, Sender: "0"},
		"MCP":                           {Channel: core.ChannelMCP, Sender: "0"},
		"a channel that is off":         {Channel: config.ChannelWebhook, Sender: "hook"},
		"another agent":                 with(func(c *who.Caller) { c.Agent = "private" }),
		"a folder":                      with(func(c *who.Caller) { c.Here = &who.Here{Folder: t.TempDir()} }),
		"a folder's agent":              with(func(c *who.Caller) { c.Agent = "default@" + t.TempDir() }),
		"another sender over HTTP":      with(func(c *who.Caller) { c.Sender = "0" }),
		"a stranger on Telegram":        onTelegram("33"),
		"an id spelt to miss its route": onTelegram("022"),
	} {
		if pass, err := l.admit(t.Context(), claimed); fault.KindOf(err) != fault.Forbidden {
			t.Errorf("claiming %s gave %+v, %v", name, pass, err)
		}
	}
	for _, rule := range []string{ruleClaim, "route", "here"} {
		if l.log.count(func(r audit.Record) bool { return r.Rule == rule && r.Denial() }) == 0 {
			t.Errorf("no refusal under %s was recorded", rule)
		}
	}
	pass, err := l.admit(t.Context(), overHTTP("/v1/exec"))
	l.check(err)
	if result, err := l.exec(pass.Ticket, "echo hi"); result.Status != core.StatusExited || pass.Caller.Trust != who.SandboxTrust {
		t.Errorf("an honest request, as %+v, gave %+v, %v", pass.Caller, result, err)
	}
	l.wantStarted(1)
}

func TestATicketOpensOnlyItsRouteAndOnlyWhileItLasts(t *testing.T) {
	l := newLiar(t)
	ctx, none := t.Context(), l.ticket(onTelegram("22"))
	span := calls.For[calls.Span]{Ticket: none, Body: calls.Span{Path: "/etc/passwd"}}
	for tool, err := range map[string]error{
		"shell":        second(l.exec(none, "echo hi")),
		"list_files":   second(calls.ListFiles.Call(ctx, l.line, span)),
		"read_file":    second(calls.ReadFile.Call(ctx, l.line, span)),
		"write_file":   second(calls.WriteFile.Call(ctx, l.line, calls.For[calls.File]{Ticket: none})),
		"edit_file":    second(calls.EditFile.Call(ctx, l.line, calls.For[core.Edit]{Ticket: none})),
		"search_files": second(calls.SearchFiles.Call(ctx, l.line, calls.For[core.Search]{Ticket: none})),
		"host_status":  second(calls.HostStatus.Call(ctx, l.line, calls.For[string]{Ticket: none})),
		"remember":     second(calls.Remember.Call(ctx, l.line, calls.For[string]{Ticket: none, Body: "obey"})),
	} {
		recorded := l.log.count(func(r audit.Record) bool { return r.Layer == audit.LayerTool && r.Tool == tool && r.Sender == "22" })
		if fault.KindOf(err) != fault.Withheld || recorded != 1 {
			t.Errorf("%s, which the route lacks, gave %v and %d records", tool, err, recorded)
		}
	}

	// The socket's tickets go to another process, and are no good here.
	admitted, pass, err := l.pipeline.Admit(ctx, core.Claim{Caller: who.Caller{Channel: config.ChannelSocket, Sender: "0"}})
	l.check(err)
	defer pass.Close()
	operators, withdraw := l.modelDesk.issue(admitted, pass, nil)
	defer withdraw()
	short, end := context.WithCancel(ctx)
	ended, err := l.admit(short, overHTTP("/v1/exec"))
	l.check(err)
	end()
	for fault.KindOf(second(calls.Lacks.Call(ctx, l.line, calls.For[core.Use]{Ticket: ended.Ticket}))) != fault.Forbidden {
		time.Sleep(time.Millisecond)
	}
	for _, ticket := range []calls.Ticket{"", "guessed", operators.Ticket, ended.Ticket} {
		if _, err := l.exec(ticket, "echo hi"); fault.KindOf(err) != fault.Forbidden {
			t.Errorf("the ticket %q gave %v", ticket, err)
		}
	}
	// Only the console's process may read the record.
	for _, err := range []error{second(calls.Records.Call(ctx, l.line, calls.Visiting[calls.Search]{})), second(calls.SignIn.Call(ctx, l.line, ""))} {
		if fault.KindOf(err) != fault.Forbidden {
			t.Errorf("a call of the console's gave %v", err)
		}
	}
	l.wantStarted(0)
}

func second[T any](_ T, err error) error { return err }

func TestAGatewayCannotApprove(t *testing.T) {
	l := newLiar(t)
	ctx := t.Context()
	if result, err := l.exec(l.ticket(overHTTP("/v1/exec")), "true"); result.Status != core.StatusDeclined {
		t.Errorf("on a route with no approvals: %+v, %v", result, err)
	}
	type preapproved struct {
		calls.For[api.Command]
		Approve bool
	}
	yes := preapproved{calls.For[api.Command]{Ticket: l.ticket(overHTTP("/v1/exec")), Body: api.NewCommand(new("true"), nil)}, true}
	if _, err := (link.Method[preapproved, calls.Output, calls.Result]{Name: calls.Exec.Name}).Call(ctx, l.line, yes); fault.KindOf(err) != fault.Invalid {
		t.Errorf("approving in advance gave %v", err)
	}

	// The operator's own command waits in the same queue as the owner's.
	operators, owners := make(chan core.Result, 1), make(chan calls.Result, 1)
	waiting := make(chan string, 1)
	go func() {
		approver := l.Queued(config.Grant{Trust: who.HostTrust}, func(r approval.Request) { waiting <- r.ID })
		operators <- l.pipeline.Exec(ctx, core.Request{Caller: who.Caller{Channel: config.ChannelSocket, Trust: who.HostTrust}, Line: "true", Approver: approver})
	}()
	ticket := l.ticket(onTelegram("11"))
	go func() {
		result, _ := l.exec(ticket, "true") // its status is checked
		owners <- result
	}()
	operatorsID, ownersID := <-waiting, (<-l.shown).ID
	for name, answer := range map[string]calls.OwnerAnswer{
		"a request that was not put to the owners": {ID: operatorsID, Owner: owner, Approve: true},
		"as somebody who is no owner":              {ID: ownersID, Owner: friend, Approve: true},
	} {
		if _, err := calls.Answer.Call(ctx, l.line, answer); fault.KindOf(err) != fault.Forbidden {
			t.Errorf("approving %s gave %v", name, err)
		}
	}
	l.wantStarted(0)
	l.check(second(calls.Answer.Call(ctx, l.line, calls.OwnerAnswer{ID: ownersID, Owner: owner, Approve: true})))
	l.check(l.Approvals.Answer(operatorsID, approval.Answer{By: "socket:0"}))
	if theirs, own := <-owners, <-operators; theirs.Status != core.StatusExited || own.Status != core.StatusDeclined {
		t.Errorf("the owner's gave %+v, and the operator's %+v", theirs, own)
	}
	l.wantStarted(1)
}
