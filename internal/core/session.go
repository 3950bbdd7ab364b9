package core

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/runner"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
)

// sessionKey is a Caller as far as it tells sessions apart.
type sessionKey who.Caller

func keyOf(c who.Caller) sessionKey {
	if c.Channel == ChannelMCP {
		c.Channel = config.ChannelSocket
	}
	return sessionKey(c.Owner())
}

// folder names the session's folders in the state folder. Stages are found by
// it after an upgrade, so it must never change for a named session.
func (k sessionKey) folder() string {
	parts := []string{k.Agent, k.Channel, k.Sender, k.Trust.String(), k.Session}
	if k.Session == "" {
		parts = append(parts, newID())
	}
	sum := sha256.Sum256([]byte(strings.Join(parts, "\x00")))
	return hex.EncodeToString(sum[:12])
}

// A session owns at most one sandbox, which never serves another.
type session struct {
	key       sessionKey
	folder    string
	childRate childRate
	// running is the newest command that runs, or the one that ran last. Its caller, id and command
	// no longer change.
	running atomic.Pointer[attempt]

	// built is box, for those who do not have the turn.
	built atomic.Pointer[builtBox]

	// reserved is the memory limit of box, from just before that is built, and otherwise 0.
	reserved atomic.Int64

	// Guarded by Pipeline.mu.
	users    int
	lastUsed time.Time
	idle     *time.Timer
	standing map[standingKey]*generation

	// turn is full while a request uses the fields below it.
	turn chan struct{}
	box  *liveBox
	// builtUnder is nil if box must not be used again.
	builtUnder *generation
	spec       runner.Spec // the agent's, when box was built
	hasInbox   bool
	stopProxy  func() // nil without egress rules
}

// enter counts a request in its session, which is made if need be.
func (p *Pipeline) enter(c who.Caller) (*session, who.Caller, error) {
	c, err := p.Normalize(c)
	if err != nil {
		return nil, c, err
	}
	if c.Session == "" && c.Unnamed == 0 {
		c.Unnamed = p.tasks.Add(1)
	}
	key, limits := keyOf(c), p.Config().Service
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.sessions[key]
	switch {
	case p.closed:
		return nil, c, errStopping
	case s == nil && len(p.sessions) >= limits.MaxSessions:
		return nil, c, &LimitError{"service.max_sessions", fmt.Sprintf("%d sessions are already open", len(p.sessions))}
	case s == nil:
		s = &session{key: key, folder: key.folder(), turn: make(chan struct{}, 1)}
		p.sessions[key] = s
	case s.users > limits.MaxQueue:
		return nil, c, &LimitError{"service.max_queue", fmt.Sprintf("%d requests already wait in this session", s.users-1)}
	}
	s.users++
	p.work.Add(1)
	return s, c, nil
}

func (p *Pipeline) leave(s *session) {
	defer p.work.Done()
	p.mu.Lock()
	defer p.mu.Unlock()
	s.users--
	s.lastUsed = time.Now()
	gen := p.current.Load()
	timeout := gen.config.Service.IdleTimeout.Duration
	// With no users left nobody holds the turn, so its fields may be read.
	switch {
	case s.users > 0:
	case p.closed || s.key.Session == "" || !s.lastsInto(gen):
		p.drop(s)
	case s.idle == nil:
		s.idle = time.AfterFunc(timeout, func() { p.expire(s, timeout) })
	default:
		s.idle.Reset(timeout)
	}
}

func (p *Pipeline) expire(s *session, timeout time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.sessions[s.key] == s && s.users == 0 && time.Since(s.lastUsed) >= timeout {
		p.drop(s)
	}
}

// lastsInto reports whether the session has a sandbox that is worth keeping under
// a generation. ready has the last word on whether it is used.
func (s *session) lastsInto(gen *generation) bool {
	base, _ := config.SplitAgent(s.key.Agent)
	return s.builtUnder == gen || s.builtUnder != nil && gen.alike[base]
}

