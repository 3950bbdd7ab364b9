package e2b

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"time"

	"agent-supervisor/internal/fault"
)

const (
	maxBody        = 512 << 10
	defaultTimeout = 5 * time.Minute
)

// options are the members of a JSON object. Each is taken out as it is read, so that
// what is left can be refused: nothing that a client asks for is ignored.
type options struct {
	prefix string
	left   map[string]json.RawMessage
	err    error
}

func readOptions(w http.ResponseWriter, r *http.Request) *options {
	o := &options{}
	data, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
	if err == nil && len(bytes.TrimSpace(data)) > 0 {
		err = json.Unmarshal(data, &o.left)
	}
	if err != nil {
		o.err = fault.Invalid.Of(fmt.Errorf("the body is not a JSON object of up to %d KiB: %w", maxBody>>10, err))
	}
	return o
}

func option[T any](o *options, name string, otherwise T) T {
	raw, given := o.left[name]
	if delete(o.left, name); given && o.err == nil {
		if err := json.Unmarshal(raw, &otherwise); err != nil {
			o.err = fault.Invalid.Of(fmt.Errorf("%s%s: %w", o.prefix, name, err))
		}
	}
	return otherwise
}

func (o *options) seconds(name string, otherwise time.Duration) time.Duration {
	return time.Duration(option(o, name, int32(otherwise.Seconds()))) * time.Second
}

// done returns the first error, or refuses an option that was not read and asks for something.
func (o *options) done() error {
	for _, name := range slices.Sorted(maps.Keys(o.left)) {
		if o.err == nil && !asksNothing(o.left[name]) {
			return unknownOption(o.prefix + name)
		}
	}
	return o.err
}

// asksNothing reports whether a value is empty, or holds only switches that are off.
func asksNothing(value json.RawMessage) bool {
	var members map[string]json.RawMessage
	if json.Unmarshal(value, &members) == nil {
		return !slices.ContainsFunc(slices.Collect(maps.Values(members)), func(inner json.RawMessage) bool { return string(inner) != "false" })
	}
	return slices.Contains([]string{"false", "[]", `""`}, string(value))
}
