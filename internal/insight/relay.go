package insight

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"

	"agent-supervisor/audit"
)

// A Relay is written records as JSON Lines, in pieces of any size, and prints each
// whole one in its own format. So a stream that breaks leaves no part of a record,
// and the next can go on from Last with no second heading.
type Relay struct {
	// Last is the highest number that has been printed.
	Last uint64

	to      io.Writer
	printer printer
	begun   bool
	partial []byte
	printed bytes.Buffer
}

// NewRelay returns a relay that prints as the list asks.
func NewRelay(l List, to io.Writer, version string) (*Relay, error) {
	r := &Relay{to: to}
	if cmp.Or(l.Format, JSON) == JSON {
		return r, nil // lines pass as they are, with any field of a newer service's
	}
	var err error
	r.printer, err = l.printer(&r.printed, version)
	return r, err
}

// Begin starts a stream, and drops what the last one left unfinished.
func (r *Relay) Begin() error {
	r.partial = nil
	if r.begun || r.printer == nil {
		return nil
	}
	r.begun = true
	return cmp.Or(r.printer.begin(), r.flush())
}

func (r *Relay) Write(p []byte) (int, error) {
	for piece := range bytes.Lines(p) {
		if r.partial = append(r.partial, piece...); !bytes.HasSuffix(piece, []byte("\n")) {
			break
		}
		if err := r.print(r.partial); err != nil {
			return 0, err
		}
		r.partial = r.partial[:0]
	}
	return len(p), r.flush()
}

func (r *Relay) print(line []byte) error {
	var record audit.Record
	if err := json.Unmarshal(line, &record); err != nil {
		return fmt.Errorf("the service sent what is not a record: %w", err)
	}
	r.Last = max(r.Last, record.Seq)
	if r.printer == nil {
		r.printed.Write(line)
		return nil
	}
	return r.printer.print(record)
}

func (r *Relay) flush() error {
	_, err := r.printed.WriteTo(r.to)
	return err
}
