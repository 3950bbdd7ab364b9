package insight

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"

	"agent-supervisor/audit"
	"agent-supervisor/internal/escape"
	"agent-supervisor/internal/fault"
)

// Format is a way to print records.
type Format string

// The formats.
const (
	JSON  Format = "json"
	Table Format = "table"
	CSV   Format = "csv"
	OCSF  Format = "ocsf"
)

// List asks for records in a format, which is JSON unless set.
type List struct {
	Query
	Format Format `json:"format,omitempty"`
	// Follow goes on with new records as they come.
	Follow bool `json:"follow,omitempty"`
	// Below adds all that ID started, and makes a table a tree.
	Below bool `json:"below,omitempty"`

	ended <-chan struct{} // see Reader.Ended
}

// A printer writes records to the writer that it was made for.
type printer interface {
	// begin writes what comes first even when no record does.
	begin() error
	print(audit.Record) error
}

// Check reports what is wrong with the request, before anything is written.
func (l List) Check() error {
	_, err := l.Filter()
	if err == nil {
		_, err = l.printer(io.Discard, "")
	}
	return err
}

func (l List) printer(w io.Writer, version string) (printer, error) {
	switch cmp.Or(l.Format, JSON) {
	case JSON:
		return jsonPrinter{newJSONLines(w)}, nil
	case Table:
		if l.Below {
			return &treePrinter{to: w, nodes: map[string]*node{}}, nil
		}
		return &tablePrinter{to: w}, nil
	case CSV:
		return newCSVPrinter(w), nil
	case OCSF:
		return newOCSFPrinter(w, version), nil
	}
	return nil, fault.Errorf("there is no format %.64q", l.Format).Hint("the formats are ocsf, csv, json and table")
}

// Write prints the records of the log in dir, and returns how many. A damaged
// line is an error, but only after all that can be read has been printed.
func (l List) Write(ctx context.Context, to io.Writer, dir, version string, progress Progress) (int, error) {
	w := bufio.NewWriterSize(to, 64<<10)
	filter, err := l.Filter()
	if err != nil {
		return 0, err
	}
	p, err := l.printer(w, version)
	if err == nil {
		err = p.begin()
	}
	if err != nil {
		return 0, err
	}
	filter.Progress = progress
	records := audit.Query(dir, filter)
	if l.Below {
		records = below(dir, filter)
	} else if l.Follow {
		records = follow(ctx, l.ended, dir, filter)
	}
	var count int
	var damage error
	for r, err := range records {
		if errors.Is(err, audit.ErrDamaged) {
			damage = cmp.Or(damage, err)
			continue
		}
		if err = cmp.Or(err, context.Cause(ctx)); err == nil {
			count, err = count+1, p.print(r)
		}
		if err == nil && l.Follow {
			err = w.Flush()
		}
		if err != nil {
			return count, cmp.Or(w.Flush(), err)
		}
	}
	if tree, ok := p.(*treePrinter); ok {
		err = tree.end()
	}
	return count, cmp.Or(err, w.Flush(), context.Cause(ctx), damage)
}

// newJSONLines returns an encoder whose output cannot drive a terminal.
func newJSONLines(w io.Writer) *json.Encoder {
	encoder := json.NewEncoder(escape.JSON(w))
	encoder.SetEscapeHTML(false)
	return encoder
}

type jsonPrinter struct{ lines *json.Encoder }

func (jsonPrinter) begin() error                 { return nil }
func (p jsonPrinter) print(r audit.Record) error { return p.lines.Encode(r) }

// ContentType returns the media type of the format.
func (f Format) ContentType() string {
	switch f {
	case Table:
		return "text/plain; charset=utf-8"
	case CSV:
		return "text/csv; charset=utf-8"
	}
	return "application/x-ndjson"
}
