package link

import (
	"context"
	"errors"
	"io"
	"os"
	"strings"
	"sync"
	"testing"

	"go.uber.org/goleak"

	"agent-supervisor/internal/fault"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// serve returns a line to a process that has these handlers.
func serve(t testing.TB, handlers ...Handler) *Line {
	t.Helper()
	ours, file, err := Pair()
	if err != nil {
		t.Fatal(err)
	}
	var serving sync.WaitGroup
	serving.Go(func() { Open(file).Serve(context.Background(), handlers...) })
	t.Cleanup(func() {
		ours.Close()
		serving.Wait()
	})
	return ours
}

var count = Method[string, int, string]{Name: "count", Limit: 4096}

func TestEventsThenAResultOrAnError(t *testing.T) {
	line := serve(t, count.StreamHandler(func(_ context.Context, in string, emit func(int) error) (string, error) {
		if in == "" {
			return "", fault.Invalid.Of(fault.New("it is empty").Hint("say something"))
		}
		return in + "!", errors.Join(emit(1), emit(2))
	}))
	sum := 0
	out, err := count.Stream(t.Context(), line, "go", func(n int) error { sum = 10*sum + n; return nil })
	if out != "go!" || sum != 12 || err != nil {
		t.Errorf("got %q after %d: %v", out, sum, err)
	}
	if _, err := count.Call(t.Context(), line, ""); fault.KindOf(err) != fault.Invalid || fault.Remedy(err) != "say something" {
		t.Errorf("the error arrived as %q, of the kind %q", err, fault.KindOf(err))
	}
}

func TestACancelledCallStillGetsItsResult(t *testing.T) {
	line := serve(t, count.StreamHandler(func(ctx context.Context, _ string, emit func(int) error) (string, error) {
		err := emit(0)
		<-ctx.Done()
		return context.Cause(ctx).Error(), err
	}))
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	if out, err := count.Stream(ctx, line, "", func(int) error { cancel(errors.New("revoked")); return nil }); out != "revoked" || err != nil {
		t.Errorf("got %q, %v", out, err)
	}
}

type withFiles struct{ Files }

func TestFilesGoAlongOnlyWhereTheyBelong(t *testing.T) {
	write := Method[withFiles, None, None]{Name: "write"}
	line := serve(t, count.Handler(func(context.Context, string) (string, error) { return "ran", nil }),
		write.Handler(func(_ context.Context, in withFiles) (None, error) {
			_, err := in.Files.Files[0].WriteString("hello")
			return None{}, errors.Join(err, in.Files.Files[0].Close())
		}),
		Method[None, None, None]{Name: "plain"}.Handler(func(context.Context, None) (None, error) { return None{}, nil }))
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	in := withFiles{Files{[]*os.File{w}}}
	if _, err := write.Call(t.Context(), line, in); err != nil {
		t.Fatal(err)
	}
	if _, err := (Method[withFiles, None, None]{Name: "plain"}).Call(t.Context(), line, in); fault.KindOf(err) != fault.Invalid {
		t.Errorf("a stray file got %v", err)
	}
	_ = w.Close()
	if got, _ := io.ReadAll(r); string(got) != "hello" { // it ends only if every copy was closed
		t.Errorf("read %q", got)
	}
}

func TestWhatWasNotOfferedIsRefused(t *testing.T) {
	line := serve(t, count.Handler(func(context.Context, string) (string, error) { return "ran", nil }))
	unbounded := Method[string, None, string]{Name: count.Name}
	for want, err := range map[fault.Kind]error{
		fault.Forbidden: second(Method[string, None, string]{Name: "other"}.Call(t.Context(), line, "")),
		fault.TooLarge:  second(unbounded.Call(t.Context(), line, strings.Repeat("x", 500_000))),
		fault.Invalid:   second(Method[int, None, string]{Name: count.Name}.Call(t.Context(), line, 1)),
		"":              second(unbounded.Call(t.Context(), line, "fits")),
	} {
		if fault.KindOf(err) != want || (want == "") != (err == nil) {
			t.Errorf("got %v, want the kind %q", err, want)
		}
	}
}

func second(_ string, err error) error { return err }

func FuzzRequest(f *testing.F) {
	f.Add([]byte("\x01\x04\x00\x00\x00\"go\""))
	f.Add([]byte("\x01\xff\xff\xff\xff"))
	line := serve(f, count.Handler(func(_ context.Context, in string) (string, error) { return in, nil }))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := line.dial(count.Name)
		if err != nil {
			t.Fatal(err)
		}
		_ = c.send(data) // it may be refused half-way
		c.hangUp()
		if out, err := count.Call(t.Context(), line, "after"); out != "after" {
			t.Errorf("the line broke: %v", err)
		}
	})
}
