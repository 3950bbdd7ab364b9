package console

import (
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

func (p *passes) issue(list *[]pass, lifetime time.Duration) pass {
	p.mu.Lock()
	defer p.mu.Unlock()
	issued := pass{secret: rand.Text(), expires: p.now().Add(lifetime)}
	*list = append((*list)[max(len(*list)-maxPasses+1, 0):], issued)
	return issued
}

func (p *passes) newLink() (token string, expires time.Time) {
	link := p.issue(&p.links, linkLifetime)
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

// redeem uses a link up.
func (p *passes) redeem(token string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := p.index(p.links, token)
	if i >= 0 {
		p.links = slices.Delete(p.links, i, i+1)
	}
	return i >= 0
}

func (s *site) signIn(w http.ResponseWriter, r *http.Request) {
	p := s.passes
	// A HEAD comes from something that previews links, and must not use one up.
	if r.Method != http.MethodGet || !p.redeem(r.URL.Query().Get("token")) {
		http.Error(w, "This link has been used or has run out. Get a new one with: supervisor console", http.StatusUnauthorized)
		return
	}
	if _, err := calls.SignedIn.Call(r.Context(), s.monitor, calls.None{}); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	http.SetCookie(w, &http.Cookie{
		Name: p.cookieName, Value: p.issue(&p.cookies, visitLifetime).secret,
		Path: "/", MaxAge: int(visitLifetime.Seconds()), HttpOnly: true, SameSite: http.SameSiteLaxMode,
	})
	http.Redirect(w, r, "/#key="+p.issue(&p.keys, visitLifetime).secret, http.StatusSeeOther)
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
