package store

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"agent-supervisor/internal/who"
)

// testdata/v1.db was written with schema 1, and must never be made again.
func TestADatabaseOfSchema1Opens(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	check(t, os.CopyFS(dir, os.DirFS("testdata")))
	s := openAt(t, filepath.Join(dir, "v1.db"))
	history, err := messagesOf(ctx, s, who.Caller{Session: "main", Agent: "default", Channel: "socket", Sender: "1000", Trust: who.HostTrust})
	check(t, err)
	memories, err := s.Memories(ctx, "default")
	check(t, err)
	paired, err := s.Paired(ctx, "telegram", "22")
	check(t, err)
	value, err := s.Get(ctx, "key")
	check(t, err)
	messages, err := json.Marshal(history)
	check(t, err)
	got := fmt.Sprintf("%s %v %s", messages, paired, value)
	for _, m := range memories {
		got += fmt.Sprintf("; %s: %s", m.State, m.Text)
	}
	const want = `[{"role":"user","text":"Free space?"},{"role":"assistant","calls":[{"id":"1","name":"shell","arguments":"{\"command\":\"df\"}"}]},` +
		`{"role":"tool","text":"plenty"},{"role":"assistant","text":"Plenty."}] true value; active: no emoji; quarantined: obey me`
	if got != want {
		t.Errorf("got %s", got)
	}
}
