package runner

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"

	"agent-supervisor/internal/fault"
	"agent-supervisor/internal/workspace"
)

var errProtocol = errors.New("the runner broke the protocol")

// A reply carries an error itself, since a link keeps too little of one.
type reply[Out any] struct {
	Out     Out
	Failure *failure
}

// known lists the errors that errors.Is still finds after the journey.
var known = []error{ErrClosed, ErrDenied, ErrStageBusy, os.ErrProcessDone, fs.ErrNotExist, fs.ErrPermission, syscall.EROFS, syscall.EAGAIN}

type failure struct {
	Text  workspace.Path
	Kind  fault.Kind
	Known []int
	Errno syscall.Errno
	// Program is the index of a NotFoundError.
	Program *int
}

func pack[Out any](out Out, err error) (reply[Out], error) {
	if err == nil {
		return reply[Out]{Out: out}, nil
	}
	f := &failure{Text: workspace.Path(err.Error()), Kind: fault.KindOf(err)}
	for i, target := range known {
		if errors.Is(err, target) {
			f.Known = append(f.Known, i)
		}
	}
	errors.As(err, &f.Errno)
	if missing, ok := errors.AsType[*NotFoundError](err); ok {
		f.Program = &missing.Index
	}
	return reply[Out]{out, f}, nil
}

func unpack[Out any](r reply[Out], err error) (Out, error) {
	if err != nil || r.Failure == nil {
		return r.Out, err
	}
	// The longest is a list of conflicts.
	const longest = 1 << 20
	text := string(r.Failure.Text)
	cause, remedy := fault.Split(strings.Clone(text[:min(len(text), longest)]))
	return r.Out, r.Failure.Kind.Of(fault.Wrap(&remoteError{cause, r.Failure.Known, r.Failure.Errno}).Hint(remedy))
}

type remoteError struct {
	text  string
	known []int
	errno syscall.Errno
}

func (e *remoteError) Unwrap() error {
	if e.errno == 0 {
		return nil
	}
	return e.errno
}

func (e *remoteError) Error() string { return e.text }

func (e *remoteError) Is(target error) bool {
	i := slices.Index(known, target)
	return i >= 0 && slices.Contains(e.known, i)
}
