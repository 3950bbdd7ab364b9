package store

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"agent-supervisor/internal/fault"
)

// MemoryState says whether a memory may reach a prompt.
type MemoryState string

// The states of a memory.
const (
	Active      MemoryState = "active"
	Quarantined MemoryState = "quarantined"
)

// An agent has room for this many active memories, and for this many in
// quarantine from each sender.
const (
	maxActive      = 200
	maxQuarantined = 50
)

// ErrMemoryFull means that there is no room for another memory.
var ErrMemoryFull = errors.New("the memory is full")

// Memory is a note that an agent keeps across sessions.
type Memory struct {
	ID    int64
	Agent string
	// Person is the only one whose tasks get it. With none, all of the agent's do.
	Person string
	Text   string
	State  MemoryState
	// Channel and Sender say where it came from.
	Channel, Sender string
	Created         time.Time
}

// shelf is what the agent column holds. A person's memories are kept, and counted, as
// those of an agent "~PERSON AGENT", which no configuration can name.
func (m Memory) shelf() string {
	if m.Person == "" {
		return m.Agent
	}
	return "~" + m.Person + " " + m.Agent
}

// AddMemory stores a memory. A text that the agent already has is not stored
// twice: it becomes active if m is, and otherwise stays as it was.
func (s *Store) AddMemory(ctx context.Context, m Memory) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO memories (agent, text, state, channel, sender, created) VALUES (?, ?, ?, ?, ?, unixepoch())
			ON CONFLICT DO UPDATE SET state = 'active' WHERE excluded.state = 'active'`, m.shelf(), m.Text, m.State, m.Channel, m.Sender)
		if err != nil {
			return err
		}
		return checkRoom(ctx, tx, m)
	})
}

// checkRoom fails if the agent's memories are past a limit that counts m.
func checkRoom(ctx context.Context, tx *sql.Tx, m Memory) error {
	var active, waiting int
	err := tx.QueryRowContext(ctx, `SELECT count(*) FILTER (WHERE state = 'active'),
		count(*) FILTER (WHERE state = 'quarantined' AND channel = ? AND sender = ?) FROM memories WHERE agent = ?`,
		m.Channel, m.Sender, m.shelf()).Scan(&active, &waiting)
	switch {
	case active > maxActive:
		return fault.Errorf("%w: an agent keeps at most %d memories", ErrMemoryFull, maxActive).
			Hint("make room with `supervisor memory forget ID`")
	case waiting > maxQuarantined:
		return fault.Errorf("%w: %d memories from this sender wait for approval", ErrMemoryFull, maxQuarantined).
			Hint("review them with `supervisor memory list`")
	}
	return err
}

// Memories returns an agent's memories in both states, oldest first, or every
// agent's if agent is empty.
func (s *Store) Memories(ctx context.Context, agent string) ([]Memory, error) {
	return collect(ctx, s, func(rows *sql.Rows) (m Memory, err error) {
		var created int64
		err = rows.Scan(&m.ID, &m.Agent, &m.Text, &m.State, &m.Channel, &m.Sender, &created)
		if own, ok := strings.CutPrefix(m.Agent, "~"); ok {
			m.Person, m.Agent, _ = strings.Cut(own, " ")
		}
		m.Created = time.Unix(created, 0).UTC()
		return m, err
	}, `SELECT id, agent, text, state, channel, sender, created FROM memories
		WHERE ? IN ('', iif(agent GLOB '~*', substr(agent, instr(agent, ' ') + 1), agent)) ORDER BY id`, agent)
}

// ApproveMemory takes a memory out of quarantine, or returns ErrNotFound.
func (s *Store) ApproveMemory(ctx context.Context, id int64) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		var m Memory
		err := tx.QueryRowContext(ctx, "UPDATE memories SET state = 'active' WHERE id = ? RETURNING agent", id).Scan(&m.Agent)
		if errors.Is(err, sql.ErrNoRows) {
			return ErrNotFound
		}
		if err != nil {
			return err
		}
		return checkRoom(ctx, tx, m)
	})
}

// DeleteMemory removes a memory in either state, or returns ErrNotFound.
func (s *Store) DeleteMemory(ctx context.Context, id int64) error {
	return s.transact(ctx, func(tx *sql.Tx) error {
		return changed(tx.ExecContext(ctx, "DELETE FROM memories WHERE id = ?", id))
	})
}
