package web

import (
	"context"
	"net/http"

	"agent-supervisor/internal/api"
	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
)

// A bearer is a sender with a token.
type bearer struct {
	token Token
	// valid ends when the token does, and the requests that bore it with it.
	valid  context.Context
	revoke context.CancelFunc
}

// bearers holds the channel's own sender and the people, by their names.
type bearers map[string]bearer

// next returns the bearers of new settings, and revokes each of the old whose token has changed.
func (all bearers) next(s *calls.HTTP) bearers {
	next := bearers{config.HTTPSender: {token: NewToken(s.Token)}}
	for name, digest := range s.People {
		next[name] = bearer{token: Token(digest)}
	}
	for name, b := range next {
		was, had := all[name]
		if had && was.token == b.token {
			next[name] = was
			continue
		} else if had {
			was.revoke()
		}
		b.valid, b.revoke = context.WithCancel(context.Background())
		next[name] = b
	}
	return next
}

// sender returns whose token a request bears, or "".
func (all bearers) sender(r *http.Request) (sender string) {
	for name, b := range all {
		if b.token.Matches(r) {
			sender = name
		}
	}
	return sender
}

// byRole has the monitor hold each request of a person's to their role.
func (c *Channel) byRole(routes api.Routes) api.Routes {
	for pattern, next := range routes {
		routes[pattern] = func(w http.ResponseWriter, r *http.Request) error {
			if caller := api.CallerOf(r); caller.Sender != config.HTTPSender {
				if _, err := calls.Permit.Call(r.Context(), c.monitor, calls.Action{Caller: caller, Pattern: pattern}); err != nil {
					return err
				}
			}
			return next(w, r)
		}
	}
	return routes
}
