package core

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/who"
)

// spareLife is how long a spare waits for its session.
const spareLife = 5 * time.Minute

// A spare is the sandbox of a session that has not begun. A scratch folder is a
// session's own, so the pool cannot serve; but where the service names the sessions,
// it can know the next one's name. A spare saves the building and nothing else: its
// session is admitted, counted and recorded like any other.
type spare struct {
	key  sessionKey
	gen  *generation
	spec runner.Spec
	box  runner.Box
	// named says that its name has been given out. From then on its session may be
	// about to use the folder, so a reload leaves it to that.
	named   bool
	expiry  *time.Timer
	discard func()
}

// A builderState says what a sender's builder of spares is doing.
type builderState int

const (
	noBuilder builderState = iota
	building
	stopping // it ends after the spare in hand, and no other may begin before that
)

type spares struct {
	mu       sync.Mutex
	ready    []*spare
	state    map[sessionKey]builderState // by the key without its session
	closed   bool
	builders sync.WaitGroup
}

func (k sessionKey) sender() sessionKey {
	k.Session = ""
	return k
}

// SpareSession returns a session's name for which the origin has a spare, or "".
// With an agent's name, the spare must be that agent's.
func (p *Pipeline) SpareSession(origin who.Caller, agent string) string {
	s := &p.spares
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, one := range s.ready {
		if k := one.key; !one.named && k.Channel == origin.Channel && k.Sender == origin.Sender && (agent == "" || agent == k.Agent) {
			one.named = true
			one.expiry.Reset(spareLife)
			return k.Session
		}
	}
	return ""
}

// DropSpare removes the spare of a name from SpareSession, if no session has taken it.
// Otherwise requests that fail would heap up sandboxes that nothing counts.
func (p *Pipeline) DropSpare(session string) {
	s := &p.spares
	s.drop(func(one *spare) bool {
		// Nor may they keep a builder going, which would replace each one.
		if owner := one.key.sender(); one.key.Session == session && s.state[owner] == building {
			s.state[owner] = stopping
		}
		return one.key.Session == session
	})
}

// BuildSpares begins to build up to service.pool spares for the next sessions of
// an admitted caller, if its agent works in scratch folders and its quota has room.
func (p *Pipeline) BuildSpares(c who.Caller, newName func() string) {
	gen, owner := p.current.Load(), keyOf(c).sender()
	agent, err := gen.config.AgentOf(c)
	s := &p.spares
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || agent.Access != config.Scratch || !p.options.Pooled || s.closed || s.state[owner] != noBuilder {
		return
	}
	s.state[owner] = building
	s.builders.Go(func() {
		limits := gen.config.Service
		for built := true; s.wants(owner, built, p.room(gen.config, c, agent, *limits.Pool), limits.MaxSessions); {
			key := owner
			key.Session = newName()
			built = p.buildSpare(gen, agent, key)
		}
	})
}

// wants reports whether a builder should go on. If not, another may begin.
func (s *spares) wants(owner sessionKey, built bool, most, mostOfAll int) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, one := range s.ready {
		if !one.named && one.key.sender() == owner {
			most--
		}
	}
	if s.closed || s.state[owner] == stopping || !built || most <= 0 || len(s.ready) >= mostOfAll {
		delete(s.state, owner)
		return false
	}
	return true
}

// buildSpare leaves a failure to the next request, which meets it too and can report it.
func (p *Pipeline) buildSpare(gen *generation, agent *config.Agent, key sessionKey) bool {
	ctx, one, s := context.Background(), &spare{key: key, gen: gen}, &p.spares
	one.discard = func() {
		if one.box != nil {
			_ = one.box.Close() // the runner removes what is left
		}
		if _, err := runner.RemoveStage.Do(ctx, p.runner, p.stageDir(key, true)); err != nil {
			slog.Warn("cannot remove an unused scratch folder", "error", err)
		}
	}
	var err error
	if one.spec, err = p.agentSpec(gen, agent); err == nil {
		one.box, err = p.build(ctx, &session{key: key, folder: key.folder()}, gen, agent, one.spec)
	}
	s.mu.Lock()
	keep := err == nil && p.current.Load() == gen
	if keep {
		one.expiry = time.AfterFunc(spareLife, func() { s.drop(func(other *spare) bool { return other == one }) })
		s.ready = append(s.ready, one)
	}
	if s.mu.Unlock(); !keep {
		one.discard()
	}
	return keep
}

func (s *spares) remove(chosen func(*spare) bool) (removed []*spare) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ready = slices.DeleteFunc(s.ready, func(one *spare) bool {
		if !chosen(one) {
			return false
		}
		one.expiry.Stop()
		removed = append(removed, one)
		return true
	})
	return removed
}

func (s *spares) drop(chosen func(*spare) bool) {
	for _, one := range s.remove(chosen) {
		one.discard()
	}
}

// take returns the session's spare, if that is what would be built now.
func (s *spares) take(key sessionKey, gen *generation, spec runner.Spec) runner.Box {
	for _, one := range s.remove(func(one *spare) bool { return one.key == key }) {
		if one.gen == gen && one.box.Alive() && reflect.DeepEqual(spec, one.spec) {
			return one.box
		}
		one.discard()
	}
	return nil
}

func (s *spares) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.builders.Wait()
	s.drop(func(*spare) bool { return true })
}
