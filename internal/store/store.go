// Package store keeps the supervisor's mutable state in one SQLite database,
// which several processes may use at once.
package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	_ "github.com/mattn/go-sqlite3" // the driver

	"agent-supervisor/internal/fault"
)

// FileName is the database's name in the state folder.
const FileName = "state.db"

// ErrNotFound means that no entry has the given id or key.
var ErrNotFound = errors.New("not found")

// Store is the database. It is safe for concurrent use.
type Store struct {
	path string

	mu     sync.Mutex
	db     *sql.DB
	closed bool
}

// New returns the store in the file at path. It touches nothing: the file is
// opened, made or migrated on first use.
func New(path string) *Store { return &Store{path: path} }

// Close releases the database. Later calls on the store fail.
func (s *Store) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.db == nil {
		return nil
	}
	return s.db.Close()
}

// open returns the database. A failure is not remembered, so a service
// recovers once the cause is gone.
func (s *Store) open(ctx context.Context) (*sql.DB, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errors.New("the state database is closed")
	}
	if s.db != nil {
		return s.db, nil
	}
	db, err := connect(ctx, s.path)
	if errors.Is(err, errNewer) {
		return nil, fault.Errorf("%s: %w", s.path, err).Hint("upgrade supervisor, or restore the file from a backup")
	}
	if err != nil {
		return nil, fault.Errorf("cannot open %s: %w", s.path, err).
			Hint("check its owner and the free space; if it is damaged, restore it or move it away")
	}
	s.db = db
	return db, nil
}

func connect(ctx context.Context, path string) (*sql.DB, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := create(path); err != nil {
		return nil, err
	}
	// Transactions take the write lock at once, so that two processes wait for
	// each other instead of failing when both upgrade a read. Deleted rows are
	// overwritten: what is forgotten should not linger in the file.
	source := url.URL{Scheme: "file", Path: path, RawQuery: "_txlock=immediate&_busy_timeout=30000&_foreign_keys=on&_secure_delete=on&_sync=FULL"}
	db, err := sql.Open("sqlite3", source.String())
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	if err := migrate(ctx, db, migrations()); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

// create makes the file private from the start; SQLite gives its journal the
// same mode. It opens no existing file, since closing one would drop the locks
// that this process holds on it.
func create(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, os.ErrExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return file.Close()
}

// transact runs work in one transaction, which it commits unless work fails.
func (s *Store) transact(ctx context.Context, work func(*sql.Tx) error) error {
	db, err := s.open(ctx)
	if err != nil {
		return err
	}
	return inTransaction(ctx, db, work)
}

func inTransaction(ctx context.Context, db *sql.DB, work func(*sql.Tx) error) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return fmt.Errorf("state database: %w", err)
	}
	defer func() { _ = tx.Rollback() }() // does nothing after a commit
	if err := work(tx); err != nil {
		return err
	}
	if err := tx.Commit(); err != nil {
		return fmt.Errorf("state database: %w", err)
	}
	return nil
}

// collect runs a query and reads each of its rows with scan.
func collect[T any](ctx context.Context, s *Store, scan func(*sql.Rows) (T, error), query string, args ...any) ([]T, error) {
	db, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var list []T
	for rows.Next() {
		item, err := scan(rows)
		if err != nil {
			return nil, err
		}
		list = append(list, item)
	}
	return list, rows.Err()
}

// changed turns a statement that touched no row into ErrNotFound.
func changed(result sql.Result, err error) error {
	if err != nil {
		return err
	}
	n, err := result.RowsAffected()
	if err == nil && n == 0 {
		return ErrNotFound
	}
	return err
}
