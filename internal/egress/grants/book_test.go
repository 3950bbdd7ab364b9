package grants

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/core"
	"agent-supervisor/internal/core/approval"
	"agent-supervisor/internal/store"
	"agent-supervisor/internal/who"
)

type rig struct {
	*Book
	t                 *testing.T
	file              string
	logFails, removed atomic.Bool
	asked             atomic.Int32
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, file: filepath.Join(t.TempDir(), store.FileName)}
	db := store.New(r.file)
	t.Cleanup(func() { _ = db.Close() })
	r.Book = New(db, func(audit.Record) error {
		if r.logFails.Load() {
			return errors.New("the disk is full")
		}
		return nil
	}, func(Grant) bool { return !r.removed.Load() })
	return r
}

// command is named "SENDER SESSION ID".
func (r *rig) command(name string, answer func(context.Context) approval.Answer) core.EgressCommand {
	words := strings.Fields(name)
	return core.EgressCommand{
		ID: name, Caller: who.Caller{Agent: "a", Channel: "socket", Sender: words[0], Session: words[1]}, Ended: r.t.Context().Done(),
		Counts: func(string) bool { return true },
		Approver: approval.Func(func(ctx context.Context, _ approval.Request) approval.Answer {
			r.asked.Add(1)
			return answer(ctx)
		}),
	}
}

func (r *rig) obtain(command core.EgressCommand, host string) (Grant, error) {
	return r.Obtain(r.t.Context(), command, Question{Connection: approval.Connection{Host: host, Port: 443}, Programs: func() []string { return nil }})
}

func says(answer approval.Answer) func(context.Context) approval.Answer {
	return func(context.Context) approval.Answer { return answer }
}

func TestWhatEachAnswerCovers(t *testing.T) {
	for covers, answer := range []approval.Answer{{}, {Choice: approval.Once}, {Choice: approval.Always}, {Choice: approval.Once, For: time.Hour}} {
		r := newRig(t)
		answer.By = "socket:0"
		_, _ = r.obtain(r.command("1 s first", says(answer)), "a")
		for i, name := range []string{"1 s first", "1 s next", "1 other next", "2 s next"} {
			if _, err := r.obtain(r.command(name, says(approval.Answer{By: "socket:0"})), "a"); (err == nil) != (i < covers) {
				t.Errorf("after %+v, %q got %v", answer, name, err)
			}
		}
		if _, err := r.obtain(r.command("1 s first", says(approval.Answer{})), "b"); err == nil {
			t.Errorf("%+v covers another host", answer)
		}
		// A no is remembered as a yes is.
		if want := 6 - max(covers, 1); int(r.asked.Load()) != want {
			t.Errorf("after %+v: %d questions, not %d", answer, r.asked.Load(), want)
		}
	}
}

func TestAQuestionSaysThatItOpensSSH(t *testing.T) {
	for port, opens := range map[int]bool{22: true, 443: false} {
		r, shown := newRig(t), ""
		command := r.command("1 s c", nil)
		command.Approver = approval.Func(func(_ context.Context, request approval.Request) approval.Answer {
			shown = request.Describe()
			return approval.Answer{}
		})
		_, _ = r.Obtain(t.Context(), command, Question{
			Connection: approval.Connection{Host: "a", Port: port}, Method: "GET", Path: "/", Programs: func() []string { return nil },
		})
		if shown == "" || strings.Contains(shown, "SSH") != opens {
			t.Errorf("port %d is shown as %q", port, shown)
		}
	}
}

func TestNoRecordNoGrant(t *testing.T) {
	r := newRig(t)
	_, err := r.obtain(r.command("1 s c", func(context.Context) approval.Answer {
		r.logFails.Store(true)
		return approval.Answer{Choice: approval.Once, For: time.Hour, By: "socket:0"}
	}), "a")
	if all, _ := r.List(t.Context()); err == nil || len(all) > 0 {
		t.Errorf("got %v, %v", all, err)
	}
}

