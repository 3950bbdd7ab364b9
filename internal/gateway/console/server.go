// Package console serves a read-only web page about the audit log and about
// what waits for a person. It listens on loopback, in a process of its own.
package console

import (
	"context"
	"embed"
	"net/http"
	"sync"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/gateway/channel"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/worker"
)

//go:embed assets
var assets embed.FS

// Run is the console's process. Sign-ins last only as long as it does.
func Run(monitor *link.Line) {
	ctx, stop := context.WithCancel(context.Background())
	s := &site{monitor: monitor, passes: newPasses(time.Now)}
	s.endpoint.Work, s.endpoint.Handler, s.endpoint.Timeout = ctx, s.handler(), 5*time.Minute
	monitor.Serve(ctx, worker.Ping(), calls.ServeConsole.Handler(s.serve), calls.NewLink.Handler(s.newLink), calls.SignOut.Handler(s.passes.signOut))
	stop()
	s.endpoint.Stop()
}

type site struct {
	monitor *link.Line
	passes  *passes

	mu       sync.Mutex
	endpoint channel.Endpoint
}

func (s *site) serve(_ context.Context, at calls.ConsolePort) (calls.None, error) {
	defer at.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	return calls.None{}, s.endpoint.Move(at.Port, at.Files)
}

func (s *site) newLink(_ context.Context, sender string) (api.ConsoleLink, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	token, expires := s.passes.newLink(sender)
	return api.ConsoleLink{URL: "http://" + s.endpoint.Address() + "/sign-in?token=" + token, Expires: expires}, nil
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
		if origin := r.Header.Get("Origin"); !api.IsLoopback(r.Host) || origin != "" && origin != "http://"+r.Host {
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
