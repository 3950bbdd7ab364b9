//go:build siem

// Package siem gives the export to other people's software: rsyslog, and OCSF's schema.
package siem

import (
	"os"
	"path/filepath"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// tool returns a path among those that scripts/with-tool installed.
func tool(t *testing.T, pattern string) string {
	found, _ := filepath.Glob(filepath.Join(os.Getenv("SIEM_TOOLS"), pattern))
	if os.Getenv("SIEM_TOOLS") == "" || len(found) == 0 {
		harness.Missing(t, "the "+pattern+" that `make test-siem` installs")
	}
	return found[0]
}
