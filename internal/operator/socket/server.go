package socket

import (
	"context"
	"net"
	"net/http"
	"time"

	"golang.org/x/time/rate"

	"agent-supervisor/audit"
	"agent-supervisor/internal/api"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/who"
)

type refusalKey struct{}

// NewServer returns a server that passes on the requests of unconfined peers. runner
// is the uid that builds the sandboxes.
func NewServer(work context.Context, runner int, handler http.Handler, log core.Recorder) *http.Server {
	server := api.NewServer(work, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err, refused := r.Context().Value(refusalKey{}).(error); refused {
			w.Header().Set("Connection", "close")
			api.WriteError(w, &api.StatusError{Status: http.StatusForbidden, Err: err})
			return
		}
		handler.ServeHTTP(w, r)
	}))
	// Only the accepting goroutine runs ConnContext, so the count needs no lock.
	recording, refused := rate.NewLimiter(rate.Every(time.Minute), 10), int64(0)
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		if wrapped, ok := conn.(interface{ NetConn() net.Conn }); ok {
			conn = wrapped.NetConn()
		}
		uid, err := sender(conn, runner)
		var peer *who.Peer
		if err == nil && !config.IsServiceUser(uid) {
			peer, err = peerOf(conn)
		}
		if err == nil {
			return api.WithPeer(ctx, uid, peer)
		}
		if refused++; recording.Allow() {
			// The peer is refused whether or not this is written.
			_ = log.AppendUnsynced(audit.Record{
				Event: audit.EventDenied, Channel: config.ChannelSocket, Sender: uid, Decision: "deny",
				Layer: audit.LayerChannel, Rule: "socket/peer", Reason: err.Error(), Count: refused,
			})
			refused = 0
		}
		return context.WithValue(ctx, refusalKey{}, err)
	}
	return server
}
