package api

import (
	"cmp"
	"context"
	"net/http"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/who"
	"agent-supervisor/internal/wire"
)

// Target is the part of a request's body that picks its agent and session.
type Target wire.Target

// Claim returns what a request with this target says of itself.
func (t Target) Claim(r *http.Request) core.Claim {
	c := CallerOf(r)
	c.Agent, c.Session, c.Here = t.Agent, t.Session, t.Here
	return core.Claim{Caller: c}
}

type (
	callerKey   struct{}
	sizeGateKey struct{}
)

// WithCaller marks a context with the channel and sender whose requests it serves.
func WithCaller(ctx context.Context, channel, sender string) context.Context {
	return context.WithValue(ctx, callerKey{}, who.Caller{Channel: channel, Sender: sender})
}

// WithPeer is WithCaller for a process at the socket.
func WithPeer(ctx context.Context, sender string, peer *who.Peer) context.Context {
	return context.WithValue(ctx, callerKey{}, who.Caller{Channel: config.ChannelSocket, Sender: sender, Peer: peer})
}

// CallerOf returns who sent a request, as its channel vouches.
func CallerOf(r *http.Request) who.Caller {
	c, _ := r.Context().Value(callerKey{}).(who.Caller)
	c.Path = r.URL.Path
	return c
}

type sizeGate struct {
	maxChars int
	check    func(text string) error
}

// WithSizeGate marks a context with its channel's check on the size of a new
// message, which only a route's handler can find in the body.
func WithSizeGate(ctx context.Context, maxChars int, check func(text string) error) context.Context {
	return context.WithValue(ctx, sizeGateKey{}, sizeGate{maxChars, check})
}

// CheckSize applies the request's size gate, if its channel has one.
func CheckSize(r *http.Request, text string) error {
	if gate, ok := r.Context().Value(sizeGateKey{}).(sizeGate); ok {
		if err := gate.check(text); err != nil {
			return fault.TooLarge.Of(err)
		}
	}
	return nil
}

// roomFor returns the characters that a message may have. The socket has no limit, and
// gets what a channel does by default.
func roomFor(r *http.Request) int {
	gate, _ := r.Context().Value(sizeGateKey{}).(sizeGate)
	return cmp.Or(gate.maxChars, 8000)
}

// Covers reports whether a caller is among those that the target names. What it leaves
// out matches all, and an agent's name stands for the folders' agents made from it too.
func (t Target) Covers(c who.Caller) bool {
	agent, _ := config.SplitAgent(c.Agent)
	switch {
	case cmp.Or(t.Session, c.Session) != c.Session:
		return false
	case t.Here != nil:
		return c.Agent == config.HereName(t.Agent, t.Here.Folder)
	}
	if base, folder := config.SplitAgent(t.Agent); folder != "" {
		return c.Agent == config.HereName(base, folder)
	}
	return t.Agent == "" || t.Agent == agent
}
