// Package console serves the web console on loopback, in a process of its own. It holds
// no authority: the monitor keeps the sign-ins, and checks every call against one.
//
// Every text that goes to the page is escaped as for a terminal. The page sets it as
// text, which stops markup but not bidirectional or invisible characters.
package console

import (
	"context"
	"embed"
	"io/fs"
	"net/http"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/gateway/channel"
	"agent-supervisor/internal/link"
	"agent-supervisor/internal/worker"
)

//go:embed assets
var assets embed.FS

// Run is the console's process.
func Run(monitor *link.Line) {
	ctx, stop := context.WithCancel(context.Background())
	s := &site{monitor: monitor}
	s.endpoint.Work, s.endpoint.Handler, s.endpoint.Timeout = ctx, s.handler(), 5*time.Minute
	monitor.Serve(ctx, worker.Ping(), calls.ServeConsole.Handler(s.serve))
	stop()
	s.endpoint.Stop()
}

type site struct {
	monitor    *link.Line
	cookieName atomic.Pointer[string] // set before the first request

	mu       sync.Mutex
	endpoint channel.Endpoint
}

func (s *site) serve(_ context.Context, at calls.ConsolePort) (calls.None, error) {
	defer at.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cookieName.Store(&at.Cookie)
	return calls.None{}, s.endpoint.Move(at.Port, at.Files)
}

func (s *site) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /sign-in", s.signIn)
	mux.Handle("GET /{$}", s.forVisitors(asset("index.html")))
	files, _ := fs.ReadDir(assets, "assets") // they are embedded
	for _, file := range files {
		mux.Handle("GET /"+file.Name(), s.forVisitors(asset(file.Name())))
	}
	for pattern, handle := range map[string]pageHandler{
		"GET /api/pulse":                 answer(pulse),
		"GET /api/live":                  answer(live),
		"GET /api/records":               answer(records),
		"GET /api/records/{id}":          answer(record),
		"GET /api/records/{id}/output":   answer(kept),
		"GET /api/records/{id}/fix":      answer(fix),
		"GET /api/denials":               answer(denials),
		"GET /api/chain":                 answer(chain),
		"GET /api/waiting":               answer(waiting),
		"GET /api/now":                   answer(now),
		"GET /api/processes/{id}/output": answer(printed),
		"GET /api/stages":                answer(stages),
		"GET /api/stages/{id}":           answer(changes),

		"POST /api/waiting/{id}/approve": action(calls.Approve),
		"POST /api/waiting/{id}/deny":    action(calls.Deny),
		"POST /api/processes/{id}/stop":  action(calls.Stop),
		"POST /api/stages/{id}/apply":    settle(calls.Apply),
		"POST /api/stages/{id}/discard":  settle(calls.Discard),
		"POST /api/sign-out":             answer(signOut),
	} {
		mux.Handle(pattern, s.forThePage(handle))
	}
	return guard(mux)
}

// contentPolicy lets the page load its own files and nothing else. With Trusted
// Types and no policy, the browser refuses to parse any string as markup.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; worker-src 'none'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

func guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Opener-Policy", "same-origin")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("Origin-Agent-Cluster", "?1")     // so that document.domain cannot join it to another port
		header.Set("Referrer-Policy", "same-origin") // under no-referrer, a POST would have the Origin "null"
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("X-Frame-Options", "DENY")
		header.Set("Cache-Control", "no-store")
		if fromElsewhere(r) {
			http.Error(w, "The console answers only its own page, at 127.0.0.1 or localhost.", http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// fromElsewhere keeps other web pages out: by Host, one whose name was pointed at
// loopback, and by the browser's word, one that calls or frames from another origin. A
// sandbox's forwarded port is another origin of the same site. Any page may link here.
func fromElsewhere(r *http.Request) bool {
	origin, site, into := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site"), r.Header.Get("Sec-Fetch-Dest")
	reads := r.Method == http.MethodGet || r.Method == http.MethodHead
	switch {
	case !api.IsLoopback(r.Host), origin != "" && origin != "http://"+r.Host:
		return true
	case into == "iframe" || into == "frame" || into == "object" || into == "embed":
		return true
	case site == "same-site" || site == "cross-site":
		return !reads || into != "document"
	}
	return false
}

// asset names the type itself, since the host's table of types may say otherwise.
func asset(name string) http.Handler {
	mediaType := map[string]string{".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}[path.Ext(name)]
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", mediaType+"; charset=utf-8")
		http.ServeFileFS(w, r, assets, "assets/"+name)
	})
}
