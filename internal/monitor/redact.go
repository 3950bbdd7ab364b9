package monitor

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/redact"
)

// A redactor removes the configured tokens and keys from what is recorded, and
// then those that it knows by their shape.
type redactor struct {
	replacer atomic.Pointer[strings.Replacer]

	mu      sync.Mutex
	secrets []string
}

// learn adds a configuration's secrets. Earlier ones stay secret.
func (r *redactor) learn(cfg *config.Config) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, file := range cfg.SecretFiles() {
		// Whatever uses an unreadable secret reports that.
		if secret, err := config.ReadSecret(file); err == nil && len(secret) >= config.ShortestSecret && !slices.Contains(r.secrets, secret) {
			r.secrets = append(r.secrets, secret)
		}
	}
	// The longest goes first, in case another is its beginning.
	slices.SortFunc(r.secrets, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, secret := range r.secrets {
		pairs = append(pairs, secret, redact.Mark)
	}
	if len(pairs) > 0 {
		r.replacer.Store(strings.NewReplacer(pairs...))
	}
}

func (r *redactor) redact(text string) string { return redact.Text(r.known(text)) }

func (r *redactor) redactLong(text string) string { return redact.Long(r.known(text)) }

func (r *redactor) known(text string) string {
	if replacer := r.replacer.Load(); replacer != nil {
		return replacer.Replace(text)
	}
	return text
}
