package core

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/who"
)

// syncedBy takes every record, and leaves the sync of those of mkdir and nice to a test.
type syncedBy struct {
	*memoryLog
	sync func() error
}

func (l syncedBy) AppendAhead(r audit.Record) (func() error, error) {
	if !strings.HasPrefix(r.Command, "mkdir") && !strings.HasPrefix(r.Command, "nice") {
		return l.memoryLog.AppendAhead(r)
	}
	return l.sync, l.Append(r)
}

func TestAChildRunsOnlyOnceItsRecordIsOnDisk(t *testing.T) {
	failing := func(*rig, func()) error { return errors.New("the disk failed") }
	for _, c := range []struct {
		name, child string
		meanwhile   func(r *rig, revoke func()) error
		says        string
	}{
		{"synced", "mkdir", func(*rig, func()) error { return nil }, "made"},
		{"a failed sync", "mkdir", failing, "the disk failed"},
		{"a failed sync after a yes", "nice mkdir", failing, "the disk failed"},
		{"a reload that denies it", "mkdir", func(r *rig, _ func()) error { r.Reload(r.config("", "deny")); return nil }, "revoked"},
		{"a revoked request", "mkdir", func(_ *rig, revoke func()) error { revoke(); return nil }, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := checkedRig(t)
			caller, release, err := r.Hold(who.Caller{})
			if err != nil {
				t.Fatal(err)
			}
			defer release()
			if err := r.Prepare(t.Context(), caller); err != nil {
				t.Fatal(err)
			}
			box := r.sessions[keyOf(caller)].box
			made := func() bool { return existsInside(t.Context(), box, "/tmp/canary") }
			ctx, revoke := context.WithCancel(t.Context())
			defer revoke()
			r.options.Log = syncedBy{&r.log, func() error {
				if made() {
					t.Error("it ran before the sync")
				}
				return c.meanwhile(r, revoke)
			}}
			var out strings.Builder
			result := r.Exec(ctx, Request{
				Caller: caller, Line: "env " + c.child + " /tmp/canary 2>&1 && echo made", Approver: answer(approval.Once), Stdout: &out,
			})
			want := c.says == "made"
			if made() != want || !strings.Contains(out.String(), c.says) {
				t.Errorf("made %v, %q, %+v", made(), &out, result)
			}
			if slices.ContainsFunc(r.log.records, func(r audit.Record) bool { return r.Reason == "it did not start" }) == want {
				t.Errorf("recorded as %+v", r.log.records)
			}
		})
	}
}
