package audit

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"iter"
	"slices"
	"strings"
	"time"

	"agent-supervisor/internal/fault"
)

// ErrDamaged marks a line that is not a record. A query goes on past it.
var ErrDamaged = errors.New("the audit log has a line that is not a record")

// followInterval is how often Follow looks for new records.
const followInterval = 200 * time.Millisecond

// Filter selects records. The zero value selects all; each field that is set
// narrows the selection.
type Filter struct {
	// After selects records with a greater Seq.
	After uint64
	// Since and Until select records from Since up to, but not at, Until.
	Since, Until time.Time
	// Denials selects refusals.
	Denials bool

	// These select records whose field of the same name is equal.
	Event                                     Event
	Layer                                     Layer
	ID, Agent, Channel, Sender, Session, Rule string
	Person, Task                              string
	// Where, if set, must accept the record too. It is given a way to read the
	// record's texts by their names in JSON, such as "agent" or "detail.host".
	Where func(text func(field string) string) bool

	// Search selects records with this text in any field, whatever its case.
	Search string
	// Last keeps only so many of the newest records that match.
	Last int

	// Brief fills in only Seq, Time, Event, Agent, Tool, Command, Layer, Rule,
	// Reason and Count, which is several times faster.
	Brief bool
	// Progress, if set, hears how many bytes have been read, and of how many.
	Progress func(done, total int64)
}

// Query yields the matching records of the log in dir, oldest first. It does
// not verify them. An error ends the sequence, unless it is ErrDamaged.
func Query(dir string, f Filter) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		newQuery(dir, f).run(yield)
	}
}

// Follow is Query, and then yields new records as they come until ctx ends. It
// fails if the log comes to end before a record that it has read.
func Follow(ctx context.Context, dir string, f Filter) iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		ticker := time.NewTicker(followInterval)
		defer ticker.Stop()
		for q := newQuery(dir, f); q.run(yield); {
			q.After, q.Last, q.Progress, q.following = q.seen, 0, nil, true
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
			}
			if err := q.checkEnd(); err != nil {
				yield(Record{}, err)
				return
			}
		}
	}
}

// Matches reports whether the filter selects a record, leaving Last aside.
func (f Filter) Matches(r Record) bool {
	if f.Denials && !r.Denial() || f.Event != "" && f.Event != r.Event || f.Layer != "" && f.Layer != r.Layer {
		return false // without the cost of encoding
	}
	r.Version = formatVersion
	line, _, err := encode(&r, link{seq: max(r.Seq, 1) - 1, hash: origin().hash})
	stored, ok := parseFrame(bytes.TrimSuffix(line, []byte("\n")))
	return err == nil && ok && newQuery("", f).matches(stored)
}

type query struct {
	Filter
	dir       string
	equal     []fieldValue
	search    []byte
	buffer    []byte
	seen      uint64 // the highest record read, matching or not
	reached   uint64 // the same, but never merely After
	following bool   // damage at the end has been reported already
}

// checkEnd notices a log that was cut or replaced. A follower would pass over its
// new records, since they take numbers that were used before.
func (q *query) checkEnd() error {
	// Whatever cannot be read is left for the next pass to report.
	if e, err := readExtent(q.dir); err == nil && e.Last < q.reached {
		return fault.Errorf("the audit log in %s was cut or replaced: it ends at record %d, and had reached %d", q.dir, e.Last, q.reached).
			Hint("run `supervisor audit verify`; follow a new log from its beginning")
	}
	return nil
}

type fieldValue struct{ key, value string }

func newQuery(dir string, f Filter) *query {
	q := &query{Filter: f, dir: dir, seen: f.After}
	q.equal = slices.DeleteFunc([]fieldValue{
		{`event":"`, string(f.Event)}, {`layer":"`, string(f.Layer)}, {`id":"`, f.ID},
		{`agent":"`, f.Agent}, {`channel":"`, f.Channel}, {`sender":"`, f.Sender},
		{`session":"`, f.Session}, {`rule":"`, f.Rule}, {`person":"`, f.Person}, {`task":"`, f.Task},
	}, func(field fieldValue) bool { return field.value == "" })
	if f.Search != "" {
		// Search the stored line for the text as it would be stored.
		var stored bytes.Buffer
		enc := json.NewEncoder(&stored)
		enc.SetEscapeHTML(false)
		_ = enc.Encode(strings.ToLower(f.Search)) // a string always encodes
		q.search = stored.Bytes()[1 : stored.Len()-len("\"\n")]
	}
	return q
}

