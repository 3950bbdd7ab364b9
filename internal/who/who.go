// Package who holds the one type that says who is asking.
package who

import (
	"strings"

	"agent-supervisor/audit"
)

// Trust says what a request may do. It never decides whether it is confined.
type Trust int

// The levels of trust. The zero value is the narrowest.
const (
	SandboxTrust Trust = iota
	HostTrust
)

func (t Trust) String() string {
	if t == HostTrust {
		return "host"
	}
	return "sandbox"
}

// ParseTrust is the inverse of String. What it does not know is the narrowest.
func ParseTrust(text string) Trust {
	if text == HostTrust.String() {
		return HostTrust
	}
	return SandboxTrust
}

// MarshalText implements encoding.TextMarshaler.
func (t Trust) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Trust) UnmarshalText(text []byte) error {
	*t = ParseTrust(string(text))
	return nil
}

// A Caller is who makes a request. Its channel vouches for Channel, Sender, Path
// and Group. The routes then give it its Trust and, short of host trust, its Agent.
//
// The first five fields name a session, and are stored with its stage.
type Caller struct {
	Agent   string `json:"agent"`
	Channel string `json:"channel"`
	Sender  string `json:"sender"`
	Trust   Trust  `json:"trust"`
	// Session is "" for a request that gets a sandbox of its own.
	Session string `json:"session"`

	// Person is the name that [people] gave the sender when the request was admitted.
	Person string `json:"person,omitempty"`
	// Path is that of the request's URL, and Group says that it came from a group chat.
	Path  string `json:"path,omitempty"`
	Group bool   `json:"group,omitempty"`
	// Other says that the route wants a second person's approvals. Only the monitor sets it.
	Other bool `json:"-"`
	// Here defines the agent, if that was made for a folder.
	Here *Here `json:"here,omitempty"`
	// Peer is the process at the socket. Once admitted, only a person whose uid is neither
	// root's nor the service's has one.
	Peer *Peer `json:"-"`
	// Task is the id of the task on whose behalf a model asks. Only the monitor sets it.
	Task string `json:"-"`
	// Unnamed tells apart the sessions that have no name.
	Unnamed uint64 `json:"-"`
}

// A Peer is the ids with which a process opens files.
type Peer struct {
	UID    uint32
	Groups []uint32
}

// Here asks for an agent made for one folder, as --here does.
type Here struct {
	// Folder is absolute, with no links in it.
	Folder string `json:"folder"`
	// Preset names the policy.
	Preset string `json:"preset,omitempty"`
	// Toolchains are folders to show read-only, and Env is what they need.
	Toolchains []string          `json:"toolchains,omitempty"`
	Env        map[string]string `json:"env,omitempty"`
	// Loose lists those of the toolchains in which secrets are hidden all the same.
	Loose []string `json:"loose,omitempty"`
}

// Owner returns only what tells sessions apart, so that two can be compared.
func (c Caller) Owner() Caller {
	c.Person, c.Path, c.Group, c.Other, c.Here, c.Peer, c.Task = "", "", false, false, nil, nil, ""
	return c
}

// From names the sender, as in "telegram:1234".
func (c Caller) From() string { return c.Channel + ":" + c.Sender }

// ParseFrom is the inverse of From. It also reads an approver, such as "socket:1000 in advance".
func ParseFrom(from string) (c Caller) {
	from, _, _ = strings.Cut(from, " ")
	c.Channel, c.Sender, _ = strings.Cut(from, ":")
	return c
}

// Stamp returns r with the caller filled in.
func (c Caller) Stamp(r audit.Record) audit.Record {
	r.Agent, r.Channel, r.Sender, r.Session, r.Trust = c.Agent, c.Channel, c.Sender, c.Session, c.Trust.String()
	r.Person, r.Task = c.Person, c.Task
	return r
}
