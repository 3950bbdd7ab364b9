package insight

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"unicode/utf8"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fault"
)

// OutputQuery asks for what was kept of a command's streams.
type OutputQuery struct {
	// ID is the command's, or the number of one of its records.
	ID string `json:"id"`
	// Person, if set, must be the command's.
	Person string `json:"person,omitempty"`
}

// Output is what was kept of a command's streams.
type Output struct {
	ID string `json:"id"`
	// Seq is that of the result's record, and Hash its output_hash, which the file has
	// been checked against. With none, Streams holds the excerpt.
	Seq     uint64         `json:"seq"`
	Hash    string         `json:"output_hash,omitempty"`
	Streams []OutputStream `json:"streams"`
	// Note says why less was kept than was printed or fed, other than by a cut.
	Note string `json:"note,omitempty"`
}

// OutputStream is one stream of an Output.
type OutputStream struct {
	Name string `json:"name"`
	// Size is that of all of it. Omitted bytes were cut from its middle.
	Size    int64 `json:"bytes"`
	Omitted int64 `json:"omitted"`
	// Text has a line that marks the cut. Exact is set if it had to replace bytes that are not UTF-8.
	Text  string `json:"text"`
	Exact []byte `json:"base64,omitempty"`
}

func outputStream(s audit.Stream) OutputStream {
	data := s.Text()
	out := OutputStream{Name: s.Name, Size: s.Size, Omitted: s.Omitted, Text: string(data)}
	if !utf8.Valid(data) {
		out.Text, out.Exact = strings.ToValidUTF8(out.Text, "\uFFFD"), data
	}
	return out
}

// Bytes returns the stream as it was kept.
func (s OutputStream) Bytes() []byte {
	if s.Exact != nil {
		return s.Exact
	}
	return []byte(s.Text)
}

// ReadOutput finds a command's result in the log in dir, and reads what was kept with it.
func ReadOutput(ctx context.Context, dir string, q OutputQuery) (Output, error) {
	r, err := findResult(ctx, dir, q)
	if err != nil {
		return Output{}, err
	}
	return OutputOf(dir, r)
}

// OutputOf is ReadOutput for a result's record that is at hand.
func OutputOf(dir string, r audit.Record) (Output, error) {
	streams, err := audit.ReadOutput(dir, r)
	out := Output{ID: r.ID, Seq: r.Seq, Hash: r.OutputHash, Streams: []OutputStream{}}
	partial := r.StdinBytes > 0
	for _, s := range streams {
		out.Streams = append(out.Streams, outputStream(s))
		partial = partial || s.Omitted > 0
	}
	if why := r.Detail["output_lost"]; why != "" {
		out.Note = "only an excerpt was kept, since the output could not be stored: " + why
	} else if partial && r.OutputHash == "" {
		out.Note = fault.Join("only an excerpt of the output was kept, and no input", "set audit.keep_output to keep more of later commands")
	}
	return out, err
}

func findResult(ctx context.Context, dir string, q OutputQuery) (last audit.Record, _ error) {
	if q.ID == "" {
		return last, fault.Invalid.Of(fault.New("no command is named").Hint("give the id of a result, or a SEQ from `supervisor audit list`"))
	}
	filter := audit.Filter{ID: q.ID, Person: q.Person}
	if r, ok := numbered(dir, q.ID, q.Person); ok && r.ID != "" {
		filter.ID = r.ID
	}
	for r, err := range audit.Query(dir, filter) {
		switch {
		case errors.Is(err, audit.ErrDamaged):
		case err != nil || ctx.Err() != nil:
			return r, errors.Join(err, context.Cause(ctx))
		case r.Parent != "":
			return r, fault.Invalid.Of(fault.New("a child's output is a part of its command's").Hint("give the id up to its dot"))
		case r.Event == audit.EventResult:
			return r, nil
		case last.Event != audit.EventStarted || r.Event == audit.EventInterrupted:
			last = r
		}
	}
	var why error
	switch last.Event {
	case "":
		why = fault.Errorf("no record has the id %.64q", q.ID).Hint("give the id of a result, or a SEQ from `supervisor audit list`")
	case audit.EventTask:
		why = fault.New("that is a task, and not a command").Hintf("see its commands with: supervisor audit show %s", last.ID)
	case audit.EventStarted:
		why = fault.New("the command has no result yet, and its output is kept when it ends").Hint("supervisor logs prints that of a long-lived process")
	case audit.EventInterrupted:
		why = fault.New("the supervisor stopped before the command ended, so none of its output was kept").Hint("supervisor logs may have that of a detached process")
	default:
		why = fault.New("nothing ran under that id").Hintf("see why with: supervisor audit show %s", last.ID)
	}
	return last, fault.NotFound.Of(why)
}

// numbered returns the record whose Seq is written in text, if there is one.
func numbered(dir, text, person string) (audit.Record, bool) {
	if seq, err := strconv.ParseUint(text, 10, 40); err == nil && seq > 0 {
		for r, err := range audit.Query(dir, audit.Filter{After: seq - 1, Person: person}) {
			return r, err == nil && r.Seq == seq
		}
	}
	return audit.Record{}, false
}
