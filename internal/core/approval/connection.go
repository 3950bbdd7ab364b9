package approval

import (
	"context"
	"net"
	"strconv"
)

// A Connection is one that is held. The zero value is none.
type Connection struct {
	Host string `json:"host,omitempty"`
	Port int    `json:"port,omitempty"`
	// Upstream is the address at which a rule has pinned the host.
	Upstream string `json:"upstream,omitempty"`
}

// Address is the host with its port.
func (c Connection) Address() string { return net.JoinHostPort(c.Host, strconv.Itoa(c.Port)) }

// Summary says in one line, which is not yet safe to show, what waits.
func (r Request) Summary() string {
	if r.Host == "" {
		return r.Command
	}
	return "a connection to " + r.Address()
}

// InAdvance is a yes that was given before any question. It is to commands alone:
// nobody can know beforehand which hosts those will want.
type InAdvance struct {
	By          string
	Connections Approver
}

// Approve says yes.
func (a InAdvance) Approve(context.Context, Request) Answer {
	return Answer{Choice: Once, By: a.By + " in advance"}
}

// ForConnections returns who settles the connections of a command with this
// Approver, which may be nil. Only a person can say yes to one.
func ForConnections(a Approver) Approver {
	if early, ok := a.(InAdvance); ok {
		a = early.Connections
	}
	if a == nil || !Waits(a) {
		return Fixed{Reason: "there is nobody to ask"}
	}
	return a
}
