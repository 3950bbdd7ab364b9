package monitor

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"log/slog"
	"slices"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

// noteTokens warns of weak tokens, and records each token or key that differs from the
// last time, though the service was stopped in between.
func (d *daemon) noteTokens(by who.Caller) {
	cfg := d.api.Config()
	for _, file := range cfg.SecretFiles() {
		if why := cfg.WeakToken(file); why != "" {
			slog.Warn(why, "file", file, "fix", config.WeakTokenRemedy)
		}
		if err := d.noteToken(by, file); err != nil {
			slog.Error("cannot tell whether a token was changed", "file", file, "error", err)
		}
	}
}

// noteToken keeps a salt and a digest in the database, and neither in the log.
func (d *daemon) noteToken(by who.Caller, file string) error {
	const saltSize = 16
	secret, unreadable := config.ReadSecret(file)
	if unreadable != nil {
		return nil //nolint:nilerr // whatever uses it reports that
	}
	ctx, key := context.Background(), "secret/v1/"+file
	known, err := d.api.Store.Get(ctx, key)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return err
	}
	salt := []byte(rand.Text()[:saltSize])
	if len(known) > saltSize {
		salt = slices.Clone(known[:saltSize])
	}
	digest := hmac.New(sha256.New, salt)
	_, _ = digest.Write([]byte(secret)) // a hash never fails
	now := digest.Sum(salt)
	if bytes.Equal(now, known) {
		return nil
	}
	if known != nil {
		err := d.log.Append(audit.Record{
			Event: audit.EventService, Channel: by.Channel, Sender: by.Sender, Status: "token changed",
			Reason: "the token in " + file + " was changed", Detail: map[string]string{"file": file},
		})
		if err != nil {
			return err
		}
	}
	return d.api.Store.Set(ctx, key, now)
}