// dropIdle ends the sessions that have no users and nothing to keep.
func (p *Pipeline) dropIdle() {
	for _, s := range p.sessions {
		if s.users == 0 && (p.closed || !s.lastsInto(p.current.Load())) {
			p.drop(s)
		}
	}
}

// drop ends a session that has no users. The caller holds p.mu.
func (p *Pipeline) drop(s *session) {
	if s.idle != nil {
		s.idle.Stop()
		s.idle = nil
	}
	s.standing = nil
	s.reserved.Store(0)
	// The removal is itself a user and holds the turn. So the session counts
	// against the limit until its sandbox is gone, and a request that arrives
	// meanwhile does not find the stage still locked.
	s.users++
	s.turn <- struct{}{}
	p.work.Go(func() {
		s.closeBox()
		p.releaseInbox(s)
		p.options.Egress.EndSession(who.Caller(s.key))
		p.mu.Lock()
		defer p.mu.Unlock()
		<-s.turn
		if s.users--; s.users == 0 {
			delete(p.sessions, s.key)
		}
	})
}

// takeTurn waits until the session's earlier requests are done.
func (s *session) takeTurn(ctx context.Context) error {
	if ctx.Err() != nil {
		return cancelled(ctx)
	}
	select {
	case s.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return cancelled(ctx)
	}
}

func (s *session) endTurn() { <-s.turn }

// busy reports whether processes or transfers run beside the request that has the turn.
func (s *session) busy() bool {
	return s.box != nil && (len(s.box.running()) > 0 || s.box.transfers.Load() > 0)
}

func errBusy(cannot string) error {
	return fault.Conflict.Of(fault.Errorf("a command is running in this session, so %s", cannot).
		Hint("wait for it to end, use another session, or find it with `supervisor ps` and stop it with `supervisor kill ID`"))
}

const errReplaced = stoppedError("its sandbox was replaced: the session was reset, or the configuration or a file that it shows changed")

func (s *session) closeBox() {
	s.built.Store(nil)
	s.reserved.Store(0)
	if s.box != nil {
		for _, process := range s.box.running() {
			process.Abandon(errReplaced)
		}
		if err := s.box.Close(); err != nil {
			slog.Warn("cannot remove a sandbox", "error", err)
		}
	}
	if s.stopProxy != nil {
		s.stopProxy()
	}
	s.box, s.builtUnder, s.hasInbox, s.stopProxy = nil, nil, false, nil
}

// withSession runs f in the caller's session, in its turn.
func (p *Pipeline) withSession(ctx context.Context, c who.Caller, f func(*session) error) error {
	s, _, err := p.enter(c)
	if err != nil {
		return err
	}
	defer p.leave(s)
	if err := s.takeTurn(ctx); err != nil {
		return err
	}
	defer s.endTurn()
	return f(s)
}

// Reset ends a session's standing approvals and attachments, once its running command
// is done, and its sandbox unless a long-lived process runs there. Staged changes stay.
func (p *Pipeline) Reset(ctx context.Context, c who.Caller) error {
	return p.withSession(ctx, c, func(s *session) error {
		if !s.busy() {
			s.closeBox()
		}
		p.mu.Lock()
		s.standing = nil
		p.mu.Unlock()
		p.options.Egress.EndSession(who.Caller(s.key))
		return p.clearInbox(ctx, s)
	})
}

// SessionInfo describes an open session.
type SessionInfo struct {
	who.Caller
	// Requests counts those that run or wait.
	Requests int
	LastUsed time.Time
}

// Sessions lists the open sessions.
func (p *Pipeline) Sessions() []SessionInfo {
	p.mu.Lock()
	list := make([]SessionInfo, 0, len(p.sessions))
	for key, s := range p.sessions {
		list = append(list, SessionInfo{who.Caller(key), s.users, s.lastUsed})
	}
	p.mu.Unlock()
	slices.SortFunc(list, func(a, b SessionInfo) int {
		return cmp.Or(cmp.Compare(a.Agent, b.Agent), cmp.Compare(a.Session, b.Session), cmp.Compare(a.Channel, b.Channel), cmp.Compare(a.Sender, b.Sender))
	})
	return list
}
