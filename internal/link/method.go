package link

import "context"

// None is the request, event or result of a method that has none.
type None struct{}

// A Method is a request of type In, answered by any number of Events and then an
// Out or an error. Messages travel as JSON, so text that need not be UTF-8 must
// be []byte. An error keeps its text, remedy and kind, and nothing else.
type Method[In, Event, Out any] struct {
	Name string
	// Limit is the size of the largest message; 0 is 1 MiB.
	Limit int
}

// Call is Stream for a method with no events.
func (m Method[In, Event, Out]) Call(ctx context.Context, line *Line, in In) (out Out, err error) {
	err = method(m).call(ctx, line, &in, &out, noEvents)
	return out, err
}

// Stream makes the call. When ctx ends, so does the handler's, with the same
// cause, and the handler gets a moment to answer all the same.
func (m Method[In, Event, Out]) Stream(ctx context.Context, line *Line, in In, onEvent func(Event) error) (out Out, err error) {
	err = method(m).call(ctx, line, &in, &out, func(read transfer) error {
		var event Event
		if err := read(&event); err != nil {
			return err
		}
		return onEvent(event)
	})
	return out, err
}

// Handler is StreamHandler for a method with no events.
func (m Method[In, Event, Out]) Handler(handle func(context.Context, In) (Out, error)) Handler {
	return m.StreamHandler(func(ctx context.Context, in In, _ func(Event) error) (Out, error) { return handle(ctx, in) })
}

// StreamHandler serves the method. Any goroutine may emit, until handle returns.
func (m Method[In, Event, Out]) StreamHandler(handle func(ctx context.Context, in In, emit func(Event) error) (Out, error)) Handler {
	return method(m).handler(func(ctx context.Context, read, emit transfer) (body, error) {
		var in In
		if err := read(&in); err != nil {
			return nil, err
		}
		out, err := handle(ctx, in, func(event Event) error { return emit(&event) })
		return &out, err
	})
}
