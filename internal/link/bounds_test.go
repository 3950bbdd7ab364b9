package link

import (
	"context"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"agent-supervisor/internal/fault"
)

func TestResultsCountTowardsWhatALineHolds(t *testing.T) {
	repeat := Method[int, None, string]{Name: "repeat"}
	ours, file, err := Pair()
	if err != nil {
		t.Fatal(err)
	}
	defer ours.Close()
	theirs := Open(file)
	theirs.held.Store(maxHeld - 1<<20)
	go theirs.Serve(context.Background(), repeat.Handler(func(_ context.Context, n int) (string, error) { return strings.Repeat("x", n), nil }))
	const large = 900_000 // more than a socket takes
	unread, err := ours.dial(repeat.Name)
	if err == nil {
		err = sendFrame(unread, kindRequest, large, defaultLimit)
	}
	if err != nil {
		t.Fatal(err)
	}
	defer unread.hangUp()
	h, err := unread.readHeader()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := repeat.Call(t.Context(), ours, large); fault.KindOf(err) != fault.Busy {
		t.Errorf("a second large result got %v", err)
	}
	if _, err := repeat.Call(t.Context(), ours, 10); err != nil {
		t.Errorf("a small result got %v", err)
	}
	var text string
	if err := readBody(unread, h, defaultLimit, &text); len(text) != large {
		t.Errorf("the first result has %d bytes: %v", len(text), err)
	}
}

func TestARequestThatCannotBeSentFailsAtOnce(t *testing.T) {
	take := Method[withFiles, None, None]{Name: "take"}
	line := serve(t, take.Handler(func(context.Context, withFiles) (None, error) { return None{}, nil }))
	closed, err := os.Open(os.DevNull)
	if err != nil {
		t.Fatal(err)
	}
	_ = closed.Close()
	ctx, cancel := context.WithTimeout(t.Context(), requestTimeout/4)
	defer cancel()
	if _, err := take.Call(ctx, line, withFiles{Files{[]*os.File{closed}}}); err == nil || ctx.Err() != nil {
		t.Errorf("got %v, and the context has %v", err, ctx.Err())
	}
}

func TestStrayFilesAreNotHeldWhileTheRestIsAwaited(t *testing.T) {
	line := serve(t, count.Handler(func(context.Context, string) (string, error) { return "ran", nil }))
	for _, start := range [][]byte{{byte(kindRequest)}, {byte(kindRequest), 9, 0, 0, 0}} {
		c, err := line.dial(count.Name)
		if err != nil {
			t.Fatal(err)
		}
		defer c.hangUp()
		r, w, err := os.Pipe()
		if err != nil {
			t.Fatal(err)
		}
		defer r.Close()
		if err := c.send(start, w); err != nil {
			t.Fatal(err)
		}
		_ = w.Close()
		_ = r.SetReadDeadline(time.Now().Add(requestTimeout / 4))
		if _, err := io.ReadAll(r); err != nil {
			t.Errorf("after %v the file stayed open: %v", start, err)
		}
	}
}
