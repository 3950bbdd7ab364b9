package store

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"agent-supervisor/internal/who"
)

func TestADatabaseOfSchema1KeepsAGrantUntilItExpires(t *testing.T) {
	dir, ctx, now := t.TempDir(), t.Context(), time.UnixMilli(time.Now().UnixMilli())
	check(t, os.CopyFS(dir, os.DirFS("testdata")))
	grant := Grant{
		ID: "g", Caller: who.Caller{Agent: "default", Channel: "socket", Sender: "1000", Trust: who.HostTrust, Person: "ana"},
		Host: "example.com", Port: 443, Upstream: "10.0.0.1:8443", Listed: true, Scope: ScopeTime, Approver: "socket:0", Created: now, Expires: now.Add(time.Hour),
	}
	first := New(filepath.Join(dir, "v1.db"))
	check(t, first.AddGrant(ctx, grant))
	check(t, first.Close())

	s := openAt(t, filepath.Join(dir, "v1.db"))
	if got, err := s.Grants(ctx, grant.Expires.Add(-time.Millisecond)); err != nil || len(got) != 1 || got[0] != grant {
		t.Errorf("before its time: %+v, %v", got, err)
	}
	if got, err := s.Grants(ctx, grant.Expires); err != nil || len(got) != 0 {
		t.Errorf("at its time: %+v, %v", got, err)
	}
}
