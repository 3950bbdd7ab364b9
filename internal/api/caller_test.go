package api

import (
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"testing"

	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core"
)

// A grant that widens while the body is read, and narrows again, never falls
// below the lease. So the request must not have used the wider one.
func TestARequestUsesTheGrantThatItLeased(t *testing.T) {
	path := filepath.Join(t.TempDir(), "supervisor.toml")
	withTools := func(tools string) *config.Config {
		cfg, err := config.Restore(path, map[string][]byte{
			path: []byte("state_dir = 'state'\n[agents.default]\n[[routes]]\nwhen = { channel = 'socket' }\ntools = " + tools),
		})
		if err != nil {
			t.Fatal(err)
		}
		return cfg
	}
	a := &API{Pipeline: core.New(withTools("['read_file']"), core.Options{})}
	r := httptest.NewRequestWithContext(WithPeer(t.Context(), Peer{config.ChannelSocket, "0"}), "POST", "/v1/exec", nil)
	err := whileGranted(func(a *API, _ http.ResponseWriter, r *http.Request) error {
		a.Pipeline.Reload(withTools("['read_file', 'shell']"))
		_, grant, err := a.admit(r, Target{})
		if grant.Has(config.ToolShell) || !grant.Has(config.ToolReadFile) {
			t.Errorf("admitted with %v", grant.Tools)
		}
		return err
	})(a, httptest.NewRecorder(), r)
	if err != nil {
		t.Fatal(err)
	}
}
