package store

import (
	"context"
	"database/sql"
	"time"

	"agent-supervisor/internal/who"
)

// schema2 keeps the grants that last for a time. Its times are Unix milliseconds.
const schema2 = `
CREATE TABLE grants (
	id       TEXT PRIMARY KEY,
	agent    TEXT NOT NULL,
	channel  TEXT NOT NULL,
	sender   TEXT NOT NULL,
	trust    TEXT NOT NULL,
	person   TEXT NOT NULL,
	host     TEXT NOT NULL,
	port     INTEGER NOT NULL,
	upstream TEXT NOT NULL,
	listed   INTEGER NOT NULL,
	approver TEXT NOT NULL,
	created  INTEGER NOT NULL,
	expires  INTEGER NOT NULL
) STRICT;
`

// A Grant is a person's yes to the connections to a host.
type Grant struct {
	ID string `json:"id"`
	// Caller is who asked. One that lasts for a time has no session.
	who.Caller
	Host     string `json:"host"`
	Port     int    `json:"port"`
	Upstream string `json:"upstream,omitempty"`
	// Listed says that it opens only what the host's rules ask about.
	Listed bool `json:"listed,omitempty"`
	// Scope is one of those below. Only ScopeTime is stored.
	Scope string `json:"scope"`
	// Command is the id of the command, with ScopeCommand.
	Command  string `json:"command_id,omitempty"`
	Approver string `json:"approver"`
	// ApprovedBy is the approver's name under [people]. Only a listing has it.
	ApprovedBy string    `json:"approved_by,omitempty"`
	Created    time.Time `json:"created"`
	Expires    time.Time `json:"expires,omitzero"`
}

// How long a Grant lasts.
const (
	ScopeCommand = "command"
	ScopeSession = "session"
	ScopeTime    = "time"
)

// AddGrant stores a grant that lasts for a time, and forgets those that have expired.
func (s *Store) AddGrant(ctx context.Context, g Grant) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, "DELETE FROM grants WHERE expires <= ?", time.Now().UnixMilli()); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, "INSERT INTO grants VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", g.ID, g.Agent, g.Channel, g.Sender,
			g.Trust.String(), g.Person, g.Host, g.Port, g.Upstream, g.Listed, g.Approver, g.Created.UnixMilli(), g.Expires.UnixMilli())
		return err
	})
}

// Grants returns those that have not expired by now, oldest first.
func (s *Store) Grants(ctx context.Context, now time.Time) ([]Grant, error) {
	return collect(ctx, s, func(rows *sql.Rows) (Grant, error) {
		g := Grant{Scope: ScopeTime}
		var trust string
		var created, expires int64
		err := rows.Scan(&g.ID, &g.Agent, &g.Channel, &g.Sender, &trust, &g.Person, &g.Host, &g.Port, &g.Upstream, &g.Listed, &g.Approver, &created, &expires)
		g.Trust, g.Created, g.Expires = who.ParseTrust(trust), time.UnixMilli(created), time.UnixMilli(expires)
		return g, err
	}, "SELECT * FROM grants WHERE expires > ? ORDER BY created, id", now.UnixMilli())
}

// DeleteGrant removes a grant, if it is there.
func (s *Store) DeleteGrant(ctx context.Context, id string) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "DELETE FROM grants WHERE id = ?", id)
		return err
	})
}
