package index

import (
	"bytes"
	"context"
	"encoding/json"
	"math"
	"slices"
	"strings"
	"time"

	"agent-supervisor/audit"
	"agent-supervisor/internal/fault"
)

const (
	maxRecords = 1000
	maxSearch  = 4 << 10
)

// A Query chooses records. The zero value chooses all.
type Query struct {
	// Equal maps the names of fields to their values, of which "" is one.
	Equal map[string]string
	// Search is words that must all be in a record, whatever their case.
	Search  string
	Denials bool
	// Since and Until choose from the one up to, but not at, the other.
	Since, Until time.Time
	// After and Before choose the numbers between them. Zero is no bound.
	After, Before uint64
	// Patience is how long to read before answering in part. Zero is no bound.
	Patience time.Duration
}

// matcher is a Query that was checked.
type matcher struct {
	Query
	equal        []equality
	words        [][]byte
	bits         []uint16 // which the filter of a block with a match has
	since, until int64
	deadline     time.Time
	text         []byte
}

type equality struct {
	field Field
	value string
}

func (q Query) matcher() (*matcher, error) {
	m := &matcher{Query: q, since: math.MinInt64, until: math.MaxInt64, deadline: time.Now().Add(q.Patience)}
	if len(q.Search) > maxSearch {
		return nil, fault.Invalid.Of(fault.Errorf("the search is over %d bytes", maxSearch).Hint("search for a part of it"))
	}
	for name, value := range q.Equal {
		i := slices.Index(fieldNames[:], name)
		if i < 0 {
			return nil, fault.Invalid.Of(fault.Errorf("there is no field %.64q", name).Hint("the fields are " + strings.Join(fieldNames[:], ", ")))
		}
		if m.equal = append(m.equal, equality{Field(i), value}); value != "" {
			bits := valueBits(Field(i), value)
			m.bits = append(m.bits, bits[:]...)
		}
	}
	for word := range strings.FieldsSeq(q.Search) {
		// A page adds these, to mark a cut and to part two words.
		word := bytes.ToLower([]byte(shown(strings.Trim(word, "…·"))))
		m.words, m.bits = append(m.words, word), append(m.bits, textBits(word)...)
	}
	if !q.Since.IsZero() {
		m.since = moment(q.Since)
	}
	if !q.Until.IsZero() {
		m.until = moment(q.Until)
	}
	if q.Before == 0 {
		m.Before = math.MaxUint64
	}
	return m, nil
}

func (m *matcher) late() bool { return m.Patience > 0 && time.Now().After(m.deadline) }

func (m *matcher) within(seq uint64, when int64) bool {
	return m.After < seq && seq < m.Before && m.since <= when && (when < m.until || m.Until.IsZero())
}

// passesOver reports whether a block can have no match.
func (m *matcher) passesOver(s *summary) bool {
	return s.highest <= m.After || s.lowest >= m.Before || s.latest < m.since || s.earliest > m.until || m.Denials && !s.hasDenials ||
		s.filter != nil && slices.ContainsFunc(m.bits, func(bit uint16) bool { return !s.filter.has(bit) })
}

func (m *matcher) matches(e *entry) bool {
	if !m.within(e.Seq, moment(e.Time)) || m.Denials && !e.Denial() {
		return false
	}
	for _, want := range m.equal {
		if want.field.Of(&e.Record) != want.value {
			return false
		}
	}
	if len(m.words) > 0 {
		m.text = e.appendText(m.text[:0])
	}
	return !slices.ContainsFunc(m.words, func(word []byte) bool { return !bytes.Contains(m.text, word) })
}

// A Page says where Find stopped.
type Page struct {
	// Next is the Before with which to go on, and 0 at the start of the log.
	Next uint64
	// Unfinished says that patience ran out before enough were found.
	Unfinished bool
}

// Find passes on the newest records that match, the newest first, up to 1,000.
func (x *Index) Find(ctx context.Context, dir string, q Query, most int, take func(audit.Record) error) (Page, error) {
	m, err := q.matcher()
	if err != nil {
		return Page{}, err
	}
	places, err := x.view(dir)
	if err != nil {
		return Page{}, err
	}
	left, reached := min(max(most, 1), maxRecords), m.Before
	var e entry
	for p := range places {
		if err := context.Cause(ctx); err != nil {
			return Page{}, err
		}
		if p.in.first >= m.Before {
			continue
		}
		if reached < m.Before && m.late() {
			return Page{Next: reached, Unfinished: true}, nil
		}
		s := p.known()
		if s == nil {
			if s, err = x.summarize(p); err != nil {
				return Page{}, err
			}
		}
		var text string
		if !m.passesOver(s) {
			if text, _, err = p.lines(); err != nil {
				return Page{}, err
			}
		}
		for text != "" {
			start := strings.LastIndexByte(text[:len(text)-1], '\n') + 1
			line := text[start : len(text)-1]
			if text = text[:start]; !e.skim(line) || !m.matches(&e) {
				continue
			}
			var r audit.Record
			if json.Unmarshal([]byte(line), &r) != nil {
				continue // which verifying the chain reports
			}
			if err := take(r); err != nil {
				return Page{}, err
			}
			if left--; left == 0 {
				return Page{Next: r.Seq}, nil
			}
		}
		if reached = min(reached, s.lowest); reached-1 <= m.After {
			break
		}
	}
	return Page{}, nil
}
