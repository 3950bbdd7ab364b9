package sandbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"agent-supervisor/internal/fault"
	"agent-supervisor/sandbox/internal/execs"
	"agent-supervisor/sandbox/internal/wire"
)

// callerPatrol spaces the checks that the caller of a pending exec still lives.
const callerPatrol = 250 * time.Millisecond

// checked is the gate's part of one command. It takes each exec from the held
// call, through the Checker, to the proof.
type checked struct {
	gate    *gate
	tag     uint32
	checker Checker
	ctx     context.Context
	cancel  context.CancelFunc
	watch   *watch
	execs   atomic.Int64 // so far
	denials denials
	work    crew // answers under way
	reports crew // calls of Ended

	// The gate's mu guards these.
	first    []allowed // Command.Programs, until init executes them
	refused  map[int32]int
	children map[int]*child // by their pid
	blind    error          // why a first program could not be traced
}

type allowed struct {
	id      int
	plan    *execs.Plan
	confirm func() error
}

// admit checks a command's own programs. That is done before init hears of
// them, since init can do nothing else during its exec.
func (g *gate) admit(ctx context.Context, tag uint32, cmd *Command) (*checked, error) {
	c := &checked{gate: g, tag: tag, checker: cmd.Checker, children: map[int]*child{}}
	c.ctx, c.cancel = context.WithCancel(ctx)
	for i, program := range cmd.Programs {
		plan, errno := g.root.Plan(g.s.pid, execs.Request{Dir: unix.AT_FDCWD, Path: program.Path, Argv: program.Argv})
		if errno != 0 {
			c.finish()
			return nil, launchError(cmd.Programs, &wire.Reply{Program: i, Errno: errno})
		}
		plan.Dir = cmp.Or(cmd.Dir, plan.Dir)
		id, verdict := c.decide(plan, 0, func() bool { return !g.s.killed() })
		if !verdict.Allow {
			plan.Close()
			c.finish()
			return nil, cmp.Or(ctx.Err(), fmt.Errorf("%w: %s", ErrDenied, cmp.Or(verdict.Message, plan.Refusal, program.Path)))
		}
		c.first = append(c.first, allowed{id, plan, verdict.Confirm})
	}
	return c, nil
}

// begin opens the gate to the command's processes.
func (c *checked) begin(w *watch) {
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	c.watch, c.gate.commands[c.tag] = w, c
}

// finish closes the gate to them, and waits for all that is under way.
func (c *checked) finish() {
	g := c.gate
	g.mu.Lock()
	delete(g.commands, c.tag)
	g.mu.Unlock()
	c.cancel()
	c.work.dismiss()
	g.mu.Lock()
	for _, k := range c.children {
		c.ended(g.forget(k, EndUnknown))
	}
	g.mu.Unlock()
	for _, never := range c.first {
		never.plan.Close()
		c.ended(ExecEnd{ID: never.id, How: EndFailed})
	}
	c.reports.dismiss()
}

func (c *checked) ended(end ExecEnd) { c.reports.Go(func() { c.checker.Ended(end) }) }

// takeFirst answers an exec of init's. Only the next of the admitted programs
// will pass the proof.
func (c *checked) takeFirst(call *wire.Call) {
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	if len(c.first) == 0 {
		call.Fail(c.gate.listener, unix.EACCES)
		return
	}
	next := c.first[0]
	c.first = c.first[1:]
	c.work.Go(func() {
		defer next.plan.Close()
		if err := c.run(call, next); err != nil {
			c.gate.mu.Lock()
			defer c.gate.mu.Unlock()
			c.blind = fault.Errorf("cannot check the command's programs: %w", err).
				Hint("the supervisor must be able to trace them: set the sysctl kernel.yama.ptrace_scope below 3, and run it under no tracer")
		}
	})
}

// take answers the exec of a child.
func (c *checked) take(call *wire.Call, parent int) {
	g, thread := c.gate, int(call.Pid)
	request, errno := execs.ReadRequest(call)
	var plan *execs.Plan
	if errno == 0 {
		plan, errno = g.root.Plan(thread, request)
	}
	if errno != 0 {
		call.Fail(g.listener, errno)
		return
	}
	held := g.hold(c, call, request.Size(), func() {
		defer plan.Close()
		waiting := func() bool { return call.Waiting(g.listener) }
		traced, err := g.traced(thread)
		// While it waits, its number has not passed to another: all that was read is its own.
		if err != nil || !waiting() || c.denials.has(thread, plan) {
			call.Fail(g.listener, unix.EACCES)
			return
		}
		if traced {
			plan.Refusal = "a program cannot be checked while a debugger traces the process that starts it; attach to it once it runs"
		}
		id, verdict := c.decide(plan, parent, waiting)
		if verdict.Allow {
			_ = c.run(call, allowed{id, plan, verdict.Confirm}) // the Checker and the caller are told
			return
		}
		c.denials.add(thread, plan)
		if caller, err := execs.Identify(thread); err == nil {
			execs.Tell(caller.Process, verdict.Message, waiting)
		}
		call.Fail(g.listener, unix.EACCES)
	})
	if !held {
		plan.Close()
	}
}

