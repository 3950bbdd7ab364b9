package cli

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"strconv"
	"syscall"
)

// ExitError ends the program with that code and no further message.
type ExitError int

func (e ExitError) Error() string { return "exit code " + strconv.Itoa(int(e)) }

// CatchSignals returns the context of the program's verb. A signal cancels the
// verb, which still records its end and removes its sandbox. With SIGPIPE caught,
// a closed output is an error that does too.
func CatchSignals() context.Context {
	// Nothing is undone, since the program ends with its verb.
	ctx, _ := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	return ctx
}

// QuietExit returns the exit code of a verb that ended with err, unless that is
// a failure which has yet to be reported.
func QuietExit(ctx context.Context, err error) (code int, ok bool) {
	given, exited := errors.AsType[ExitError](err)
	switch {
	case err == nil:
		return 0, true
	case exited:
		return int(given), true
	case errors.Is(err, syscall.EPIPE):
		return 128 + int(syscall.SIGPIPE), true
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		return 128 + int(syscall.SIGINT), true
	}
	return 0, false
}
