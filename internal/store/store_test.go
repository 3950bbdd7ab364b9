package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"agent-supervisor/agent"
	"agent-supervisor/internal/who"
)

func openAt(t *testing.T, path string) *Store {
	s := New(path)
	t.Cleanup(func() { check(t, s.Close()) })
	return s
}

func fresh(t *testing.T) *Store {
	return openAt(t, filepath.Join(t.TempDir(), "é state?#%", FileName))
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func turnOf(text string) json.RawMessage {
	turn, _ := json.Marshal([]agent.Message{{Role: agent.RoleUser, Text: text}}) // always encodes
	return turn
}

// messagesOf reads a conversation as the model loop does.
func messagesOf(ctx context.Context, s *Store, owner who.Caller) (all []agent.Message, err error) {
	turns, err := s.History(ctx, owner)
	for _, turn := range turns {
		var messages []agent.Message
		err = errors.Join(err, json.Unmarshal(turn, &messages))
		all = append(all, messages...)
	}
	return all, err
}

func TestOpensOnFirstUseAndPrivately(t *testing.T) {
	s := fresh(t)
	if _, err := os.Stat(filepath.Dir(s.path)); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("New touched the disk: %v", err)
	}
	check(t, s.Set(t.Context(), "k", nil))
	info, err := os.Stat(s.path)
	check(t, err)
	if info.Mode() != 0o600 || info.Size() == 0 {
		t.Errorf("mode %v, size %d", info.Mode(), info.Size())
	}
}

func TestValues(t *testing.T) {
	s, ctx := fresh(t), t.Context()
	for _, key := range []string{"a/1", "a/2", "b/a/1", "a/1"} {
		check(t, s.Set(ctx, key, []byte(key+"\x00")))
	}
	check(t, s.Delete(ctx, "a/2"))
	if value, err := s.Get(ctx, "a/1"); string(value) != "a/1\x00" {
		t.Errorf("got %q, %v", value, err)
	}
	if _, err := s.Get(ctx, "a/2"); !errors.Is(err, ErrNotFound) {
		t.Errorf("deleted key: %v", err)
	}
	if keys, err := s.Keys(ctx, "a/"); !slices.Equal(keys, []string{"a/1"}) {
		t.Errorf("keys %q, %v", keys, err)
	}
}

func TestMigrations(t *testing.T) {
	s, ctx := fresh(t), t.Context()
	check(t, s.Set(ctx, "k", []byte("kept")))
	next := append(migrations(), "CREATE TABLE later (x)")
	if migrate(ctx, s.db, append(slices.Clone(next), "nonsense")) == nil {
		t.Fatal("a broken step passed")
	}
	check(t, migrate(ctx, s.db, next)) // fails if the broken attempt left its table
	if value, err := s.Get(ctx, "k"); string(value) != "kept" {
		t.Errorf("after migration: %q, %v", value, err)
	}
	if _, err := openAt(t, s.path).Get(ctx, "k"); !errors.Is(err, errNewer) {
		t.Errorf("newer schema: %v", err)
	}
}

func TestDamagedFileIsReportedAndKept(t *testing.T) {
	path, junk := filepath.Join(t.TempDir(), FileName), strings.Repeat("junk", 500)
	check(t, os.WriteFile(path, []byte(junk), 0o600))
	_, err := openAt(t, path).Sessions(t.Context())
	if kept, _ := os.ReadFile(path); !strings.Contains(fmt.Sprint(err), "hint:") || string(kept) != junk {
		t.Errorf("got %v", err)
	}
}

func TestWritersWithTheirOwnConnections(t *testing.T) {
	s := fresh(t)
	var writers sync.WaitGroup
	for range 6 {
		writers.Go(func() {
			if err := openAt(t, s.path).AddTurn(t.Context(), who.Caller{}, turnOf("x")); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	if history, err := messagesOf(t.Context(), s, who.Caller{}); len(history) != 6 {
		t.Errorf("%d turns, %v", len(history), err)
	}
}

func TestSessionsAreSeparateAndBounded(t *testing.T) {
	s, ctx := fresh(t), t.Context()
	keys := []who.Caller{{}, {Session: "x"}, {Agent: "x"}, {Channel: "x"}, {Sender: "x"}, {Trust: who.HostTrust}}
	for _, key := range keys {
		check(t, s.AddTurn(ctx, key, turnOf(fmt.Sprint(key))))
	}
	check(t, s.DeleteSession(ctx, keys[0]))
	for _, key := range keys[1:] {
		if history, err := messagesOf(ctx, s, key); len(history) != 1 || history[0].Text != fmt.Sprint(key) {
			t.Errorf("%v has %v, %v", key, history, err)
		}
	}
	_, err := s.db.ExecContext(ctx, "PRAGMA synchronous = OFF")
	check(t, err)
	for i := range maxTurns + 1 {
		check(t, s.AddTurn(ctx, keys[0], turnOf(fmt.Sprint(i))))
	}
	if history, err := messagesOf(ctx, s, keys[0]); len(history) != maxTurns || history[0].Text != "1" {
		t.Errorf("%d turns, %v", len(history), err)
	}
	if list, err := s.Sessions(ctx); len(list) != len(keys) || list[0].Turns != maxTurns {
		t.Errorf("sessions %v, %v", list, err)
	}
}

func TestQuarantine(t *testing.T) {
	s, ctx := fresh(t), t.Context()
	add := func(text, sender string, state MemoryState) error {
		return s.AddMemory(ctx, Memory{Agent: "a", Text: text, Sender: sender, State: state})
	}
	check(t, add("no emoji", "owner", Active))
	check(t, add("no emoji", "guest", Quarantined))
	for i := range maxQuarantined {
		check(t, add(fmt.Sprint(i), "guest", Quarantined))
	}
	if err := add("one more", "guest", Quarantined); !errors.Is(err, ErrMemoryFull) {
		t.Errorf("past the limit: %v", err)
	}
	check(t, add("one more", "another", Quarantined))
	list, err := s.Memories(ctx, "a")
	check(t, err)
	check(t, s.ApproveMemory(ctx, list[1].ID))
	check(t, s.DeleteMemory(ctx, list[2].ID))
	if err := s.ApproveMemory(ctx, list[2].ID); !errors.Is(err, ErrNotFound) {
		t.Errorf("approving a deleted memory: %v", err)
	}
	list, err = s.Memories(ctx, "")
	if len(list) != maxQuarantined+1 || list[0].State != Active || list[1].State != Active || list[2].State != Quarantined {
		t.Errorf("memories %v, %v", list, err)
	}
	if other, err := s.Memories(ctx, "b"); len(other) > 0 || err != nil {
		t.Errorf("another agent has %v, %v", other, err)
	}
}

func TestAConversationIsBoundedInBytes(t *testing.T) {
	s, owner := fresh(t), who.Caller{Session: "long"}
	for _, letter := range []string{"a", "b", "c"} {
		check(t, s.AddTurn(t.Context(), owner, turnOf(strings.Repeat(letter, maxHistory/3))))
	}
	messages, err := messagesOf(t.Context(), s, owner)
	check(t, err)
	if len(messages) != 2 || messages[0].Text[0] != 'b' {
		t.Errorf("%d turns are left, want the last two", len(messages))
	}
}
