// Package grants asks a person about a connection that is held, and keeps the
// answers. It is a part of the monitor.
package grants

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

// A Grant is a person's yes.
type Grant = store.Grant

const (
	// Longest is the most time that one answer can give.
	Longest = 30 * 24 * time.Hour
	// recheckEvery is how soon a grant in use is seen to have been revoked by
	// another process, or to have expired while the machine slept.
	recheckEvery = time.Second
	// patience is how long a revocation waits for the connections to end.
	patience = 3 * time.Second
)

// A Book holds the grants and the open questions.
type Book struct {
	store *store.Store
	// record returns once the record is on disk.
	record func(audit.Record) error
	// stands reports whether the configuration in force leaves a place for a
	// grant, or for a question, which has no Approver.
	stands func(Grant) bool

	mu sync.Mutex
	// brief holds the grants that are not stored.
	brief     []Grant
	histories map[string]*history // by the command's id
	uses      map[chan struct{}]string
	// ends says when each stored grant ends by the monotonic clock, which nobody sets.
	ends map[string]time.Time
	// changed is closed, and replaced, when a grant comes or goes.
	changed chan struct{}
}

// New returns a Book, and touches nothing.
func New(db *store.Store, record func(audit.Record) error, stands func(Grant) bool) *Book {
	return &Book{
		store: db, record: record, stands: stands,
		histories: map[string]*history{}, uses: map[chan struct{}]string{}, ends: map[string]time.Time{}, changed: make(chan struct{}),
	}
}

func (b *Book) all(ctx context.Context) ([]Grant, error) {
	stored, err := b.stored(ctx)
	b.mu.Lock()
	defer b.mu.Unlock()
	return append(stored, b.brief...), err
}

// List returns the grants in force, oldest first.
func (b *Book) List(ctx context.Context) ([]Grant, error) {
	all, err := b.all(ctx)
	slices.SortStableFunc(all, func(x, y Grant) int { return x.Created.Compare(y.Created) })
	return slices.DeleteFunc(all, func(g Grant) bool { return !b.stands(g) }), err
}

// announce wakes whatever waits on a grant. The caller holds mu.
func (b *Book) announce() {
	close(b.changed)
	b.changed = make(chan struct{})
}

func (b *Book) nextChange() <-chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.changed
}

// Revoke ends the grants that match, and returns them once their connections have
// ended. by names who asked for that, if anybody did.
func (b *Book) Revoke(ctx context.Context, by, reason string, matches func(Grant) bool) ([]Grant, error) {
	all, err := b.all(ctx)
	all = slices.DeleteFunc(all, func(g Grant) bool { return !matches(g) })
	for _, g := range all {
		if g.Scope == store.ScopeTime {
			b.mu.Lock()
			b.ends[g.ID] = time.Now() // so it has ended even if the database fails
			b.mu.Unlock()
			if stuck := b.store.DeleteGrant(ctx, g.ID); stuck != nil {
				err = errors.Join(err, fault.Errorf("the grant %s has ended, but a restart would bring it back: %w", g.ID, stuck).
					Hint("put that right, and run `supervisor grants list`, which removes it"))
			}
		}
	}
	b.forget(all)
	// A log that fails must not keep a grant in force.
	for _, g := range all {
		r := recordOf(g)
		r.Status, r.Approver, r.Reason = "revoked", by, reason
		err = errors.Join(err, b.record(r))
	}
	return all, err
}

// Review revokes the grants, and withdraws the questions, that no longer stand.
func (b *Book) Review(ctx context.Context) error {
	_, err := b.Revoke(ctx, "", "the configuration no longer has a place for it", func(g Grant) bool { return !b.stands(g) })
	return err
}

// EndSession ends the grants that were for a session.
func (b *Book) EndSession(session who.Caller) {
	b.mu.Lock()
	ended := slices.DeleteFunc(slices.Clone(b.brief), func(g Grant) bool { return !core.InSession(session)(g.Caller) })
	b.mu.Unlock()
	if len(ended) > 0 {
		b.forget(ended)
	}
}

// forget tells the users of grants that those are gone, and waits for them.
func (b *Book) forget(gone []Grant) {
	isGone := func(id string) bool { return slices.ContainsFunc(gone, func(g Grant) bool { return g.ID == id }) }
	var users []chan struct{}
	b.mu.Lock()
	b.brief = slices.DeleteFunc(b.brief, func(g Grant) bool { return isGone(g.ID) })
	for released, id := range b.uses {
		if isGone(id) {
			users = append(users, released)
		}
	}
	b.announce()
	b.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for _, released := range users {
		select {
		case <-released:
		case <-ctx.Done():
		}
	}
}

// Use waits until ctx ends or the grant does. Then it calls cut, which returns
// once the connections that had the grant have ended.
func (b *Book) Use(ctx context.Context, grant Grant, cut func()) {
	released := make(chan struct{})
	b.mu.Lock()
	b.uses[released] = grant.ID
	b.mu.Unlock()
	defer func() {
		cut()
		b.mu.Lock()
		defer b.mu.Unlock()
		delete(b.uses, released)
		close(released)
	}()
	for {
		changed := b.nextChange()
		all, _ := b.List(ctx) // a stored grant that cannot be read is not among them
		if !slices.ContainsFunc(all, func(g Grant) bool { return g.ID == grant.ID }) {
			return
		}
		var due <-chan time.Time
		if grant.Scope == store.ScopeTime {
			left := time.Until(grant.Expires)
			if left <= 0 {
				return
			}
			due = time.After(min(recheckEvery, left))
		}
		select {
		case <-changed:
		case <-due:
		case <-ctx.Done():
			return
		}
	}
}

// recordOf returns what the records of a question and of its grant share.
func recordOf(g Grant) audit.Record {
	r := audit.Record{Event: audit.EventApproval, ID: g.ID, Detail: map[string]string{"host": g.Host, "port": strconv.Itoa(g.Port)}}
	if g.Upstream != "" {
		r.Detail["upstream"] = g.Upstream
	}
	if g.Scope != "" {
		r.Detail["scope"] = g.Scope
	}
	if g.Scope == store.ScopeTime {
		r.Detail["expires"] = g.Expires.UTC().Format(time.RFC3339)
	}
	return g.Stamp(r)
}
