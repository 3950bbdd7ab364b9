package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
)

var errNewer = errors.New("the state was written by a newer supervisor")

// migrations returns the steps from each schema version to the next. The
// version is SQLite's user_version. A released step never changes.
func migrations() []string { return []string{schema1, schema2} }

// Times are Unix seconds.
const schema1 = `
CREATE TABLE sessions (
	id      INTEGER PRIMARY KEY AUTOINCREMENT,
	name    TEXT NOT NULL,
	agent   TEXT NOT NULL,
	channel TEXT NOT NULL,
	sender  TEXT NOT NULL,
	trust   TEXT NOT NULL,
	updated INTEGER NOT NULL,
	UNIQUE (name, agent, channel, sender, trust)
) STRICT;

CREATE TABLE turns (
	id       INTEGER PRIMARY KEY,
	session  INTEGER NOT NULL REFERENCES sessions ON DELETE CASCADE,
	messages TEXT NOT NULL -- a JSON array
) STRICT;
CREATE INDEX turns_by_session ON turns (session, id);

CREATE TABLE memories (
	id      INTEGER PRIMARY KEY AUTOINCREMENT, -- never reused, so an approval cannot hit another text
	agent   TEXT NOT NULL,
	text    TEXT NOT NULL,
	state   TEXT NOT NULL CHECK (state IN ('active', 'quarantined')),
	channel TEXT NOT NULL,
	sender  TEXT NOT NULL,
	created INTEGER NOT NULL,
	UNIQUE (agent, text)
) STRICT;

CREATE TABLE pairings (
	code    TEXT PRIMARY KEY,
	channel TEXT NOT NULL,
	sender  TEXT NOT NULL,
	state   TEXT NOT NULL,
	created INTEGER NOT NULL,
	expires INTEGER NOT NULL,
	UNIQUE (channel, sender)
) STRICT;

CREATE TABLE deliveries (
	webhook  TEXT NOT NULL,
	id       TEXT NOT NULL,
	received INTEGER NOT NULL,
	answer   TEXT, -- NULL until the delivery has been handled
	PRIMARY KEY (webhook, id)
) STRICT;

CREATE TABLE settings (
	key   TEXT PRIMARY KEY,
	value BLOB NOT NULL
) STRICT;
`

// migrate takes the database to the last version, all the way or not at all.
func migrate(ctx context.Context, db *sql.DB, steps []string) error {
	return inTransaction(ctx, db, func(tx *sql.Tx) error {
		var version uint32
		if err := tx.QueryRowContext(ctx, "PRAGMA user_version").Scan(&version); err != nil {
			return err
		}
		if int(version) > len(steps) {
			return fmt.Errorf("%w (schema %d; this one knows %d)", errNewer, version, len(steps))
		}
		for i := int(version); i < len(steps); i++ {
			if _, err := tx.ExecContext(ctx, fmt.Sprintf("%s; PRAGMA user_version = %d", steps[i], i+1)); err != nil {
				return fmt.Errorf("migrating to schema %d: %w", i+1, err)
			}
		}
		return nil
	})
}
