// Package fault lets an error carry its remedy, and its kind, as data.
package fault

import (
	"errors"
	"fmt"
	"strings"
)

// marker starts a remedy wherever an error has become text: in a terminal, in
// the log, and in the API's messages.
const marker = "\nhint: "

// Kind says what sort of refusal an error is, so that a channel can answer in
// its own terms.
type Kind string

// The kinds. An error with none is a failure of the supervisor itself.
const (
	Invalid   Kind = "invalid"
	Forbidden Kind = "forbidden"
	Withheld  Kind = "withheld" // and must look as if it did not exist
	NotFound  Kind = "not found"
	Conflict  Kind = "conflict"
	TooLarge  Kind = "too large"
	Busy      Kind = "busy"
)

// Of returns err as an error of this kind, or nil for nil.
func (k Kind) Of(err error) error {
	if err == nil {
		return nil
	}
	return &faultError{cause: err, kind: k}
}

type faultError struct {
	cause  error
	remedy string
	kind   Kind
}

func (e *faultError) Error() string { return Join(e.cause.Error(), e.remedy) }
func (e *faultError) Unwrap() error { return e.cause }

// A Cause is what went wrong. It becomes an error once it has a remedy.
type Cause struct{ err error }

// New is errors.New for a Cause.
func New(text string) Cause { return Cause{errors.New(text)} }

// Errorf is fmt.Errorf for a Cause.
func Errorf(format string, args ...any) Cause { return Cause{fmt.Errorf(format, args...)} }

// Wrap makes an error a Cause.
func Wrap(err error) Cause { return Cause{err} }

// Hint returns the error with what to do about it.
func (c Cause) Hint(remedy string) error { return &faultError{cause: c.err, remedy: remedy} }

// Hintf is Hint with a format.
func (c Cause) Hintf(format string, args ...any) error { return c.Hint(fmt.Sprintf(format, args...)) }

// Remedy returns the outermost remedy in err's chain, or "".
func Remedy(err error) string {
	for e, ok := errors.AsType[*faultError](err); ok; e, ok = errors.AsType[*faultError](e.cause) {
		if e.remedy != "" {
			return e.remedy
		}
	}
	return ""
}

// KindOf returns the outermost kind in err's chain, or "".
func KindOf(err error) Kind {
	for e, ok := errors.AsType[*faultError](err); ok; e, ok = errors.AsType[*faultError](e.cause) {
		if e.kind != "" {
			return e.kind
		}
	}
	return ""
}

// Join words a cause and its remedy, which may be "", as one text.
func Join(cause, remedy string) string {
	if remedy == "" {
		return cause
	}
	return cause + marker + remedy
}

// Split undoes Join, for a text that was stored or sent.
func Split(text string) (cause, remedy string) {
	cause, remedy, _ = strings.Cut(text, marker)
	return cause, remedy
}
