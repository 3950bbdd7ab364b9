package store

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
)

// Copy writes the database at path, as it is between two transactions, to an empty
// file. It migrates nothing, and others may use the database meanwhile.
func Copy(ctx context.Context, path, to string) error {
	source := url.URL{Scheme: "file", Path: path, RawQuery: "mode=rw&_busy_timeout=30000"}
	db, err := sql.Open("sqlite3", source.String())
	if err != nil {
		return err
	}
	_, err = db.ExecContext(ctx, "VACUUM INTO ?", to)
	return errors.Join(err, db.Close())
}
