package broker

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"agent-supervisor/internal/calls"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/fault"
)

// ensureSecret reads a secret, after making one if its file is missing.
func ensureSecret(path string) (string, error) {
	return ensureSecretOf(path, func() string { return rand.Text() + rand.Text() })
}

func ensureSecretOf(path string, generate func() string) (string, error) {
	secret, err := config.ReadSecret(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return secret, err
	}
	if err := writeSecret(path, generate()); err != nil {
		return "", fault.Errorf("cannot make %s: %w", path, err).
			Hint("put a long random secret in it yourself, or name a file in the state folder")
	}
	slog.Info("made a new secret", "file", path)
	return config.ReadSecret(path)
}

// writeSecret leaves a whole secret or no file, even after a crash.
func writeSecret(path, secret string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".secret-")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.WriteString(secret + "\n")
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Link(file.Name(), path)
}

// addMetricsToken comes after every other token was made, since it must be none of them.
func addMetricsToken(cfg *config.Config, s *calls.HTTP) error {
	if s == nil || s.MetricsTokenFile == "" {
		return nil
	}
	token, err := ensureSecret(s.MetricsTokenFile)
	if err != nil {
		return fmt.Errorf("channels.http: %w", err)
	}
	for _, file := range cfg.SenderTokenFiles() {
		if other, _ := config.ReadSecret(file); other == token {
			return fault.Errorf("channels.http: metrics_token_file holds the token in %s, which can do more than read metrics", file).
				Hint("give it a file of its own; the service fills one that is missing")
		}
	}
	digest := sha256.Sum256([]byte(token))
	s.MetricsToken = digest[:]
	return nil
}

func botToken(path string) (string, error) {
	token, err := config.ReadSecret(path)
	if err == nil && strings.ContainsAny(token, " /?#%=\"'") {
		err = fmt.Errorf("%s holds more than a token", path)
	}
	if err != nil {
		return "", fault.Wrap(err).Hint("token_file needs the token that @BotFather gave, such as 123456:ABC-def, alone on one line")
	}
	return token, nil
}
