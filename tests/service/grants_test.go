package service

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"agent-supervisor/tests/internal/harness"
)

func TestGrantsAreAPersonsOwnAndEndWithThem(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello\n") }))
	t.Cleanup(server.Close)
	site := fmt.Sprintf(`[[agents.default.egress]]
host = "site.test"
port = 80
upstream = %q
paths = ["/**"]
decision = "ask"
[[routes]]
when = { channel = "socket" }
trust = "host"
approvals = "other"
`, server.Listener.Addr())
	tm := newTeam(t, site)
	get := []string{"exec", "--yes", "--", "curl", "-sS", "http://site.test/"}
	grant := func(asker, approver person) string {
		waiting := asker.Start(get...)
		id := asker.awaitQuestion()
		asker.refused("your own request", "approvals", "approve", id, "--for", "1h")
		approver.ok("approvals", "approve", id, "--for", "1h")
		waiting.Wait().Want(t, 0, "hello\n")
		return id
	}
	// Bob is asked, though ana has a grant for that host.
	hers, his, kept := grant(tm.ana, tm.ops), grant(tm.bob, tm.lea), grant(tm.ops, person{tm.operator, t})
	tm.ana.Run(get...).Want(t, 0, "hello\n")
	if own := tm.bob.list("grants", "list"); len(own) != 1 || own[0].ID != his {
		t.Errorf("bob sees %+v", own)
	}
	tm.bob.refused("no grant", "grants", "revoke", hers)
	harness.WantAll(t, tm.aud.ok("grants", "list"), hers, his, kept, "from bob (socket:", "approved by lea (socket:")

	// One goes with who has it and one with who gave it, and neither comes back with them.
	for _, without := range []string{"ana lea", ""} {
		tm.write(without, site)
		tm.ops.ok("reload", "--yes")
		if left := tm.ops.list("grants", "list"); len(left) != 1 || left[0].ID != kept {
			t.Errorf("without %q there are %+v", without, left)
		}
	}
}