// run reads to the end of the log, and reports whether to go on.
func (q *query) run(yield func(Record, error) bool) bool {
	if q.buffer == nil {
		q.buffer = make([]byte, readSize)
	}
	segments, err := gaplessSegments(q.dir, q.After+1)
	if err == nil && q.Last > 0 {
		err = q.skipToLast(segments)
		segments = segmentsFrom(segments, q.After+1)
	}
	progress := newMeter(segments, q.Progress)
	left, more := q.Last, true
	for _, s := range segments {
		if err != nil || !more {
			break
		}
		err = q.scan(s, progress, func(line []byte) bool {
			r, selected, err := q.read(line)
			switch {
			case err != nil && !q.following:
				more = yield(Record{}, fault.Errorf("%w, in %s after record %d", ErrDamaged, s.path, q.seen).Hint("run `supervisor audit verify`"))
			case selected:
				more = yield(r, nil)
				left--
			}
			return more && (q.Last == 0 || left > 0)
		})
		if q.Last > 0 && left == 0 {
			break
		}
	}
	if err != nil && more {
		yield(Record{}, readError(q.dir, err))
	}
	return more && err == nil
}

// skipToLast raises After until only Last matches remain, reading backwards by
// segment. It keeps numbers and not records, so a large Last costs little.
func (q *query) skipToLast(segments []segment) error {
	wanted := q.Last
	for _, s := range slices.Backward(segments) {
		var matches []uint64
		err := q.scan(s, nil, func(line []byte) bool {
			if f, ok := parseFrame(line); ok && q.matches(f) {
				matches = append(matches, f.seq)
			}
			return true
		})
		if err != nil {
			return err
		}
		if len(matches) >= wanted {
			q.After = matches[len(matches)-wanted] - 1
			return nil
		}
		wanted -= len(matches)
	}
	return nil
}

// scan shows visit the whole lines of a segment from After on.
func (q *query) scan(s segment, progress *meter, visit func(line []byte) bool) error {
	f, size, err := s.open()
	if errors.Is(err, fs.ErrNotExist) {
		return nil // retention took it meanwhile
	}
	if err != nil {
		return err
	}
	defer f.Close()
	var offset int64
	if q.After >= s.first {
		// From the record at After, which is whole, and not from the end.
		offset = seek(f, size, q.After)
	}
	lines := scanLines(progress.watch(io.NewSectionReader(f, offset, size-offset)), q.buffer)
	for lines.Scan() {
		line, ended := bytes.CutSuffix(lines.Bytes(), []byte("\n"))
		if _, whole := parseFrame(line); !ended && !whole {
			break // torn, or still being written
		}
		if !visit(line) {
			return nil
		}
	}
	return lines.Err()
}

// read decodes a line if the filter selects it.
func (q *query) read(line []byte) (r Record, selected bool, err error) {
	f, ok := parseFrame(line)
	if !ok {
		return r, false, ErrDamaged
	}
	q.seen, q.reached = max(q.seen, f.seq), max(q.reached, f.seq)
	if !q.matches(f) {
		return r, false, nil
	}
	if q.Brief {
		when, ok := skimTime(line)
		if !ok {
			return r, false, ErrDamaged
		}
		return skim(f.content()).brief(f.seq, when), true, nil
	}
	return decode(line)
}

// decode is apart from read so that only decoded records are put on the heap.
func decode(line []byte) (r Record, ok bool, err error) {
	err = json.Unmarshal(line, &r)
	return r, err == nil, err
}

func (q *query) matches(f frame) bool {
	if f.seq <= q.After {
		return false
	}
	content := f.content()
	if q.Denials && (indexKey(content, `layer":"`) < 0 || indexKey(skim(content), `layer":"`) < 0) {
		return false
	}
	if !q.Since.IsZero() || !q.Until.IsZero() {
		when, _ := skimTime(content)
		if when.Before(q.Since) || !q.Until.IsZero() && !when.Before(q.Until) {
			return false
		}
	}
	for _, field := range q.equal {
		if skim(content).text(field.key) != field.value {
			return false
		}
	}
	if q.Where != nil && !q.Where(fieldsOf(content)) {
		return false
	}
	return q.search == nil || containsInValue(bytes.ToLower(content), q.search)
}

// containsInValue reports whether text occurs in a line other than in a key.
func containsInValue(line, text []byte) bool {
	for {
		_, rest, found := bytes.Cut(line, text)
		if !found {
			return false
		}
		if !bytes.HasPrefix(bytes.TrimLeft(rest, "abcdefghijklmnopqrstuvwxyz_"), []byte(`":`)) {
			return true
		}
		line = rest
	}
}

// readSize is how much of a segment is read at a time.
const readSize = 256 << 10

// scanLines splits at newlines only, and leaves each on its line.
func scanLines(r io.Reader, buffer []byte) *bufio.Scanner {
	lines := bufio.NewScanner(r)
	lines.Buffer(buffer, maxLine)
	lines.Split(func(data []byte, atEOF bool) (int, []byte, error) {
		if i := bytes.IndexByte(data, '\n'); i >= 0 {
			return i + 1, data[:i+1], nil
		}
		if atEOF && len(data) > 0 {
			return len(data), data, nil
		}
		return 0, nil, nil
	})
	return lines
}

func readError(dir string, err error) error {
	hint := "run `supervisor audit verify`"
	if errors.Is(err, fs.ErrPermission) {
		hint = "run this as the user who owns the log, or through the service's socket"
	}
	return fault.Errorf("cannot read the audit log in %s: %w", dir, err).Hintf("%s", hint)
}
