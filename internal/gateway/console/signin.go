package console

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"net/http"
	"slices"
	"sync"
	"time"

	"agent-supervisor/internal/calls"
)

const (
	linkLifetime  = calls.LinkLifetime
	visitLifetime = calls.VisitLifetime
	// maxPasses bounds the links, and the visits. A new one ends the oldest.
	maxPasses = 32
	keyHeader = "X-Console-Key"
)

// A pass is a secret that runs out.
type pass struct {
	secret  string
	sender  string // who asked for the link
	expires time.Time
}

// passes holds the unused links and the visits that links began.
//
// A visit has two secrets. Browsers send a cookie to every port of 127.0.0.1,
// so the cookie opens only the empty page. Data takes the key, which the page
// keeps in storage that belongs to its own port.
type passes struct {
	now        func() time.Time
	cookieName string // differs between consoles, which may share a host name

	mu                   sync.Mutex
	links, cookies, keys []pass
}

func newPasses(now func() time.Time) *passes {
	return &passes{now: now, cookieName: "console-" + rand.Text()[:8]}
}

// issue needs mu to be held.
func (p *passes) issue(list *[]pass, sender string, lifetime time.Duration) pass {
	issued := pass{secret: rand.Text(), sender: sender, expires: p.now().Add(lifetime)}
	*list = append((*list)[max(len(*list)-maxPasses+1, 0):], issued)
	return issued
}

func (p *passes) newLink(sender string) (token string, expires time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	link := p.issue(&p.links, sender, linkLifetime)
	return link.secret, link.expires
}

func (p *passes) index(list []pass, secret string) int {
	return slices.IndexFunc(list, func(known pass) bool {
		return subtle.ConstantTimeCompare([]byte(known.secret), []byte(secret)) == 1 && p.now().Before(known.expires)
	})
}

func (p *passes) has(list *[]pass, secret string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.index(*list, secret) >= 0
}

// redeem uses a link up, and returns the secrets of the visit that it begins, if it was good.
func (p *passes) redeem(token string) (cookie, key string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := p.index(p.links, token)
	if i < 0 {
		return "", ""
	}
	sender := p.links[i].sender
	p.links = slices.Delete(p.links, i, i+1)
	return p.issue(&p.cookies, sender, visitLifetime).secret, p.issue(&p.keys, sender, visitLifetime).secret
}

func (p *passes) signOut(_ context.Context, sender string) (calls.None, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, list := range []*[]pass{&p.links, &p.cookies, &p.keys} {
		*list = slices.DeleteFunc(*list, func(known pass) bool { return known.sender == sender })
	}
	return calls.None{}, nil
}

func (s *site) signIn(w http.ResponseWriter, r *http.Request) {
	p := s.passes
	// A HEAD comes from something that previews links, and must not use one up.
	var cookie, key string
	if r.Method == http.MethodGet {
		cookie, key = p.redeem(r.URL.Query().Get("token"))
	}
	if key == "" {
		http.Error(w, "This link has been used or has run out. Get a new one with: supervisor console", http.StatusUnauthorized)
		return
	}
	if _, err := calls.SignedIn.Call(r.Context(), s.monitor, calls.None{}); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	http.SetCookie(w, &http.Cookie{
		Name: p.cookieName, Value: cookie,
		Path: "/", MaxAge: int(visitLifetime.Seconds()), HttpOnly: true, SameSite: http.SameSiteLaxMode,
	})
	http.Redirect(w, r, "/#key="+key, http.StatusSeeOther)
}

func (s *site) forVisitors(next http.Handler) http.Handler {
	return require(next, func(r *http.Request) bool {
		cookie, err := r.Cookie(s.passes.cookieName)
		return err == nil && s.passes.has(&s.passes.cookies, cookie.Value)
	})
}

func (s *site) forThePage(next http.Handler) http.Handler {
	return s.forVisitors(require(next, func(r *http.Request) bool {
		return s.passes.has(&s.passes.keys, r.Header.Get(keyHeader))
	}))
}

func require(next http.Handler, admit func(*http.Request) bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !admit(r) {
			http.Error(w, "You are not signed in. Get a link with: supervisor console", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
