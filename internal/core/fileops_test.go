package core

import (
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"agent-supervisor/audit"
	"agent-supervisor/internal/config"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/who"
)

// withWrite puts in force a policy that allows cat, and has this write key.
func (r *rig) withWrite(decision string) {
	path := filepath.Join(r.dir, "supervisor.toml")
	cfg, err := config.Restore(path, map[string][]byte{
		path:                           []byte("state_dir = 'state'\nagents.default = {policy = 'p.toml', access = 'scratch', limits = {timeout = '1m'}}"),
		filepath.Join(r.dir, "p.toml"): []byte("version = 1\nwrite = '" + decision + "'\n[[rule]]\nid = 'cat'\nprogram = 'cat'\ndecision = 'allow'"),
	})
	if err != nil {
		r.t.Fatal(err)
	}
	r.Reload(cfg)
}

func TestWritesAreDecidedAndRecordedFirst(t *testing.T) {
	r, c, ctx := newRig(t, ""), who.Caller{Session: "s"}, t.Context()
	writes := func(approver approval.Approver) (statuses []Status) {
		_, made := r.Mkdir(ctx, c, approver, "/tmp/d")
		_, put := r.Upload(ctx, c, approver, "/tmp/d/a", strings.NewReader("text"))
		_, moved := r.Rename(ctx, c, approver, "/tmp/d/a", "/tmp/b")
		return slices.Compact([]Status{made.Status, put.Status, moved.Status, r.Remove(ctx, c, approver, "/tmp/d").Status})
	}
	expect := func(approver approval.Approver, want Status, left int) {
		t.Helper()
		got := writes(approver)
		r.log.err = nil
		if list, result := r.ReadDir(ctx, c, "/tmp"); !slices.Equal(got, []Status{want}) || result.ExitCode != 0 || len(list) != left {
			t.Errorf("got %v, want %v; left %+v, %+v", got, want, list, result)
		}
	}
	expect(answer(approval.Once), StatusDenied, 0)
	r.withWrite("ask")
	expect(answer(approval.No), StatusDeclined, 0)
	r.withWrite("allow")
	r.log.err = errors.New("the disk is full")
	expect(nil, StatusError, 0)
	expect(nil, StatusExited, 1)
	if _, result := r.Stat(ctx, c, "/tmp/d"); result.Errno != syscall.ENOENT || result.ExitCode != 1 {
		t.Errorf("%+v", result)
	}
	if !slices.ContainsFunc(r.log.records, func(r audit.Record) bool {
		return r.Event == audit.EventStarted && r.Command == "rename /tmp/d/a /tmp/b"
	}) {
		t.Error("the rename has no record")
	}
}

func TestFileOperationsGoBesideACommand(t *testing.T) {
	r, c, ctx := newRig(t, ""), who.Caller{Session: "s"}, t.Context()
	r.withWrite("allow")
	stdin, typing, _ := os.Pipe()
	defer stdin.Close()
	running, ran, out := make(chan struct{}), make(chan Result), &strings.Builder{}
	go func() {
		ran <- r.Exec(ctx, Request{Caller: c, Line: "cat - /tmp/late", Stdin: stdin, Stdout: out, OnStart: func() { close(running) }})
	}()
	<-running
	watching, stop := context.WithCancel(ctx)
	ready, watched := make(chan struct{}), make(chan Result)
	go func() {
		watched <- r.Watch(watching, c, "/tmp", false, func() { close(ready) }, func(Change) error { stop(); return nil })
	}()
	<-ready
	_, put := r.Upload(ctx, c, nil, "/tmp/late", strings.NewReader("text"))
	got := r.Download(ctx, c, "/tmp/late", func(FileInfo) (io.Writer, error) { return io.Discard, nil })
	_ = typing.Close()
	for _, result := range []Result{put, got, <-watched, <-ran} {
		if result.Status != StatusExited || result.ExitCode != 0 {
			t.Errorf("%+v", result)
		}
	}
	if out.String() != "text" {
		t.Errorf("the command read %q", out)
	}
}
