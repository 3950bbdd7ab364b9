package runner

import (
	"cmp"
	"context"
	"errors"
	"os"

	"agent-supervisor/internal/link"
)

// None is the request or the result of a chore that has none.
type None = link.None

// maxChore is above the diff of the largest stage that can be compared.
const maxChore = 512 << 20

// A Chore is a job on files, done wherever the runner is. In, Step and Out may
// travel as JSON, so a name in them is a workspace.Path.
type Chore[In, Step, Out any] struct {
	method link.Method[order[In], Step, reply[Out]]
	do     func(ctx context.Context, in In, announce func(Step) error) (Out, error)
}

// An order comes with a pipe, on which each byte lets one step go ahead.
type order[In any] struct {
	link.Files
	In In
}

// chores holds the handlers of all that are declared.
var chores []link.Handler

// chore declares a job that has nothing to announce.
func chore[In, Out any](name string, do func(context.Context, In) (Out, error)) Chore[In, None, Out] {
	return announcedChore(name, func(ctx context.Context, in In, _ func(None) error) (Out, error) { return do(ctx, in) })
}

// announcedChore declares a job that waits for the caller's leave before a step.
func announcedChore[In, Step, Out any](name string, do func(context.Context, In, func(Step) error) (Out, error)) Chore[In, Step, Out] {
	c := Chore[In, Step, Out]{link.Method[order[In], Step, reply[Out]]{Name: name, Limit: maxChore}, do}
	chores = append(chores, c.method.StreamHandler(c.serve))
	return c
}

var errNoLeave = errors.New("the monitor did not let it go ahead")

// Do does a chore that announces nothing.
func (c Chore[In, Step, Out]) Do(ctx context.Context, r Runner, in In) (Out, error) {
	if r.line() == nil {
		return c.do(ctx, in, func(Step) error { return errNoLeave })
	}
	return unpack(c.method.Call(ctx, r.line(), order[In]{In: in}))
}

// DoAnnounced does the chore. An error from announce stops it before that step.
func (c Chore[In, Step, Out]) DoAnnounced(ctx context.Context, r Runner, in In, announce func(Step) error) (out Out, err error) {
	if r.line() == nil {
		return c.do(ctx, in, announce)
	}
	theirs, leave, err := os.Pipe()
	if err != nil {
		return out, err
	}
	defer closeAll(theirs, leave)
	defer context.AfterFunc(ctx, func() { closeAll(leave) })()
	var refusal error
	out, err = unpack(c.method.Stream(ctx, r.line(), order[In]{link.Files{Files: []*os.File{theirs}}, in}, func(step Step) error {
		if refusal != nil {
			return errProtocol
		}
		// After a refusal the call goes on, so that the runner has let go by its end.
		if refusal = announce(step); refusal != nil {
			return leave.Close()
		}
		_, _ = leave.Write([]byte{1}) // without it the chore fails, and says so
		return nil
	}))
	return out, cmp.Or(refusal, err)
}

func (c Chore[In, Step, Out]) serve(ctx context.Context, o order[In], emit func(Step) error) (reply[Out], error) {
	leave := o.Files.Files
	defer closeAll(leave...)
	return pack(c.do(ctx, o.In, func(step Step) error {
		if len(leave) != 1 || emit(step) != nil {
			return errNoLeave
		}
		if n, _ := leave[0].Read(make([]byte, 1)); n != 1 {
			return errNoLeave
		}
		return nil
	}))
}

func closeAll(files ...*os.File) {
	for _, file := range files {
		_ = file.Close()
	}
}