func TestARevocationHoldsThoughTheDatabaseFails(t *testing.T) {
	r := newRig(t)
	if _, err := r.obtain(r.command("1 s c", says(approval.Answer{Choice: approval.Once, For: time.Hour})), "a"); err != nil {
		t.Fatal(err)
	}
	db, err := sql.Open("sqlite3", r.file)
	if err == nil {
		_, err = db.Exec("CREATE TRIGGER stuck BEFORE DELETE ON grants BEGIN SELECT RAISE(FAIL, 'the disk is full'); END")
	}
	if err != nil || db.Close() != nil {
		t.Fatal(err)
	}
	if gone, err := r.Revoke(t.Context(), "socket:0", "", func(Grant) bool { return true }); len(gone) != 1 || err == nil {
		t.Errorf("revoked %v, %v", gone, err)
	}
	if grant, err := r.obtain(r.command("1 s next", says(approval.Answer{})), "a"); err == nil {
		t.Errorf("got %+v", grant)
	}
}

func TestQuestionsAreBounded(t *testing.T) {
	r, open := newRig(t), make(chan struct{})
	command := r.command("1 s c", func(ctx context.Context) approval.Answer {
		open <- struct{}{}
		<-ctx.Done()
		return approval.Answer{}
	})
	var waiting sync.WaitGroup
	for i := range maxWaiting {
		waiting.Go(func() { _, _ = r.obtain(command, fmt.Sprint("h", i)) })
		<-open
	}
	if _, err := r.obtain(command, "more"); err == nil || !strings.Contains(err.Error(), "already wait") {
		t.Errorf("got %v", err)
	}
	r.removed.Store(true)
	if err := r.Review(t.Context()); err != nil {
		t.Error(err)
	}
	waiting.Wait()
	r.removed.Store(false)
	if _, err := r.obtain(command, "more"); err == nil || !strings.Contains(err.Error(), "no answer") {
		t.Errorf("got %v", err)
	}
}

func TestOneAnswerSettlesTheQuestionsThatItCovers(t *testing.T) {
	r, open := newRig(t), make(chan struct{})
	var other Grant
	var waiting sync.WaitGroup
	waiting.Go(func() {
		other, _ = r.obtain(r.command("1 other c", func(ctx context.Context) approval.Answer {
			close(open)
			<-ctx.Done()
			return approval.Answer{}
		}), "a")
	})
	<-open
	grant, err := r.obtain(r.command("1 s c", says(approval.Answer{Choice: approval.Once, For: time.Hour, By: "socket:0"})), "a")
	if waiting.Wait(); err != nil || other.ID != grant.ID {
		t.Errorf("got %+v and %+v, %v", grant, other, err)
	}
}

func TestAUseEndsWithItsGrant(t *testing.T) {
	r := newRig(t)
	for _, answer := range []approval.Answer{{Choice: approval.Once, For: 50 * time.Millisecond}, {Choice: approval.Always}} {
		grant, err := r.obtain(r.command("1 s c", says(answer)), "a")
		if err != nil {
			t.Fatal(err)
		}
		if answer.For == 0 {
			go r.EndSession(grant.Caller)
		}
		r.Use(t.Context(), grant, func() {})
		if all, err := r.List(t.Context()); len(all) > 0 || err != nil {
			t.Errorf("got %v, %v", all, err)
		}
	}
}

func TestAUseEndsOnTimeThoughTheClockIsSetBack(t *testing.T) {
	r := newRig(t)
	grant, err := r.obtain(r.command("1 s c", says(approval.Answer{Choice: approval.Once, For: time.Hour})), "a")
	if err != nil {
		t.Fatal(err)
	}
	grant.Expires = time.Now() // while the stored one has an hour left
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if r.Use(ctx, grant, func() {}); ctx.Err() != nil {
		t.Error("it went on")
	}
}
