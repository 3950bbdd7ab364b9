package store

import (
	"context"
	"database/sql"
	"encoding/json"
	"time"

	"agent-supervisor/internal/who"
)

// Past these limits the oldest entries are dropped. Sessions are counted for
// each sender, so that one sender cannot push out another's.
const (
	maxTurns    = 200
	maxSessions = 1000
	// maxHistory bounds the bytes of a session's turns. It is far above any model's context.
	maxHistory = 16 << 20
)

const whereSession = " WHERE name = ? AND agent = ? AND channel = ? AND sender = ? AND trust = ?"

// Session is a stored conversation.
type Session struct {
	who.Caller
	ID      int64
	Turns   int
	Updated time.Time
}

// History returns a session's turns, oldest first. An unknown session has none.
// Only the model loop reads what is in one.
func (s *Store) History(ctx context.Context, k who.Caller) ([]json.RawMessage, error) {
	return collect(ctx, s, func(rows *sql.Rows) (json.RawMessage, error) {
		var turn []byte
		err := rows.Scan(&turn)
		return turn, err
	}, "SELECT messages FROM turns JOIN sessions ON sessions.id = session"+whereSession+" ORDER BY turns.id",
		k.Session, k.Agent, k.Channel, k.Sender, k.Trust.String())
}

// AddTurn appends the messages of one task to a session, which it opens if
// need be.
func (s *Store) AddTurn(ctx context.Context, k who.Caller, turn json.RawMessage) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		var id int64
		err := tx.QueryRowContext(ctx, `INSERT INTO sessions (name, agent, channel, sender, trust, updated) VALUES (?, ?, ?, ?, ?, unixepoch())
			ON CONFLICT DO UPDATE SET updated = excluded.updated RETURNING id`, k.Session, k.Agent, k.Channel, k.Sender, k.Trust.String()).Scan(&id)
		if err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, "INSERT INTO turns (session, messages) VALUES (?, ?)", id, string(turn)); err != nil {
			return err
		}
		if _, err := tx.ExecContext(ctx, `DELETE FROM turns WHERE id IN
			(SELECT id FROM (SELECT id, row_number() OVER newest AS place, sum(octet_length(messages)) OVER newest AS bytes
				FROM turns WHERE session = ? WINDOW newest AS (ORDER BY id DESC)) WHERE place > ? OR bytes > ?)`, id, maxTurns, maxHistory); err != nil {
			return err
		}
		_, err = tx.ExecContext(ctx, `DELETE FROM sessions WHERE id IN
			(SELECT id FROM sessions WHERE channel = ? AND sender = ? ORDER BY updated DESC, id DESC LIMIT -1 OFFSET ?)`,
			k.Channel, k.Sender, maxSessions)
		return err
	})
}

// Sessions returns every stored conversation, the latest first.
func (s *Store) Sessions(ctx context.Context) ([]Session, error) {
	return collect(ctx, s, func(rows *sql.Rows) (x Session, err error) {
		var updated int64
		var trust string
		err = rows.Scan(&x.ID, &x.Session, &x.Agent, &x.Channel, &x.Sender, &trust, &updated, &x.Turns)
		x.Trust, x.Updated = who.ParseTrust(trust), time.Unix(updated, 0).UTC()
		return x, err
	}, `SELECT id, name, agent, channel, sender, trust, updated,
		(SELECT count(*) FROM turns WHERE session = sessions.id) FROM sessions ORDER BY updated DESC, id DESC`)
}

// DeleteSession forgets a conversation, if it is there.
func (s *Store) DeleteSession(ctx context.Context, k who.Caller) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "DELETE FROM sessions"+whereSession, k.Session, k.Agent, k.Channel, k.Sender, k.Trust.String())
		return err
	})
}
