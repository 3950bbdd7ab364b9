// Package console serves a read-only web page about the audit log and about
// what waits for a person. It listens on loopback, and only once asked to.
package console

import (
	"cmp"
	"context"
	"embed"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"sync"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/fault"
)

//go:embed assets
var assets embed.FS

// anyPort is where the console listens unless configured.
const anyPort = "127.0.0.1:0"

// Source is what the page shows.
type Source struct {
	// AuditDir is the folder of the log.
	AuditDir string
	// Status says what waits for a person.
	Status func(context.Context) (api.Status, error)
	// SignedIn records that a link was used. If it fails, nobody gets in.
	SignedIn func() error
}

// Server is the console. The zero value is ready, and listens nowhere.
type Server struct {
	mu   sync.Mutex
	site *site
}

// A site is the console while its port is open.
type site struct {
	source  Source
	listen  string // as configured
	address string // as bound
	passes  *passes
	close   context.CancelFunc
	unused  *time.Timer
}

// Link returns a new sign-in link, and opens the port if need be. The port
// closes when ctx ends, or when nobody can be signed in any more.
func (s *Server) Link(ctx context.Context, listen string, source Source) (api.ConsoleLink, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	listen = cmp.Or(listen, anyPort)
	if s.site == nil || s.site.listen != listen || !s.site.unused.Stop() {
		next, err := openSite(ctx, listen, source)
		if err != nil {
			return api.ConsoleLink{}, err
		}
		if s.site != nil {
			s.site.close()
		}
		s.site = next
	}
	s.site.unused.Reset(linkLifetime + visitLifetime)
	token, expires := s.site.passes.newLink()
	return api.ConsoleLink{URL: "http://" + s.site.address + "/sign-in?token=" + token, Expires: expires}, nil
}

func openSite(ctx context.Context, listen string, source Source) (*site, error) {
	if !isLoopback(listen) {
		return nil, fault.Errorf("console.listen is %.64q, which is not on loopback", listen).
			Hint("write it as \"127.0.0.1:18791\", and reach it from elsewhere through an SSH tunnel")
	}
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return nil, fault.Errorf("cannot open the console: %w", err).Hint("set console.listen to a free port on 127.0.0.1")
	}
	ctx, cancel := context.WithCancel(ctx)
	s := &site{
		source: source, listen: listen, address: listener.Addr().String(), passes: newPasses(time.Now),
		close: cancel, unused: time.AfterFunc(visitLifetime, cancel),
	}
	server := api.NewServer(ctx, s.handler())
	server.ReadTimeout, server.WriteTimeout = time.Minute, 5*time.Minute
	go func() { _ = server.Serve(api.Limit(listener)) }() // It ends when closed.
	context.AfterFunc(ctx, func() { _ = server.Close() })
	return s, nil
}

// isLoopback ignores the port, which a tunnel may change.
func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	address, err := netip.ParseAddr(host)
	return host == "localhost" || err == nil && address.IsLoopback()
}

func (s *site) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /sign-in", s.signIn)
	mux.Handle("GET /{$}", s.forVisitors(asset("index.html", "text/html")))
	mux.Handle("GET /console.css", s.forVisitors(asset("console.css", "text/css")))
	mux.Handle("GET /console.js", s.forVisitors(asset("console.js", "text/javascript")))
	mux.Handle("GET /chart.js", s.forVisitors(asset("chart.js", "text/javascript")))
	mux.Handle("GET /icon.svg", s.forVisitors(asset("icon.svg", "image/svg+xml")))
	mux.Handle("GET /api/live", s.forThePage(answer(s.live)))
	mux.Handle("GET /api/denials", s.forThePage(answer(s.denials)))
	mux.Handle("GET /api/chain", s.forThePage(answer(s.chain)))
	return guard(mux)
}

// contentPolicy lets the page load its own files and nothing else. With Trusted
// Types and no policy, the browser refuses to parse any string as markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// guard keeps other web pages out: by Host, one whose name was pointed at
// loopback, and by Origin, one that calls from elsewhere.
func guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		if origin := r.Header.Get("Origin"); !isLoopback(r.Host) || origin != "" && origin != "http://"+r.Host {
			http.Error(w, "The console answers only its own page, at 127.0.0.1 or localhost.", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// asset names the type itself, since the host's table of types may say otherwise.
func asset(name, mediaType string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", mediaType+"; charset=utf-8")
		http.ServeFileFS(w, r, assets, "assets/"+name)
	})
}