func (c *checked) decide(plan *execs.Plan, parent int, waiting func() bool) (id int, verdict Verdict) {
	if id = int(c.execs.Add(1)); id > math.MaxUint32 { // a tag holds no more
		return id, Verdict{}
	}
	exec := Exec{ID: id, Parent: parent, Dir: plan.Dir, Refusal: plan.Refusal}
	for _, link := range plan.Chain {
		exec.Chain = append(exec.Chain, Image{Path: link.Path, File: link.File, Argv: link.Argv, Loaded: link.Loaded})
	}
	if verdict = c.checker.Check(c.ctx, exec); verdict.Pending && plan.Refusal == "" {
		verdict = c.await(id, waiting)
	}
	verdict.Allow = verdict.Allow && !verdict.Pending && plan.Refusal == ""
	return id, verdict
}

func (c *checked) await(id int, waiting func() bool) Verdict {
	if c.watch != nil {
		defer c.watch.pause()()
	}
	ctx, cancel := context.WithCancel(c.ctx)
	var patrol sync.WaitGroup
	defer patrol.Wait()
	defer cancel()
	patrol.Go(func() {
		defer cancel()
		for ctx.Err() == nil && waiting() {
			select {
			case <-ctx.Done():
			case <-time.After(callerPatrol):
			}
		}
	})
	return c.checker.Await(ctx, id)
}

// run lets an exec go on, and the new program too if it is the one that was
// allowed. It returns an error if the caller cannot be traced.
func (c *checked) run(call *wire.Call, a allowed) error {
	if chain := a.plan.Chain; chain[len(chain)-1].Loaded {
		select {
		case c.gate.loading <- struct{}{}:
			defer func() { <-c.gate.loading }()
		case <-c.ctx.Done():
			call.Fail(c.gate.listener, unix.EACCES)
			c.ended(ExecEnd{ID: a.id, How: EndFailed})
			return nil
		}
	}
	var unconfirmed error
	meanwhile := func() {
		if a.confirm != nil {
			unconfirmed = a.confirm()
		}
	}
	err := execs.Follow(call, c.gate.listener, meanwhile, func(t execs.Tracee) bool {
		if unconfirmed != nil {
			execs.Tell(t.Pid, unconfirmed.Error(), func() bool { return true })
			return false
		}
		tag := wire.Tag{Command: c.tag, Exec: uint32(a.id)}
		// The tag comes first, since a loader runs during the proof.
		if unix.Prlimit(t.Pid, unix.RLIMIT_LOCKS, tag.Limit(), nil) != nil || !a.plan.Prove(t) {
			execs.Tell(t.Pid, "supervisor: killed, since the program or its words changed while it was checked", func() bool { return true })
			return false
		}
		c.gate.watchExit(c, a.id, t.Pid)
		return true
	})
	switch {
	case err == nil:
	case unconfirmed != nil:
		c.ended(ExecEnd{ID: a.id, How: EndFailed})
	case errors.Is(err, execs.ErrKilled):
		c.ended(ExecEnd{ID: a.id, How: EndChanged})
	default:
		c.ended(ExecEnd{ID: a.id, How: EndFailed})
		if !errors.Is(err, execs.ErrFailed) {
			return err
		}
	}
	return nil
}

// denials holds the latest few. A search of PATH goes on after one, and often
// finds the same file again, in /bin: that must not make a second question.
type denials struct {
	mu     sync.Mutex
	latest [32]denial
	count  int
}

type denial struct {
	thread int
	what   uint64
	at     time.Time
}

var denialSeed = maphash.MakeSeed()

func denialOf(thread int, plan *execs.Plan) denial {
	asked := &plan.Chain[0]
	return denial{thread, maphash.String(denialSeed, asked.File+"\x00"+strings.Join(asked.Argv, "\x00")), time.Now()}
}

func (d *denials) add(thread int, plan *execs.Plan) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.latest[d.count%len(d.latest)] = denialOf(thread, plan)
	d.count++
}

func (d *denials) has(thread int, plan *execs.Plan) bool {
	const life = 5 * time.Second
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.latest[:], func(old denial) bool {
		return old.thread == thread && time.Since(old.at) < life && old.what == denialOf(thread, plan).what
	})
}
