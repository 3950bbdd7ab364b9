package grants

import (
	"testing"
	"time"

	"agent-supervisor/internal/core/approval"
)

// Stored times that lie later stand in for a clock that was set back.
func TestAClockThatIsSetBackProlongsNoGrant(t *testing.T) {
	r := newRig(t)
	grant := func(host string, lasts, setBack time.Duration) {
		t.Helper()
		g, err := r.obtain(r.command("1 s c", says(approval.Answer{Choice: approval.Once, For: lasts})), host)
		if err == nil {
			err = r.store.DeleteGrant(t.Context(), g.ID)
		}
		if g.Created, g.Expires = g.Created.Add(setBack), g.Expires.Add(setBack); err != nil || r.store.AddGrant(t.Context(), g) != nil {
			t.Fatal("cannot store the grant", err)
		}
	}
	want := func(book *Book, hosts string) {
		t.Helper()
		all, err := book.List(t.Context())
		var got string
		for _, g := range all {
			got += g.Host + " "
		}
		if kept, _ := r.store.Grants(t.Context(), time.Time{}); got != hosts || len(kept) != len(all) || err != nil {
			t.Errorf("got %q, with %d stored: %v; want %q", got, len(kept), err, hosts)
		}
	}
	grant("plain", time.Hour, 0)
	grant("future", time.Hour, 2*time.Hour)
	grant("over", time.Nanosecond, 2*time.Hour)
	want(r.Book, "plain future ")
	want(New(r.store, r.record, r.stands), "plain ") // after a restart
}
