package broker

import (
	"crypto/rand"
	"crypto/subtle"
	"slices"
	"sync"
	"time"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/roles"
	"agent-supervisor/internal/who"
)

// maxVisits bounds one sender's unused links, and their visits. A new one ends the oldest.
const maxVisits = 32

// maxAsking bounds the calls in progress for one sender's browsers. Each can hold
// megabytes of the log or of a diff in the monitor.
const maxAsking = 32

var (
	errNotSignedIn = fault.Withheld.Of(fault.New("you are not signed in").Hint("get a link with: supervisor console"))
	errLinkUsed    = fault.Withheld.Of(fault.New("this link has been used or has run out").Hint("get a new one with: supervisor console"))
)

// A Visit is a browser's time in the console, or a link that will begin one.
type Visit struct {
	// Caller asked for the link, on the socket. All that the browser does, it does as them.
	Caller who.Caller

	person     config.Person // who that was then
	askedToAct bool
	byRole     bool // there were [people] then

	token   string        // until it is used
	secrets calls.Secrets // from then on
	expires time.Time
}

func hasRoles(cfg *config.Config, person config.Person) bool {
	return cfg.People != nil && !person.Provisional
}

// Acts reports whether the visit may change anything. Each change takes a right too.
// No reload makes a visit act that did not from its start.
func (v Visit) Acts(cfg *config.Config) bool {
	return v.person.Role.May(roles.Work) && (v.askedToAct || v.byRole && hasRoles(cfg, cfg.PersonOf(v.Caller)))
}

func (v Visit) narrowed(cfg *config.Config) bool { return !cfg.PersonOf(v.Caller).Covers(v.person) }

// same compares a secret that was presented with one that is kept, if one is.
func same(kept, presented string) bool {
	return kept != "" && subtle.ConstantTimeCompare([]byte(kept), []byte(presented)) == 1
}

type visits struct {
	mu     sync.Mutex
	all    []Visit        // oldest first
	asking map[string]int // by sender
}

// BeginCall counts a call of a visit's until end is called, or refuses it.
func (b *Broker) BeginCall(v Visit) (end func(), _ error) {
	vs, sender := &b.console.visits, v.Caller.Sender
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if vs.asking[sender] >= maxAsking {
		return nil, fault.Busy.Of(fault.Errorf("%d of your requests to the console are in progress", maxAsking).Hint("try again when one has ended"))
	}
	if vs.asking == nil {
		vs.asking = map[string]int{}
	}
	vs.asking[sender]++
	return func() {
		vs.mu.Lock()
		defer vs.mu.Unlock()
		if vs.asking[sender]--; vs.asking[sender] == 0 {
			delete(vs.asking, sender)
		}
	}, nil
}

// invite returns the visit as a link.
func (vs *visits) invite(now time.Time, v Visit) Visit {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	v.token, v.expires = rand.Text(), now.Add(calls.LinkLifetime)
	vs.add(now, v)
	return v
}

// begin uses a link up.
func (vs *visits) begin(now time.Time, token string) (Visit, error) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	i := slices.IndexFunc(vs.all, func(v Visit) bool { return same(v.token, token) && now.Before(v.expires) })
	if i < 0 {
		return Visit{}, errLinkUsed
	}
	v := vs.all[i]
	vs.all = slices.Delete(vs.all, i, i+1)
	v.token, v.secrets, v.expires = "", calls.Secrets{Cookie: rand.Text(), Key: rand.Text()}, now.Add(calls.VisitLifetime)
	vs.add(now, v)
	return v, nil
}

// add needs mu to be held.
func (vs *visits) add(now time.Time, v Visit) {
	vs.all = slices.DeleteFunc(vs.all, func(old Visit) bool { return !now.Before(old.expires) })
	var alike []int
	for i, old := range vs.all {
		if old.Caller.Sender == v.Caller.Sender && (old.token == "") == (v.token == "") {
			alike = append(alike, i)
		}
	}
	if len(alike) >= maxVisits {
		vs.all = slices.Delete(vs.all, alike[0], alike[0]+1)
	}
	vs.all = append(vs.all, v)
}

func (vs *visits) find(now time.Time, is func(Visit) bool) (Visit, error) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	if i := slices.IndexFunc(vs.all, is); i >= 0 && now.Before(vs.all[i].expires) {
		return vs.all[i], nil
	}
	return Visit{}, errNotSignedIn
}

func (vs *visits) end(is func(Visit) bool) {
	vs.mu.Lock()
	defer vs.mu.Unlock()
	vs.all = slices.DeleteFunc(vs.all, is)
}
